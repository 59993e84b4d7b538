"""False positives of every test and localizer on human text, by domain and by language.

    python benchmarks/false_positives.py DATA CACHE

In the first table each trial is one document under a fresh key, so trials are independent and
counts are binomial. The second holds the key fixed over many documents.
"""

import random
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from common import KEY, SMALL, heading, load, read_rows, row
from readings import RememberingReader, remember_readings
from scipy import stats

import hfwm
from hfwm.detection.localization import LOCALIZERS, find_passages
from hfwm.detection.scorers import TokenScorer

DOCUMENTS, TOKENS, KEYS = 10, 300, 100
LEVELS = (1e-2, 1e-3)
CASES = [
    (hfwm.SuffixCascade, "fitted"),
    (hfwm.SuffixCascade, "replay"),
    (hfwm.TextSeal, "plain"),
    (hfwm.TextSeal, "fitted"),
    (hfwm.TextSeal, "replay"),
    (hfwm.Kirchenbauer, "plain"),
    (hfwm.Kirchenbauer, "entropy"),
]


def log_p_by_key(scheme, test: str, ids: np.ndarray, reader, rng: random.Random):
    """What `Detector` computes, with the part that does not depend on the key done once."""
    scorer = TokenScorer(scheme(KEY), reader.tokenizer, reader, test)
    reading = reader.read([ids], [None]) if test in ("entropy", "replay") else None

    @cache
    def statistic_of(start, stop):
        return scorer.statistic([ids[start:stop]], None, reading and reading[start:stop])

    def of_window(window: slice):
        statistic = statistic_of(window.start, window.stop)
        statistic.scheme = getattr(statistic, "plain", statistic).scheme = wm
        return statistic

    for _ in range(KEYS):
        wm = scheme(rng.randrange(2**32, 2**64))
        whole = of_window(slice(None))
        yield "detect", scorer.score_statistic(whole)[0].log_p
        for method in LOCALIZERS:
            yield (
                method,
                find_passages(whole, of_window, scorer.streams, method, np.log(max(LEVELS)))[0],
            )


def over_keys(groups: dict[str, list[np.ndarray]]) -> None:
    reader, rng, log_p = RememberingReader(*load(SMALL)), random.Random(0), defaultdict(list)
    for group, texts in groups.items():
        for ids in rng.sample(texts, DOCUMENTS):
            for scheme, test in CASES:
                for search, found in log_p_by_key(scheme, test, ids, reader, rng):
                    log_p[scheme.__name__, test, search, group].append(found)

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


def under_one_key(groups: dict[str, list[np.ndarray]]) -> None:
    texts = [ids for group in groups.values() for ids in group]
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
    groups, encode = defaultdict(list), load(SMALL)[1].encode
    for document in read_rows(data, "human"):
        group = document["domain" if document["lang"] == "en" else "lang"]
        groups[group].append(np.array(encode(document["text"], verbose=False)[:TOKENS]))
    under_one_key(groups)
    over_keys(groups)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
