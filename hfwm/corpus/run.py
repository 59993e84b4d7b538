"""One pass over a corpus: batches go out to the workers, and their results to the output."""

import hashlib
import marshal
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

from tqdm import tqdm

from hfwm.corpus import second_pass
from hfwm.corpus.formats import WORDING, Record, ResultFormat
from hfwm.corpus.output import BAD, Checkpoint, Parts, Spool, StandardOutput
from hfwm.corpus.reading import Corpus
from hfwm.corpus.rows import Row
from hfwm.corpus.tasks import ANSWERED, Task
from hfwm.corpus.workers import Batch, map_on_this_machine
from hfwm.errors import require_extra


class _BatchResult(NamedTuple):
    """What a worker sends back: the encoded results, their outcomes, and the bad rows."""

    data: bytes
    tally: Counter[str]
    bad_rows: list[Row]


def run(
    task: Task,
    corpus: Corpus,
    output: Parts | StandardOutput,
    output_format: ResultFormat,
    *,
    report: Callable[[str], None],
    n_workers: int | None = None,
    scheduler: str | None = None,
    n_rows: int | None = None,
) -> Counter[str]:
    """Do a task to every row that `output` does not have yet.

    Args:
        task: What to do to each row.
        corpus: The rows.
        output: Takes the encoded batches in order.
        output_format: How workers encode the results.
        report: Is told of resuming, of the first bad row and of each unreadable file.
        n_workers: Processes on this machine. The default is one a core, or one for a model.
        scheduler: The address of a Dask cluster to use instead.
        n_rows: With this total, progress is shown in rows rather than in bytes.

    Returns:
        How many rows had each outcome: a verdict, `ANSWERED` or `BAD`. `WITHDRAWN` counts
        the hits that fell in the second pass, which have their new verdict too.

    Raises:
        ValueError: If `output` has parts from a run with other rows or settings.
        RunStoppedError: If a write fails or a worker is killed.
    """
    start, size = output.checkpoint, 0 if n_rows else corpus.size()
    tally, has_named_a_row = Counter(start.tally), False
    with closing(_batches(task, corpus)) as batches, ExitStack() as stack:
        if isinstance(output, Parts) and start.n_batches:
            _skip_finished(batches, output)
            report(f"resuming after {tally.total():,} rows")
        work = partial(_work, task, output_format, isinstance(output, Parts))
        is_held_back = task.has_second_pass and isinstance(output, StandardOutput)
        first_output = stack.enter_context(closing(Spool())) if is_held_back else output
        bar = tqdm(
            total=size or n_rows,
            initial=corpus.bytes_read() if size else tally.total(),
            unit="B" if size else "row",
            unit_scale=bool(size),
            disable=None,
            leave=False,
        )
        with bar, closing(_map(work, batches, task, n_workers, scheduler)) as results:
            for n_batches, (batch, result) in enumerate(results, start.n_batches + 1):
                tally += result.tally
                with bar.external_write_mode():
                    for row in result.bad_rows:
                        if row.number is None or not has_named_a_row:
                            report(f"error: {row.place}: {row.error}")
                        has_named_a_row |= row.number is not None
                    first_output.add(result.data, Checkpoint(n_batches, batch.digest, dict(tally)))
                bar.update((batch.bytes_read if size else tally.total()) - bar.n)
        if not isinstance(first_output, StandardOutput) and task.has_second_pass:
            if isinstance(first_output, Parts):
                first_output.save()
            recheck = partial(
                _map,
                partial(_recheck, task, output_format),
                task=task,
                n_workers=n_workers,
                scheduler=scheduler,
            )
            output.revise(second_pass.revise(first_output, tally, recheck))
    return tally


def _batches(task: Task, corpus: Corpus) -> Generator[Batch, None, None]:
    """Cut by content alone, so that the results are the same on any number of workers."""
    digest, remaining = hashlib.sha256(ascii(task.settings()).encode()), iter(corpus)
    while True:
        rows, n_characters = [], 0
        for row in remaining:
            rows.append(row)
            n_characters += sum(map(len, row.texts))
            if task.is_batch_full(len(rows), n_characters):
                break
        if not rows:
            return
        # Later versions of marshal would tell equal strings apart by identity.
        digest.update(
            marshal.dumps([(*row[:5], row.origin and row.origin.sha256) for row in rows], 2)
        )
        yield Batch(rows, n_characters, digest.hexdigest(), corpus.bytes_read())


def _skip_finished(batches: Iterator[Batch], parts: Parts) -> None:
    last = deque(islice(batches, parts.checkpoint.n_batches), maxlen=1)
    if not last or last[0].digest != parts.checkpoint.digest:
        raise ValueError(
            f"{parts.folder} is from a run with other inputs or settings. Repeat that command to "
            "finish it, or delete the folder to start anew."
        )


def _map[T](
    work: Callable[[list[Row]], T],
    batches: Iterator[Batch],
    task: Task,
    n_workers: int | None,
    scheduler: str | None,
) -> Generator[tuple[Batch, T], None, None]:
    if scheduler is not None:
        require_extra("dask", "distributed", "--scheduler")
        from hfwm.corpus.cluster import map_on_cluster  # Dask is an optional extra.

        return map_on_cluster(work, batches, scheduler)
    if task.runs_a_model:
        # A model has every core or the GPU to itself, and neither survives a fork.
        return map_on_this_machine(work, batches, n_workers or 1, before_fork=None)
    return map_on_this_machine(work, batches, n_workers, before_fork=task.warm_up)


def _work(task: Task, output_format: ResultFormat, to_file: bool, rows: list[Row]) -> _BatchResult:
    results, tally, bad_rows = [], Counter[str](), []
    for row, record in zip(rows, _records(task, rows), strict=True):
        tally[BAD if record["error"] else str(record.get("verdict", ANSWERED))] += 1
        if record["error"]:
            bad_rows.append(Row(row.file, row.number, error=str(record["error"])))
        # Standard output has a line for each document, and an unreadable file is not one.
        if to_file or row.number or not record["error"]:
            results.append((row, record))
    if task.has_second_pass:
        return _BatchResult(second_pass.pack(results, output_format), tally, bad_rows)
    return _BatchResult(output_format.encode([record for _, record in results]), tally, bad_rows)


def _recheck(
    task: Task, output_format: ResultFormat, rows: list[Row]
) -> list[second_pass.Rechecked]:
    results = []
    for record in _records(task, rows):
        del record[WORDING]
        verdict, log10_p = str(record["verdict"]), cast(float, record["log10_p"])
        results.append(second_pass.Rechecked(output_format.encode([record]), verdict, log10_p))
    return results


def _records(task: Task, rows: list[Row]) -> Iterator[Record]:
    readable = [row for row in rows if not row.error]
    results = iter(task.results(readable) if readable else ())
    for row in rows:
        record: Record = {"file": row.file, "row": row.number, "id": row.id, "error": row.error}
        yield record if row.error else record | next(results)
