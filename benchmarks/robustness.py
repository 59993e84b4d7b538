"""What survives editing, what a payload costs, and how alike one key's answers are.

    python benchmarks/robustness.py DATA CACHE [edits] [damage] [payloads] [quality]

It scores marked_answers.jsonl.gz, which marked_answers.py generated and a large model rewrote.
"""

import random
import sys
import textwrap
import time
import unicodedata
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from common import SMALL, heading, load, read_rows, row
from markdown_it import MarkdownIt
from marked_answers import N_KEYS, watermark
from readings import detector, remember_readings

from hfwm.evaluation import quality
from hfwm.evaluation.edits import delete_words
from hfwm.running import running

SHORTEST, HUMAN_TOKENS, READ_INSIDE = 150, 4000, 12
KINDS = {
    "Unedited": "text",
    "Copy-edited": "edited",
    "To Chinese and back": "round_trip",
    "30% of words deleted": "deleted",
    "The second half alone": "half",
    "Inside 4,000 human tokens, by `locate`": "inside",
    "Paraphrased": "paraphrased",
}


def answers_of(arm: str, shortest: int = SHORTEST) -> list[dict]:
    tokenizer, rows = load(SMALL)[1], read_rows(Path(__file__).parent, "marked_answers")
    return [r for r in rows if r["arm"] == arm and len(tokenizer.encode(r["text"])) >= shortest]


def add_edits(rows: list[dict], data: Path) -> None:
    tokenizer, rng = load(SMALL)[1], random.Random(0)
    prose = ("news", "encyclopedic", "narrative", "answer")
    human = [
        r["text"] for r in read_rows(data, "human") if r["lang"] == "en" and r["domain"] in prose
    ]
    for answer, deleted in zip(rows, delete_words([r["text"] for r in rows], 0.3), strict=True):
        text, ids = answer["text"], tokenizer.encode(answer["text"])
        host = tokenizer.encode("\n\n".join(rng.sample(human, 20)))[:HUMAN_TOKENS]
        cut = rng.randrange(HUMAN_TOKENS)
        inside = "\n\n".join([tokenizer.decode(host[:cut]), text, tokenizer.decode(host[cut:])])
        answer |= {
            "deleted": deleted,
            "half": tokenizer.decode(ids[len(ids) // 2 :]),
            "inside": inside,
        }


def results_of(rows: list[dict], field: str, reader: str | None, test: str | None = None) -> list:
    """(row, result) for the rows that have this text, each under its own key."""
    rows = [answer for answer in rows if answer.get(field)]
    if reader and field == "inside":
        rows = rows[:: len(rows) // READ_INSIDE][:READ_INSIDE]
    pairs = []
    for key in range(N_KEYS):
        if under_key := [answer for answer in rows if answer["key"] == key]:
            check = detector(watermark(rows[0]["arm"], key), SMALL, reader, test)
            texts = [answer[field] for answer in under_key]
            results = map(check.locate, texts) if field == "inside" else check.detect_batch(texts)
            pairs += zip(under_key, results, strict=True)
    return pairs


def flagged(pairs: list) -> str:
    return f"{np.mean([bool(result) for _, result in pairs]):.0%} of {len(pairs)}" if pairs else ""


def edits(data: Path) -> None:
    cascade, textseal = answers_of("SuffixCascade"), answers_of("TextSeal")
    arms = {
        "`SuffixCascade`": (cascade, None),
        "with the reader": (cascade, SMALL),
        "`TextSeal`": (textseal, None),
        "with the reader ": (textseal, SMALL),
        'with `test="plain"`': (textseal, None, "plain"),
    }
    add_edits(cascade, data)
    add_edits(textseal, data)
    heading("Flagged at 0.001", "", *arms, "Five-token runs left")
    encode = load(SMALL)[1].encode
    for name, field in KINDS.items():
        cells = [flagged(results_of(rows, field, *rest)) for rows, *rest in arms.values()]
        runs = [
            [set(quality.runs(encode(r[f]), 5)) for f in ("text", field)]
            for r in cascade
            if r.get(field)
        ]
        row(name, *cells, f"{np.mean([len(a & b) / len(a) for a, b in runs]):.0%}")

    tests = {"plain": None, "fitted": None, "entropy": SMALL, "replay": SMALL}
    heading("Mean -log10 p of unedited text", "Scheme", "Mean tokens", *tests)
    for rows in (cascade, textseal):
        means = (
            np.mean([-r.log10_p for _, r in results_of(rows, "text", tests[t], t)]) for t in tests
        )
        length = np.mean([len(encode(answer["text"])) for answer in rows])
        row(f"`{rows[0]['arm']}`", f"{length:.0f}", *(f"{mean:.2f}" for mean in means))


def rendered(text: str) -> str:
    """What copying from a chat window gives: no Markdown marks, and no list numbers."""
    blocks = (
        "".join(child.content or "\n" * child.type.endswith("break") for child in token.children)
        if token.children
        else token.content
        for token in MarkdownIt().parse(text)
    )
    return "\n".join(filter(None, blocks))


DAMAGE = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "NFD": lambda text: unicodedata.normalize("NFD", text),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "zero-width spaces": "\u200b".join,
    "look-alike letters": lambda text: text.translate(str.maketrans("aceopxyAET", "асеорхуАЕТ")),
    "copied from rendered Markdown": rendered,
    "hard-wrapped at 72": lambda t: "\n".join(textwrap.fill(line, 72) for line in t.split("\n")),
}


def damaged(data: Path) -> None:
    arms = [answers_of(arm) for arm in ("SuffixCascade", "TextSeal")]
    heading("Share of the clean text's -log p kept", "Damage", "`SuffixCascade`", "`TextSeal`")

    def evidence(rows: list[dict], damage) -> float:
        rows = [answer | {"text": damage(answer["text"])} for answer in rows]
        return sum(result.log10_p for _, result in results_of(rows, "text", None))

    for name, damage in DAMAGE.items():
        row(name, *(f"{evidence(rows, damage) / evidence(rows, str):.1%}" for rows in arms))


def payloads(data: Path) -> None:
    rows = answers_of("payload")
    heading(f"16 bits, in {len(rows)} answers", "Reader", "Recovered", "Wrong", "s for the search")
    for reader in (None, SMALL):
        pairs = results_of(rows, "text", reader)
        start = time.perf_counter()
        results_of(rows, "text", reader)  # the readings are kept by now
        seconds = (time.perf_counter() - start) / len(rows)
        right = np.mean([result.payload == answer["payload"] for answer, result in pairs])
        wrong = sum(result.payload not in (None, answer["payload"]) for answer, result in pairs)
        row(reader or "none", f"{right:.0%}", wrong, f"{seconds:.2f}")


def answer_quality(data: Path) -> None:
    model, tokenizer = load(SMALL)
    prompts = {prompt["id"]: prompt["prompt"] for prompt in read_rows(data, "prompts")}
    heading(
        "Means and their standard errors", "", "Trigrams shared", "Tokens", "Perplexity", "Loops"
    )
    for arm in ("unmarked", "TextSeal", "SuffixCascade"):
        by_prompt = defaultdict(list)
        for answer in answers_of(arm, shortest=1):
            by_prompt[prompts[answer["prompt_id"]]].append(tokenizer.encode(answer["text"]))
        with running(model):
            figures = np.array(
                [
                    (
                        100 * np.mean([1 - quality.diversity(two) for two in combinations(ids, 2)]),
                        np.mean([len(one) for one in ids]),
                        quality.surprisal(model, tokenizer, prompt, ids[0]),
                        100 * np.mean([quality.loops(one) for one in ids]),
                    )
                    for prompt, ids in by_prompt.items()
                ]
            )
        shared, length, surprisal, loops = zip(
            figures.mean(0), figures.std(0) / len(figures) ** 0.5, strict=True
        )
        perplexity = np.exp(surprisal[0]), np.exp(surprisal[0]) * surprisal[1]
        formats = "{:.1f} ± {:.1f}%", "{:.0f} ± {:.0f}", "{:.3f} ± {:.3f}", "{:.1f} ± {:.1f}%"
        cells = zip(formats, (shared, length, perplexity, loops), strict=True)
        row(arm, *(form.format(*pair) for form, pair in cells))


if __name__ == "__main__":
    remember_readings(Path(sys.argv[2]))
    parts = {"edits": edits, "damage": damaged, "payloads": payloads, "quality": answer_quality}
    for part in sys.argv[3:] or parts:
        parts[part](Path(sys.argv[1]))
