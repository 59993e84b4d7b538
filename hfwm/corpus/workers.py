"""Works through batches on this machine's cores, and gives the results in order."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import NamedTuple

from joblib import cpu_count

from hfwm.corpus.rows import Row
from hfwm.limits import MAX_LENGTH


class RunStoppedError(RuntimeError):
    """The machine stopped a run, as by a full disk. Nothing is wrong with its rows or settings."""


class Batch(NamedTuple):
    """Rows that go to a worker together.

    Attributes:
        n_characters: The length of their texts.
        digest: A hash of the run's settings and of all its rows, up to the last of these.
        bytes_read: How much of the corpus had been read by then.
    """

    rows: list[Row]
    n_characters: int
    digest: str
    bytes_read: int


def map_in_order[T](
    submit: Callable[[list[Row]], Future[T]], batches: Iterator[Batch], n_workers: Callable[[], int]
) -> Iterator[tuple[Batch, T]]:
    """Submit batches to a process pool or to Dask, and yield each with its result.

    It reads only as far ahead as keeps the workers busy, which is what bounds the memory.
    `Executor.map` and joblib run on ahead of a slow consumer, such as a pager.
    """
    pending: deque[tuple[Batch, Future[T]]] = deque()
    n_characters = 0
    for batch in batches:
        pending.append((batch, submit(batch.rows)))
        n_characters += batch.n_characters
        n = n_workers()
        # A document near the size limit needs gigabytes, so few of those may run at once.
        while len(pending) > 3 * n or n_characters > MAX_LENGTH + n * 1_000_000:
            oldest, future = pending.popleft()
            n_characters -= oldest.n_characters
            yield oldest, future.result()
    for batch, future in pending:
        yield batch, future.result()


def map_on_this_machine[T](
    work: Callable[[list[Row]], T],
    batches: Iterator[Batch],
    n_workers: int | None,
    before_fork: Callable[[], None] | None,
) -> Generator[tuple[Batch, T], None, None]:
    """Yield each batch with the result of `work` on its rows.

    Args:
        work: A function that can be pickled.
        batches: With only one, no process is started.
        n_workers: The most processes to use. None is one for each core that we may use.
        before_fork: Loads what the workers should share. None says that a fork is not safe.

    Raises:
        RunStoppedError: If a worker is killed.
    """
    head = list(islice(batches, n_workers or cpu_count()))
    n_workers, batches = len(head), chain(head, batches)
    if n_workers < 2:
        yield from ((batch, work(batch.rows)) for batch in batches)
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    start_method = "spawn"
    if before_fork and sys.platform == "linux":
        # Sharing torch, the tokenizer and the compiled loops saves each worker seconds.
        before_fork()
        start_method = "fork"
    pool = ProcessPoolExecutor(n_workers, multiprocessing.get_context(start_method), _start_worker)
    try:
        yield from map_in_order(lambda rows: pool.submit(work, rows), batches, lambda: n_workers)
    except BrokenExecutor:
        raise RunStoppedError(
            "A worker was killed. If memory ran out, fewer --workers need less."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    import torch

    gc.freeze()  # Otherwise the collector would visit, and so copy, all that the fork shares.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for ever, and hold the lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
