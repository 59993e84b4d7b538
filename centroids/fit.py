"""The recipe for the default centroids. About seven minutes on one CPU core.

python centroids/fit.py DATA OUTPUT
"""

import random
import sys
from pathlib import Path

import hfwm
from hfwm.corpus import read_columns
from hfwm.semantic.sentences import split

ENGLISH, EACH_OTHER_LANGUAGE, SENTENCES_EACH, PAIRS = 420, 24, 10, 2600
SEED = 5  # of 0 to 5, the one that left a valid candidate in most of 44 sampled contexts


def fit(data: Path, seed: int = SEED) -> hfwm.Centroids:
    rng, documents = random.Random(0), []
    rows = read_columns(data / "human.jsonl.gz", "lang", "domain", "text")
    rows = [(language, text) for language, domain, text in rows if domain not in ("table", "log")]
    for wanted in sorted({language for language, _ in rows}):
        texts = [text for language, text in rows if language == wanted]
        for text in rng.sample(texts, ENGLISH if wanted == "en" else EACH_OTHER_LANGUAGE):
            documents.append([text[start:end] for start, end in split(text)[:SENTENCES_EACH]])
    pairs = rng.sample(list(read_columns(data / "paraphrases.jsonl.gz", "a", "b")), PAIRS)
    return hfwm.fit_centroids(documents, paraphrases=pairs, seed=seed)


if __name__ == "__main__":
    fit(Path(sys.argv[1])).save(sys.argv[2])
