"""Finds the runs of tokens that a run's hits share with several of its unflagged rows.

The memory is constant: a filter of fixed size passes over nearly all runs, and SQLite counts the
rest on disk.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from hfwm.arrays import Bools, Ids
from hfwm.detection.boilerplate import hash_runs

SEVERAL = 3  # Wording is shared if so many distinct unflagged rows have it.
FILTER_BITS = 25


class Wording(NamedTuple):
    """The tokens of some rows, as bytes. A row can have several texts, one for each form."""

    ids: bytes  # uint32
    lengths: bytes  # int64, of each text
    n_texts: bytes  # int64, of each row

    @classmethod
    def of(cls, rows: Sequence[Sequence[Ids]]) -> Self:
        """Pack the texts of each row."""
        texts = [text for row in rows for text in row]
        ids = np.concatenate([np.zeros(0, np.int64), *texts]).astype(np.uint32)
        counts = (np.array([*map(len, parts)], np.int64).tobytes() for parts in (texts, rows))
        return cls(ids.tobytes(), *counts)

    def runs(self) -> tuple[Ids, Ids]:
        """The hash of every run, and the number of the row that it is in."""
        lengths, n_texts = (np.frombuffer(part, np.int64) for part in self[1:])
        hashes = hash_runs(np.frombuffer(self.ids, np.uint32).astype(np.int64), lengths.cumsum())
        rows = np.arange(len(n_texts)).repeat(n_texts).repeat(lengths)
        return hashes[hashes != 0], rows[hashes != 0]


class SharedRuns:
    """The runs of the `hits` that several of the `unflagged` rows have. Close it after use."""

    def __init__(self, hits: Iterable[Wording], unflagged: Iterable[Wording]) -> None:
        self._filter = np.zeros(2**FILTER_BITS, bool)
        self._database = database = sqlite3.connect("")  # a temporary file
        database.execute("CREATE TABLE seen (run, row, PRIMARY KEY (run, row)) WITHOUT ROWID")
        for wording in hits:
            self._filter[_slots(wording.runs()[0])] = True
        for wording in unflagged:
            database.executemany(
                "INSERT OR IGNORE INTO seen VALUES (?, ?)", self._sightings(wording)
            )

        self._filter = np.zeros(2**FILTER_BITS, bool)
        shared = database.execute(
            "SELECT run FROM seen GROUP BY run HAVING count() >= ?", [SEVERAL]
        )
        while some := shared.fetchmany(2**16):
            self._filter[_slots(np.array(some)[:, 0])] = True

    def of_each_row(self, wording: Wording) -> dict[int, bytes]:
        """The hashes of the shared runs of each row that has any, by its number."""
        hashes, rows = wording.runs()
        query = "SELECT 1 FROM seen WHERE run = ? LIMIT 1 OFFSET ?"
        candidates = np.unique(hashes[self._may_hold(hashes)]).tolist()
        shared = [
            h for h in candidates if self._database.execute(query, (h, SEVERAL - 1)).fetchone()
        ]
        is_shared = np.isin(hashes, np.array(shared, np.int64))
        numbers, starts = np.unique(rows[is_shared], return_index=True)
        parts = np.split(hashes[is_shared], starts[1:])
        return {
            number: part.tobytes() for number, part in zip(numbers.tolist(), parts, strict=False)
        }

    def close(self) -> None:
        """Delete the temporary file."""
        self._database.close()

    def _sightings(self, wording: Wording) -> list[list[int]]:
        """Pairs of a run that a hit may have and a row that has it. Copies of a row are one row."""
        hashes, rows = wording.runs()
        if not (is_wanted := self._may_hold(hashes)).any():
            return []
        signatures = np.zeros(rows[-1] + 1, np.int64)
        np.add.at(signatures, rows, hashes)
        pairs = np.unique(np.stack([hashes[is_wanted], signatures[rows[is_wanted]]], 1), axis=0)
        # A template's runs are in every row, and a few of those say enough.
        is_needed = np.ones(len(pairs), bool)
        is_needed[SEVERAL:] = pairs[SEVERAL:, 0] != pairs[:-SEVERAL, 0]
        return pairs[is_needed].tolist()

    def _may_hold(self, hashes: Ids) -> Bools:
        first, second = self._filter[_slots(hashes)]
        return first & second


def _slots(hashes: Ids) -> Ids:
    """[2, runs], the places of each run in a Bloom filter."""
    return np.stack([hashes >> 14, hashes >> 39]) & (2**FILTER_BITS - 1)
