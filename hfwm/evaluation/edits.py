"""What happens to a text before it is checked. Each edit turns a list of texts into another."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import regex

from hfwm.detection.inputs import checked_texts
from hfwm.errors import require
from hfwm.evaluation.quality import runs
from hfwm.running import running, seeded
from hfwm.semantic.sentences import split
from hfwm.strategies.answers import answers
from hfwm.strategies.best_of_n import BestOfN

Edit = Callable[[list[str]], list[str]]

# In scripts that are written without spaces, each character stands for a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_WORD_AND_SPACE = regex.compile(rf"(?:{WORD.pattern})[ \t]*")
_CYRILLIC_TWINS = dict(zip("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ", strict=True))
CHAT_INSTRUCTION = "Rewrite this sentence in other words. Reply with the new sentence only.\n\n{}"
TEXT_TO_TEXT_INSTRUCTION = "Paraphrase this sentence: {}"


def usual(
    unmarked: Sequence[str],
    human_texts: Sequence[str],
    rewriter: tuple[Any, Any] | None,
    batch_size: int,
    seed: int,
) -> dict[str, Edit]:
    """The edits of a report, as far as there is something to make them with."""
    edits: dict[str, Edit] = {
        "10% deleted": partial(delete_words, seed=seed),
        "10% replaced": partial(substitute_words, unmarked=unmarked, seed=seed),
        "Half cropped": partial(crop, seed=seed),
        "Look-alikes": partial(look_alikes, seed=seed),
    }
    if human_texts:
        edits["Diluted to 20%"] = partial(dilute, human_texts=human_texts, seed=seed)
    if rewriter:
        edits["Reworded"] = lambda texts: reword(texts, *rewriter, batch_size=batch_size, seed=seed)
    return edits


def apply(edits: Mapping[str, Edit], texts: list[str]) -> dict[str, list[str]]:
    edited = {
        name: checked_texts(edit(list(texts)), f'What "{name}" returns')
        for name, edit in edits.items()
    }
    for name, own in edited.items():
        require(len(own) == len(texts), f'The edit "{name}" must keep every text.')
    return edited


def left_intact(original: str, edited: str) -> float:
    """The share of a text's three-word runs that an edit has left."""
    before, after = (set(runs(WORD.findall(text), 3)) for text in (original, edited))
    return len(before & after) / len(before) if before else float(original == edited)


def delete_words(texts: Sequence[str], share: float = 0.1, seed: int = 0) -> list[str]:
    """Drop each word with the chance `share`."""
    draw = random.Random(seed).random
    return [_WORD_AND_SPACE.sub(lambda m: "" if draw() < share else m[0], text) for text in texts]


def substitute_words(
    texts: Sequence[str], share: float = 0.1, seed: int = 0, *, unmarked: Sequence[str]
) -> list[str]:
    """Replace each word, with the chance `share`, by any word of the `unmarked` texts.

    Words from marked texts would carry a mark that needs no context, such as Unigram's.
    """
    rng, words = random.Random(seed), sorted({w for text in unmarked for w in WORD.findall(text)})
    require(words, "Replacing words needs unmarked texts that have some.")
    return [
        WORD.sub(lambda m: rng.choice(words) if rng.random() < share else m[0], text)
        for text in texts
    ]


def crop(texts: Sequence[str], share: float = 0.5, seed: int = 0) -> list[str]:
    """Keep one run of words, `share` of the text, from a random place."""
    rng = random.Random(seed)

    def part(text: str) -> str:
        words = list(WORD.finditer(text))
        kept = round(share * len(words))
        first = rng.randint(0, len(words) - kept)
        return text[words[first].start() : words[first + kept - 1].end()] if kept else ""

    return [part(text) for text in texts]


def dilute(
    texts: Sequence[str], human_texts: Sequence[str], share: float = 0.2, seed: int = 0
) -> list[str]:
    """Set each text among human sentences, so that it makes up about `share` of the whole."""
    rng, hosts = random.Random(seed), [text for text in dict.fromkeys(human_texts) if text.strip()]
    require(hosts, "Dilution needs human texts.")

    def hidden(text: str) -> str:
        length, host, supply = round(len(text) * (1 / share - 1)), "", _without_repeats(hosts, rng)
        while len(host) < length:
            host += next(supply)[:length] + "\n\n"
        host = host[:length]
        at = rng.choice([0, *(end for _, end in split(host))])
        return f"{host[:at]}\n\n{text}\n\n{host[at:].lstrip()}"

    return [hidden(text) for text in texts]


def _without_repeats(texts: list[str], rng: random.Random) -> Iterator[str]:
    """Each text once, and then their words in any order.

    The detector skips repeats, so a text that came twice would dilute nothing.
    """
    left = list(texts)
    while left:
        yield left.pop(rng.randrange(len(left)))
    words = [word for text in texts for word in _WORD_AND_SPACE.findall(text + " ")]
    while True:
        yield "".join(rng.choices(words, k=100))


def look_alikes(texts: Sequence[str], share: float = 0.3, seed: int = 0) -> list[str]:
    """Swap each Latin letter that has a Cyrillic twin for it, with the chance `share`."""
    draw = random.Random(seed).random
    return [
        "".join(_CYRILLIC_TWINS.get(c, c) if draw() < share else c for c in text) for text in texts
    ]


def reword(
    texts: Sequence[str],
    model: Any,
    tokenizer: Any,
    *,
    instruction: str | None = None,
    batch_size: int = 32,
    seed: int = 0,
    **settings: Any,
) -> list[str]:
    """Have a chat or text-to-text model rewrite each sentence on its own, without any mark.

    `instruction` has `{}` where the sentence goes, and `settings` go to `generate`.
    """
    if instruction is None:
        instruction = CHAT_INSTRUCTION if tokenizer.chat_template else TEXT_TO_TEXT_INSTRUCTION
    spans = [split(text) for text in texts]
    found = {text[a:b] for text, own in zip(texts, spans, strict=True) for a, b in own}
    sentences = sorted(found, key=lambda sentence: (len(sentence), sentence))
    # Sentences differ in length, and in this loop those that have ended leave the batch.
    loop, new = BestOfN(tokenizer, n=1), {}
    settings = {"temperature": 0.7, "top_k": 50, "custom_generate": loop} | settings
    with seeded(model, seed), running(model, exact=True):
        for at in range(0, len(sentences), batch_size):
            batch = sentences[at : at + batch_size]
            room = 8 + max(len(tokenizer.encode(sentence)) for sentence in batch) * 3 // 2
            own: Any = {"max_new_tokens": room} | settings
            prompts = [instruction.replace("{}", sentence) for sentence in batch]
            replies = answers(model, tokenizer, prompts, None, **own)
            for sentence, reply in zip(batch, replies, strict=True):
                # Chat models like to go on and explain themselves.
                new[sentence] = reply.strip().split("\n\n")[0] or sentence

    def rebuilt(text: str, own: list[tuple[int, int]]) -> str:
        for start, end in reversed(own):
            text = text[:start] + new[text[start:end]] + text[end:]
        return text

    return list(map(rebuilt, texts, spans))
