"""One pass over a corpus: batches go out to the workers, and their results to the output."""

import hashlib
import marshal
import sys
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hfwm.corpus.formats import PLACE, JsonLines, Record, format_of
from hfwm.corpus.job import Job
from hfwm.corpus.output import BAD, Checkpoint, open_journal
from hfwm.corpus.reading import Corpus
from hfwm.corpus.rows import Row, place
from hfwm.corpus.workers import Batch, Results, Work


class Done(NamedTuple):
    data: bytes
    tally: Counter[str]
    # For each error, whether it concerns a whole file, and its message.
    complaints: list[tuple[bool, str]]


def run(
    job: Job,
    corpus: Corpus,
    output: Path | type[JsonLines],
    spread: Callable[[Work[Done], Iterator[Batch]], Results[Done]],
    say: Callable[[str], None],
    n_rows: int | None = None,
) -> Counter[str]:
    """Write to a file, or in this format to standard output. Returns the rows by outcome.

    Progress is in bytes, or in rows if their number is given or the size is unknown.
    """
    from tqdm import tqdm

    kind = (format_of(output) if isinstance(output, Path) else output)({**PLACE, **job.columns})
    with ExitStack() as stack:
        batches = stack.enter_context(closing(_batches(job, corpus)))
        journal = isinstance(output, Path) and stack.enter_context(open_journal(output, kind))
        state = journal.state if journal else Checkpoint()
        tally, size, start = Counter(state.tally), None if n_rows else corpus.size(), 0
        if journal and state.batches:
            last = deque(islice(batches, state.batches), 1)
            if not last or last[0].digest != state.digest:
                raise ValueError(
                    f"{journal.folder} is from a run with other inputs or settings. Repeat that "
                    "command to finish it, or delete the folder to start anew."
                )
            say(f"resuming after {tally.total():,} rows")
            start = last[0].bytes_read if size else tally.total()
        bar = tqdm(
            total=size or n_rows,
            initial=start,
            unit="B" if size else "row",
            unit_scale=bool(size),
            disable=None,
            leave=False,
        )
        stack.enter_context(bar)
        work = partial(_work, job, kind, bool(journal))
        results = stack.enter_context(closing(spread(work, batches)))
        named_a_row = False
        for number, (batch, done) in enumerate(results, state.batches + 1):
            tally += done.tally
            if journal:
                journal.append(done.data, Checkpoint(number, batch.digest, dict(tally)))
            if done.complaints or not journal:
                with bar.external_write_mode():
                    for is_file, complaint in done.complaints:
                        if is_file or not named_a_row:
                            say(f"error: {complaint}")
                        named_a_row |= not is_file
                    if not journal:
                        sys.stdout.buffer.write(done.data)
                        sys.stdout.buffer.flush()
            bar.update((batch.bytes_read if size else tally.total()) - bar.n)
    return tally


def _batches(job: Job, corpus: Corpus) -> Generator[Batch, None, None]:
    """Cut by content alone, so that the results are the same on any number of workers."""
    digest = hashlib.sha256(ascii(job.settings()).encode())

    def batch() -> Batch:
        # Later versions of marshal would tell equal strings apart by identity.
        digest.update(marshal.dumps(list(map(tuple, rows)), 2))
        return Batch(rows, characters, digest.hexdigest(), corpus.bytes_read())

    rows: list[Row] = []
    characters = 0
    for row in corpus:
        rows.append(row)
        characters += sum(map(len, row.texts))
        if job.is_full(len(rows), characters):
            yield batch()
            rows, characters = [], 0
    if rows:
        yield batch()


def _work(job: Job, kind: JsonLines, to_file: bool, rows: list[Row]) -> Done:
    good = [row for row in rows if not row.error]
    results = iter(job.records(good) if good else ())
    records: list[Record] = [
        {"file": row.file, "row": row.number, "id": row.id, "error": row.error}
        | ({} if row.error else next(results))
        for row in rows
    ]
    tally = Counter(BAD if r["error"] else r.get("verdict", "answered") for r in records)
    complaints = [
        (r["row"] is None, f"{place(r['file'], r['row'])}: {r['error']}")
        for r in records
        if r["error"]
    ]
    if not to_file:
        # Standard output has a line for each document. A file that cannot be read is none.
        records = [r for r in records if r["row"] or not r["error"]]
    return Done(kind.encode(records), tally, complaints)
