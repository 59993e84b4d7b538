"""False positives of every test and localizer on human text, by domain and by language.

    python benchmarks/false_positives.py DATA CACHE

Each trial is one document under a fresh key, so trials are independent and counts are binomial.
"""

import math
import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import KEY, SMALL, heading, load, read_rows, row
from readings import RememberingReader, remember_readings
from scipy import stats

import hfwm
from hfwm.detection.checker import LOCALIZERS
from hfwm.detection.documents import encode
from hfwm.detection.evidence import EntropyEvidence, PlainEvidence
from hfwm.detection.inputs import source
from hfwm.detection.replay import ReplayEvidence
from hfwm.detection.selection import select

DOCUMENTS, TOKENS, KEYS = 10, 200, 100
LEVELS = (1e-2, 1e-3)


def evidence_by_key(ids: np.ndarray, reading, rng: random.Random):
    """What `Detector` computes, with the part that does not depend on the key done once."""
    for kind in (hfwm.TextSeal, hfwm.Kirchenbauer):
        selection = select(kind(KEY), [ids], None)
        replay = kind is hfwm.TextSeal and ReplayEvidence(kind(KEY), selection, reading)
        for _ in range(KEYS):
            wm = kind(rng.randrange(2**32, 2**64))
            yield kind, "plain", PlainEvidence(wm, selection)
            yield kind, "entropy", EntropyEvidence(wm, selection, reading.entropy[selection.rows])
            if replay:
                replay.values = replay.observe(wm)
                yield kind, "replay", replay


def main(data: Path, cache: Path) -> None:
    remember_readings(cache)
    (model, tokenizer), rng = load(SMALL), random.Random(0)
    reader, groups, log_p = RememberingReader(model), defaultdict(list), defaultdict(list)
    for document in read_rows(data, "human"):
        group = document["domain" if document["lang"] == "en" else "lang"]
        groups[group].append(document["text"])
    for group, texts in groups.items():
        for document in encode([source(text) for text in rng.sample(texts, DOCUMENTS)], tokenizer):
            ids = document.ids[:TOKENS]
            for kind, test, evidence in evidence_by_key(ids, reader.read([ids], [None]), rng):
                log_p[kind.__name__, test, "detect", group].append(evidence.log_tail(slice(None)))
                for name, localizer in LOCALIZERS.items():
                    own, _ = localizer(evidence, math.log(max(LEVELS)))
                    log_p[kind.__name__, test, name, group].append(own)

    trials = DOCUMENTS * KEYS
    limits = [int(stats.binom.ppf(0.995, trials, level)) for level in LEVELS]
    title = f"{len(groups)} groups of {trials} trials. The 99% intervals end at {limits} hits"
    columns = (f"{what} at {level}" for level in LEVELS for what in ("Rate", "Most hits"))
    heading(title, "Scheme", "Test", "Search", *columns)
    for case in dict.fromkeys(key[:3] for key in log_p):
        cells = []
        for level in LEVELS:
            hits = {g: np.sum(np.array(log_p[*case, g]) <= math.log(level)) for g in groups}
            worst = max(hits, key=hits.get)
            cells += [
                f"{sum(hits.values()) / trials / len(groups):.5f}",
                f"{hits[worst]} ({worst})",
            ]
        row(*case, *cells)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
