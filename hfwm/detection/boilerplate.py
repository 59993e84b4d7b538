"""Wording that unmarked texts share, as that of a form letter.

Texts from one template have the same PRF values wherever they agree. So under an unlucky key they
are flagged together, far more often than `fpr` says, unless that wording is left out.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import regex

from hfwm.arrays import Bools, Ids, compiled

RUN = 8  # So many tokens in a row are shared wording.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w+|\S")


class Boilerplate:
    """A set of runs of tokens, given by their `run_hashes`. It is false if it is empty."""

    def __init__(self, hashes: Ids) -> None:
        self.hashes = np.unique(hashes[hashes != 0])

    def __bool__(self) -> bool:
        return bool(len(self.hashes))

    def joined(self, other: "Boilerplate | None") -> "Boilerplate":
        """The runs of both."""
        return Boilerplate(np.append(self.hashes, other.hashes)) if other else self

    def covers(self, texts: Sequence[Ids]) -> Bools:
        """[all tokens], true in any of the runs."""
        hashes = run_hashes(texts)
        nearest = self.hashes.take(self.hashes.searchsorted(hashes), mode="clip")
        # The zero keeps an empty text from being an error.
        return np.convolve(np.append(nearest == hashes, 0), np.ones(RUN))[: len(hashes)] > 0


def run_hashes(texts: Sequence[Ids]) -> Ids:
    """[all tokens], a hash of the run that begins at each, or 0 near the end of its text."""
    if not texts:
        return np.zeros(0, np.int64)
    return hash_runs(np.concatenate(texts), np.cumsum([*map(len, texts)]))


def word_ids(text: str) -> Ids:
    """Words stand in for tokens under a sentence watermark, which has no tokenizer."""
    return np.array([zlib.crc32(word.encode()) for word in _WORD.findall(text)], np.int64)


@compiled
def hash_runs(ids: Ids, ends: Ids) -> Ids:
    """`run_hashes` of texts that are laid end to end already."""
    hashes, start = np.zeros(len(ids), np.int64), 0
    for end in ends:
        for place in range(start, end - RUN + 1):
            value = 0
            for offset in range(RUN):
                value = ((value ^ (value >> 29)) + ids[place + offset] + 1) * 0x1E3779B97F4A7C15
            hashes[place] = value | 1
        start = end
    return hashes
