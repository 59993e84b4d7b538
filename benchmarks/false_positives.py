"""False positives of the tests, with and without the search, on human text.

    python benchmarks/false_positives.py DATA CACHE

The first table holds a key fixed over many documents. In the second, each key meets only a few
documents of a group, so that the counts are nearly binomial.
"""

import random
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from common import KEY, SMALL, heading, load, read_rows, row
from readings import detector, remember_readings
from scipy import stats

import hfwm

DOCUMENTS, TOKENS, KEYS = 10, 300, 50
LEVELS = (1e-2, 1e-3)
CASES = [
    (hfwm.SuffixCascade, "fitted"),
    (hfwm.SuffixCascade, "replay"),
    (hfwm.TextSeal, "plain"),
    (hfwm.TextSeal, "fitted"),
    (hfwm.TextSeal, "replay"),
    (hfwm.Kirchenbauer, "plain"),
]


def over_keys(groups: dict[str, list[str]]) -> None:
    rng, log_p = random.Random(0), defaultdict(list)
    chosen = [(group, text) for group, own in groups.items() for text in rng.sample(own, DOCUMENTS)]
    for (scheme, test), _ in product(CASES, range(KEYS)):
        reader = SMALL if test in ("entropy", "replay") else None
        check = detector(scheme(rng.randrange(2**32, 2**64)), SMALL, reader, test)
        for search in (False, True):
            results = check.detect_batch([text for _, text in chosen], search=search)
            for (group, _), result in zip(chosen, results, strict=True):
                found = result.log10_p * np.log(10)
                log_p[scheme.__name__, test, "yes" if search else "no", group].append(found)

    trials = DOCUMENTS * KEYS
    limits = [int(stats.binom.ppf(0.995, trials, level)) for level in LEVELS]
    title = f"{len(groups)} groups of {trials} trials. The 99% intervals end at {limits} hits"
    columns = (f"{what} at {level}" for level in LEVELS for what in ("Rate", "Most hits"))
    heading(title, "Scheme", "Test", "Search", *columns)
    for case in dict.fromkeys(key[:3] for key in log_p):
        cells = []
        for level in LEVELS:
            hits = {g: np.sum(np.array(log_p[*case, g]) <= np.log(level)) for g in groups}
            worst = max(hits, key=hits.get)
            rate = sum(hits.values()) / trials / len(groups)
            cells += [f"{rate:.5f}", f"{hits[worst]} ({worst})"]
        row(*case, *cells)


def under_one_key(groups: dict[str, list[str]]) -> None:
    texts = [text for group in groups.values() for text in group]
    owners = np.repeat(list(groups), [len(group) for group in groups.values()])
    large = [name for name, group in groups.items() if len(group) >= 100]
    title = f"The rate at 0.01 of each of {KEYS} keys, on {len(texts):,} texts"
    heading(
        title,
        "Scheme",
        "Mean",
        "Standard deviation",
        "The worst key",
        "The worst key in any large group",
    )
    for scheme in (hfwm.SuffixCascade, hfwm.TextSeal):
        detectors = (hfwm.Detector(scheme(KEY + n), load(SMALL)[1], fpr=0.01) for n in range(KEYS))
        hits = np.array([[bool(result) for result in d.detect_batch(texts)] for d in detectors])
        rates, by_group = hits.mean(1), {g: hits[:, owners == g].mean(1).max() for g in large}
        worst = max(by_group, key=by_group.get)
        figures = (f"{x:.2%}" for x in (rates.mean(), rates.std(), rates.max()))
        row(f"`{scheme.__name__}`", *figures, f"{by_group[worst]:.1%} ({worst})")


def main(data: Path, folder: Path) -> None:
    remember_readings(folder)
    groups, tokenizer = defaultdict(list), load(SMALL)[1]
    for document in read_rows(data, "human"):
        group = document["domain" if document["lang"] == "en" else "lang"]
        ids = tokenizer.encode(document["text"], verbose=False)
        groups[group].append(tokenizer.decode(ids[:TOKENS]))
    under_one_key(groups)
    over_keys(groups)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
