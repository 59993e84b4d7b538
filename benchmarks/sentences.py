"""k-SemStamp on real models: acceptance, detection, rewording, quality, false positives, speed.

    python benchmarks/sentences.py DATA CACHE [small] [large] [false_positives] [speed]

Answers and rewrites are kept in CACHE. All of it takes about an hour on two CPU cores.
"""

import json
import math
import random
import sys
import time
import warnings
from dataclasses import replace
from itertools import compress
from pathlib import Path

import answers as earlier
import numpy as np
import torch
from common import KEY, LARGE, SAMPLING, SMALL, heading, load, read_rows, row

import hfwm
from hfwm.evaluation.edits import left_intact, reword
from hfwm.semantic.sentences import split
from hfwm.strategies.answers import answers
from hfwm.strategies.prompts import encode_prompts

DATA, CACHE = map(Path, sys.argv[1:3])
LENGTH = {"max_new_tokens": 640}
FPR = 0.01
warnings.filterwarnings("ignore", ".*barely marked")


def cached(name: str, make):
    path = CACHE / f"sentences-{name}.json"
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def prompts() -> list[str]:
    """The unseen prompts that drew an answer of many sentences before, in a fixed random order."""
    pairs = zip(earlier.prompts_of("main", DATA), earlier.answers("main", DATA, CACHE), strict=True)
    chosen = [prompt for prompt, answer in pairs if len(split(answer)) >= 18]
    return random.Random(0).sample(chosen, len(chosen))


def first(text: str, sentences: int) -> str:
    return text[: split(text)[:sentences][-1][1]]


def write(writer: str, prompt: str, index: int) -> dict:
    """One answer of up to 20 sentences, under a key of its own."""
    model, tokenizer = load(writer)
    taken = []
    sampler = hfwm.SentenceSampler(
        hfwm.KSemStamp(KEY + index),
        tokenizer,
        on_candidate=lambda candidate: taken.append(candidate.outcome != "rejected"),
    )
    torch.manual_seed(index)
    model.generate(
        **encode_prompts(model, tokenizer, [prompt]),
        custom_generate=sampler,
        stopping_criteria=[lambda ids, scores: sum(taken) >= 20],
        do_sample=True,
        **SAMPLING | LENGTH,
    )
    [trace] = sampler.traces
    steps = [s for s in trace.steps[1:20] if s.chosen.cluster is not None]
    return {
        "text": first(trace.text, 20),
        "reasons": [step.chosen.reason for step in steps],
        "drawn": [len(step.candidates) for step in steps],
    }


def perplexity(prompts: list[str], texts: list[str]) -> float:
    model, tokenizer = load(LARGE)
    loss = count = 0
    for prompt, text in zip(prompts, texts, strict=True):
        lead, answer = encode_prompts(model, tokenizer, [prompt]).input_ids, tokenizer.encode(text)
        ids = torch.cat([lead, torch.tensor([answer])], 1)
        with torch.no_grad():
            logits = model(ids[:, :-1], logits_to_keep=len(answer)).logits[0]
        loss += torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="sum")
        count += len(answer)
    return math.exp(loss / count)


def share(flags) -> str:
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.0%})"


def study(name: str, writer: str, count: int) -> None:
    asked = prompts()[:count]
    runs = [cached(f"{name}-{i}", lambda i=i: write(writer, asked[i], i)) for i in range(count)]
    texts = [run["text"] for run in runs]
    tokenizer = load(writer)[1]
    detectors = [hfwm.Detector(hfwm.KSemStamp(KEY + i), fpr=FPR) for i in range(count)]

    def plainly(label: str, wm) -> list[str]:
        torch.manual_seed(0)
        settings = SAMPLING | LENGTH | {"custom_generate": hfwm.BestOfN(tokenizer, n=1)}
        made = cached(f"{name}-{label}", lambda: answers(*load(writer), asked, wm, **settings))
        return [first(text, 20) for text in made]

    heading(writer, "Measure", "Result")
    reasons = [reason for run in runs for reason in run["reasons"]]
    row("Accepted without forcing", share(reason == "valid" for reason in reasons))
    row("In a valid cluster", share(reason in ("valid", "margin") for reason in reasons))
    row("Candidates judged a sentence", f"{np.mean([n for r in runs for n in r['drawn']]):.1f}")
    long = [(d, text) for d, text in zip(detectors, texts, strict=True) if len(split(text)) >= 10]
    row("Ten sentences or more, detected", share(d.detect(t).is_watermarked for d, t in long))
    row("Their first ten alone", share(d.detect(first(t, 10)).is_watermarked for d, t in long))

    seal = hfwm.TextSeal(KEY)
    sealed = [(hfwm.Detector(seal, tokenizer, fpr=FPR), text) for text in plainly("sealed", seal)]
    for label, arm in (("KSemStamp", long), ("TextSeal", sealed)):
        arm = [(detector, text) for detector, text in arm if len(split(text)) >= 15]
        originals = [text for _, text in arm]
        new = cached(f"{name}-{label}-reworded", lambda own=originals: reword(own, *load(LARGE)))
        found = [d.detect(text).is_watermarked for (d, _), text in zip(arm, new, strict=True)]
        full = [len(split(text)) == 20 for text in originals]
        row(f"{label}, twenty sentences reworded", share(compress(found, full)))
        row(f"{label}, fifteen to twenty", share(found))
        row("Three-word runs left", f"{np.mean(list(map(left_intact, originals, new))):.0%}")
    if writer != LARGE:
        arms = texts, plainly("unmarked", None)
        marked, unmarked = cached(
            f"{name}-perplexity", lambda: [perplexity(asked, a) for a in arms]
        )
        row("Perplexity, marked and unmarked", f"{marked:.2f}, {unmarked:.2f}")


def small() -> None:
    study("small", SMALL, 14)


def large() -> None:
    study("large", LARGE, 4)


def false_positives(keys: int = 300) -> None:
    sem, rng = hfwm.KSemStamp(KEY), random.Random(1)
    human = read_rows(DATA, "human")
    heading(
        f"Human text, fpr={FPR}", "Language", "Texts", "Over keys", "Worst key", "Paper's z > 3"
    )
    sems = [replace(sem, key=KEY + n) for n in range(keys)]
    paper = [replace(own, rule="paper") for own in sems[:50]]
    pooled = []
    for language in sorted({r["lang"] for r in human}):
        texts = [r["text"] for r in human if r["lang"] == language]
        texts = rng.sample(texts, 120 if language == "en" else 25)
        paths = cached(
            f"human-{language}-{sem.centroids.fingerprint}",
            lambda texts=texts: [
                sem.clusters([t[a:b] for a, b in split(t)])[0].tolist() for t in texts
            ],
        )

        def results(checkers, paths=paths):
            return [[c.score_clusters(np.array(path, int)) for path in paths] for c in checkers]

        hits = np.array([[r.log_p <= np.log(FPR) for r in own] for own in results(sems)])
        above = np.array([[r.z_score > 3 for r in own] for own in results(paper)])
        pooled.append((hits, above))
        row(language, len(texts), *rates(hits, above))
    hits, above = map(np.hstack, zip(*pooled, strict=True))
    row("all", hits.shape[1], *rates(hits, above))


def rates(hits, above) -> list[str]:
    return [f"{hits.mean():.2%}", f"{hits.mean(1).max():.1%}", f"{above.mean():.1%}"]


def speed(sentences: int = 4) -> None:
    """Goes on from the tenth sentence of a cached answer, the middle of one of twenty."""
    model, tokenizer = load(SMALL)
    heading("Seconds for each sentence", "Answer", "Default", "One at a time, recomputed")
    for index in map(int, sys.argv[sys.argv.index("speed") + 1 :] or range(4)):
        opening = first(cached(f"small-{index}", None)["text"], 10)
        lead = encode_prompts(model, tokenizer, [prompts()[index]]).input_ids
        ids = torch.cat([lead, torch.tensor([tokenizer.encode(opening)])], 1)
        cells = []
        for options in ({}, {"batch_size": 1, "recompute": True}):
            times, drawn = [], []

            def note(candidate, times=times, drawn=drawn):
                drawn.append(len(times))
                if candidate.outcome != "rejected":
                    times.append(time.perf_counter())

            sem = hfwm.KSemStamp(KEY + index)
            torch.manual_seed(index)
            model.generate(
                ids,
                custom_generate=hfwm.SentenceSampler(sem, tokenizer, on_candidate=note, **options),
                stopping_criteria=[lambda ids, scores, times=times: len(times) > sentences],
                do_sample=True,
                **SAMPLING | {"min_new_tokens": 400, "max_new_tokens": 400},
            )
            # The first sentence only seeds, and is left out.
            judged = sum(0 < number <= sentences for number in drawn)
            cells.append(f"{(times[sentences] - times[0]) / sentences:.2f} ({judged} candidates)")
        row(index, *cells)


if __name__ == "__main__":
    for part in (small, large, false_positives, speed):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part()
