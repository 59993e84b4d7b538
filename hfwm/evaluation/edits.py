"""What happens to a text before it is checked. Each edit turns a list of texts into another."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import regex

from hfwm.detection.inputs import checked_texts
from hfwm.errors import require
from hfwm.evaluation.quality import runs
from hfwm.loading import Model, Tokenizer
from hfwm.running import running, seeded
from hfwm.semantic.sentences import split
from hfwm.strategies.answers import answers
from hfwm.strategies.best_of_n import BestOfN

type Edit = Callable[[list[str]], list[str]]

# The standard edits by name, as reports and the microscope explain them.
REWORDED = "Reworded"
DESCRIPTIONS = {
    "10% deleted": "A tenth of the words are dropped.",
    "10% replaced": "A tenth of the words are swapped for random ones.",
    "Half cropped": "Half of the text is kept, in one piece.",
    "Look-alikes": "Some letters are swapped for Cyrillic ones that look the same.",
    "Diluted to 20%": "The text is set inside four times as much human text.",
    REWORDED: "A model rewrites each sentence.",
}
CHAT_INSTRUCTION = "Rewrite this sentence in other words. Reply with the new sentence only.\n\n{}"
TEXT_TO_TEXT_INSTRUCTION = "Paraphrase this sentence: {}"

# In scripts that are written without spaces, each character stands for a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_WORD_AND_SPACE = regex.compile(rf"(?:{WORD.pattern})[ \t]*")
_CYRILLIC_TWINS = dict(zip("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ", strict=True))


def delete_words(texts: Sequence[str], share: float = 0.1, seed: int = 0) -> list[str]:
    """Drop words at random.

    Args:
        texts: The texts to edit.
        share: Each word's chance of being dropped.
        seed: Fixes the choice.

    Returns:
        The edited texts, in order.

    Example:
        >>> from hfwm.evaluation.edits import delete_words
        >>> delete_words(["one two three four five"], share=0.5)
        ['one two five']
    """
    rng = random.Random(seed)
    return [_WORD_AND_SPACE.sub(lambda m: "" if rng.random() < share else m[0], t) for t in texts]


def substitute_words(
    texts: Sequence[str], share: float = 0.1, seed: int = 0, *, unmarked: Sequence[str]
) -> list[str]:
    """Replace words at random by other words.

    Args:
        texts: The texts to edit.
        share: Each word's chance of being replaced.
        seed: Fixes the choice.
        unmarked: Texts to take the new words from. Words from marked texts would carry a mark that
            needs no context, such as Unigram's.

    Returns:
        The edited texts, in order.

    Raises:
        ValueError: If the unmarked texts have no words.

    Example:
        >>> from hfwm.evaluation.edits import substitute_words
        >>> substitute_words(["one two three"], share=1, unmarked=["zero"])
        ['zero zero zero']
    """
    rng, words = random.Random(seed), sorted({w for text in unmarked for w in WORD.findall(text)})
    require(words, "Replacing words needs unmarked texts that have some.")
    return [
        WORD.sub(lambda m: rng.choice(words) if rng.random() < share else m[0], text)
        for text in texts
    ]


def crop(texts: Sequence[str], share: float = 0.5, seed: int = 0) -> list[str]:
    """Keep one run of words, from a random place.

    Args:
        texts: The texts to edit.
        share: How much of each to keep.
        seed: Fixes the place.

    Returns:
        The edited texts, in order.

    Example:
        >>> from hfwm.evaluation.edits import crop
        >>> crop(["one two three four"])
        ['two three']
    """
    rng = random.Random(seed)

    def cropped(text: str) -> str:
        words = list(WORD.finditer(text))
        kept = round(share * len(words))
        first = rng.randint(0, len(words) - kept)
        return text[words[first].start() : words[first + kept - 1].end()] if kept else ""

    return [cropped(text) for text in texts]


def dilute(
    texts: Sequence[str], human_texts: Sequence[str], share: float = 0.2, seed: int = 0
) -> list[str]:
    """Set each text among human sentences.

    Args:
        texts: The texts to edit.
        human_texts: What goes around them. Where these run out, their words follow in any order.
        share: About how much of the result is the original text.
        seed: Fixes the choice of human texts and of the place.

    Returns:
        The edited texts, in order.

    Raises:
        ValueError: If all the human texts are empty.

    Example:
        >>> from hfwm.evaluation.edits import dilute
        >>> [diluted] = dilute(["The answer."], ["A letter that a person wrote, at some length."])
        >>> "The answer." in diluted and "a person wrote" in diluted
        True
    """
    rng, hosts = random.Random(seed), [text for text in dict.fromkeys(human_texts) if text.strip()]
    require(hosts, "Dilution needs human texts.")

    def diluted(text: str) -> str:
        length, host, supply = round(len(text) * (1 / share - 1)), "", _without_repeats(hosts, rng)
        while len(host) < length:
            host += next(supply)[:length] + "\n\n"
        host = host[:length]
        at = rng.choice([0, *(end for _, end in split(host))])
        return f"{host[:at]}\n\n{text}\n\n{host[at:].lstrip()}"

    return [diluted(text) for text in texts]


def look_alikes(texts: Sequence[str], share: float = 0.3, seed: int = 0) -> list[str]:
    """Swap Latin letters at random for Cyrillic ones that look the same.

    Args:
        texts: The texts to edit.
        share: The chance of a swap, for each letter that has such a twin.
        seed: Fixes the choice.

    Returns:
        The edited texts, in order.

    Example:
        >>> from hfwm.evaluation.edits import look_alikes
        >>> look_alikes(["cope"], share=1)[0].isascii()
        False
    """
    rng = random.Random(seed)
    return [
        "".join(_CYRILLIC_TWINS.get(c, c) if rng.random() < share else c for c in text)
        for text in texts
    ]


def reword(
    texts: Sequence[str],
    model: Model,
    tokenizer: Tokenizer,
    *,
    instruction: str | None = None,
    batch_size: int = 32,
    seed: int = 0,
    **settings: object,
) -> list[str]:
    """Have a model rewrite each sentence by itself, without any mark.

    Args:
        texts: The texts to edit.
        model: A chat or text-to-text model.
        tokenizer: Its tokenizer.
        instruction: What the model is asked, with `{}` where the sentence goes.
        batch_size: How many sentences are rewritten at once.
        seed: Fixes the sampling.
        **settings: For `generate`, such as `temperature`.

    Returns:
        The edited texts, in order. What stands between their sentences stays as it was.

    Example:
        >>> from hfwm.evaluation.edits import reword
        >>> [reworded] = reword(["The ferry left before dawn, half empty."], model, tokenizer)
    """
    if instruction is None:
        instruction = CHAT_INSTRUCTION if tokenizer.chat_template else TEXT_TO_TEXT_INSTRUCTION
    spans_by_text = [split(text) for text in texts]
    found = {text[a:b] for text, spans in zip(texts, spans_by_text, strict=True) for a, b in spans}
    sentences = sorted(found, key=lambda sentence: (len(sentence), sentence))
    # Sentences differ in length, and in this decoding loop those that have ended leave the batch.
    defaults = {"temperature": 0.7, "top_k": 50, "custom_generate": BestOfN(tokenizer, n=1)}

    reworded = {}
    with seeded(model, seed), running(model, exact=True):
        for at in range(0, len(sentences), batch_size):
            batch = sentences[at : at + batch_size]
            room = 8 + max(len(tokenizer.encode(sentence)) for sentence in batch) * 3 // 2
            prompts = [instruction.replace("{}", sentence) for sentence in batch]
            arguments = defaults | {"max_new_tokens": room} | settings
            replies = answers(model, tokenizer, prompts, None, **arguments)  # type: ignore[arg-type]
            for sentence, reply in zip(batch, replies, strict=True):
                # Chat models like to go on and explain themselves.
                reworded[sentence] = reply.strip().split("\n\n")[0] or sentence

    def rebuilt(text: str, spans: list[tuple[int, int]]) -> str:
        for start, end in reversed(spans):
            text = text[:start] + reworded[text[start:end]] + text[end:]
        return text

    return list(map(rebuilt, texts, spans_by_text))


def left_intact(original: str, edited: str) -> float:
    """Measure how gentle an edit was.

    Args:
        original: A text before the edit.
        edited: The same after it.

    Returns:
        The share of the original's three-word runs that are still there.

    Example:
        >>> from hfwm.evaluation.edits import left_intact
        >>> left_intact("one two three four", "one two three five")
        0.5
    """
    before, after = (set(runs(WORD.findall(text), 3)) for text in (original, edited))
    return len(before & after) / len(before) if before else float(original == edited)


def standard_edits(
    unmarked: Sequence[str],
    human_texts: Sequence[str],
    rewriter: tuple[Model, Tokenizer] | None = None,
    batch_size: int = 16,
    seed: int = 0,
) -> dict[str, Edit]:
    """The edits of `DESCRIPTIONS`, as far as there is something to make them with."""
    edits: dict[str, Edit] = {
        "10% deleted": partial(delete_words, seed=seed),
        "10% replaced": partial(substitute_words, unmarked=unmarked, seed=seed),
        "Half cropped": partial(crop, seed=seed),
        "Look-alikes": partial(look_alikes, seed=seed),
    }
    if human_texts:
        edits["Diluted to 20%"] = partial(dilute, human_texts=human_texts, seed=seed)
    if rewriter:
        edits[REWORDED] = lambda texts: reword(texts, *rewriter, batch_size=batch_size, seed=seed)
    return edits


def apply_edits(edits: Mapping[str, Edit], texts: list[str]) -> dict[str, list[str]]:
    """The texts after each edit, or an error that names an edit which returned something else."""
    edited = {}
    for name, edit in edits.items():
        edited[name] = checked_texts(edit(list(texts)), f'What "{name}" returns')
        require(len(edited[name]) == len(texts), f'The edit "{name}" must keep every text.')
    return edited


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
