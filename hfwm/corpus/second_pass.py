"""Checks a run's hits again, without the wording that they share with its unflagged rows.

In the first pass a worker sends back an `Entry` for each batch, which is spooled to disk. The
second pass turns the entries into the output, with the larger of each hit's two p-values.
"""

import io
import marshal
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import NamedTuple, cast

from hfwm.arrays import Ids
from hfwm.corpus.formats import WORDING, Record, ResultFormat
from hfwm.corpus.rows import Row
from hfwm.corpus.shared_wording import SEVERAL, SharedRuns, Wording
from hfwm.corpus.workers import Batch
from hfwm.files.reading import Origin

HIT = "watermarked"
# The outcome, beside its new verdict, of a hit that did not stand.
WITHDRAWN = "withdrawn"


class Entry(NamedTuple):
    """One batch after the first pass.

    Attributes:
        pieces: The encoded results: those before the first hit, that hit's, those up to the next.
        hits: Each hit's row, as plain values, and its log10 p.
    """

    pieces: list[bytes]
    hits: list[tuple[tuple[object, ...], float]]
    hit_wording: tuple[bytes, ...]
    unflagged_wording: tuple[bytes, ...]


class Rechecked(NamedTuple):
    """A hit's result without the shared wording."""

    data: bytes
    verdict: str
    log10_p: float


def pack(results: list[tuple[Row, Record]], output_format: ResultFormat) -> bytes:
    """Make a batch's entry, as bytes that can be laid end to end with those of the next."""
    pieces, hits, waiting = [], [], list[Record]()
    wordings: dict[bool, list[list[Ids]]] = {True: [], False: []}
    for row, record in results:
        is_hit = record.get("verdict") == HIT
        wordings[is_hit].append(cast(list[Ids], record.pop(WORDING, [])))
        if is_hit:
            pieces += [
                output_format.encode(waiting) if waiting else b"",
                output_format.encode([record]),
            ]
            hits.append(((*row[:5], row.origin and tuple(row.origin)), record["log10_p"]))
            waiting = []
        else:
            waiting.append(record)
    pieces.append(output_format.encode(waiting) if waiting else b"")
    return marshal.dumps(
        (pieces, hits, *(tuple(Wording.of(wordings[is_hit])) for is_hit in (True, False)))
    )


def revise(
    spool: Iterable[bytes],
    tally: Counter[str],
    recheck: Callable[[Iterator[Batch]], Generator[tuple[Batch, list[Rechecked]], None, None]],
) -> Iterator[bytes]:
    """Yield the final encoded results, and correct the tally.

    Args:
        spool: Packed entries. It is read several times.
        tally: The outcomes of the first pass.
        recheck: Checks batches of rows, each without its `shared` wording.
    """
    with ExitStack() as stack:
        rechecked: Iterator[tuple[Row, Rechecked]] = iter(())
        if tally[HIT] and tally["not_detected"] + tally["inconclusive"] >= SEVERAL:
            shared = SharedRuns(
                (Wording(*entry.hit_wording) for entry in _entries(spool) if entry.hits),
                (Wording(*entry.unflagged_wording) for entry in _entries(spool)),
            )
            batches = _doubtful_hits(spool, stack.enter_context(closing(shared)))
            if first := next(batches, None):
                results = stack.enter_context(closing(recheck(chain([first], batches))))
                rechecked = (
                    pair for b, found in results for pair in zip(b.rows, found, strict=True)
                )

        following = next(rechecked, None)
        for entry in _entries(spool):
            for number, (values, log10_p) in enumerate(entry.hits):
                if following and following[0][:5] == values[:5]:
                    again, following = following[1], next(rechecked, None)
                    if again.log10_p > log10_p:
                        entry.pieces[2 * number + 1] = again.data
                    if again.verdict != HIT:
                        tally.update({HIT: -1, again.verdict: 1, WITHDRAWN: 1})
            yield b"".join(entry.pieces)


def _entries(spool: Iterable[bytes]) -> Iterator[Entry]:
    for part in spool:
        file = io.BytesIO(part)
        while file.tell() < len(part):
            yield Entry(*marshal.load(file))


def _doubtful_hits(spool: Iterable[bytes], shared: SharedRuns) -> Iterator[Batch]:
    """The hits that have shared wording, in the batches that they had before."""
    for entry in _entries(spool):
        rows = []
        for number, hashes in (
            shared.of_each_row(Wording(*entry.hit_wording)).items() if entry.hits else ()
        ):
            *values, origin = entry.hits[number][0]
            rows.append(Row(*values, origin and Origin(*origin), hashes))  # type: ignore[arg-type,misc,call-arg]
        if rows:
            yield Batch(rows, sum(len(row.texts[0]) for row in rows), "", 0)
