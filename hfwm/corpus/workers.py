"""Works through batches on this machine's cores, and gives the results in order."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from hfwm.corpus.rows import Row
from hfwm.limits import MAX_LENGTH

T = TypeVar("T")
Work = Callable[[list[Row]], T]


class Batch(NamedTuple):
    rows: list[Row]
    characters: int
    # How far the corpus had come at the batch's end.
    digest: str
    bytes_read: int


Results = Generator[tuple[Batch, T], None, None]


def in_order(
    batches: Iterator[Batch], submit: Callable[[list[Row]], Any], workers: Callable[[], int]
) -> Results[Any]:
    """Reads only as far ahead as keeps the workers busy, which is what bounds the memory."""
    pending: deque[tuple[Batch, Any]] = deque()
    characters = 0
    for batch in batches:
        pending.append((batch, submit(batch.rows)))
        characters += batch.characters
        n = workers()
        # A document near the size limit needs gigabytes, so few of those may run at once.
        while len(pending) > 3 * n or characters > MAX_LENGTH + n * 1_000_000:
            first, future = pending.popleft()
            characters -= first.characters
            yield first, future.result()
    for batch, future in pending:
        yield batch, future.result()


def on_this_machine(
    work: Work[T], batches: Iterator[Batch], workers: int | None, may_fork: bool
) -> Results[T]:
    head = list(islice(batches, 2))
    if len(head) == 2:
        from joblib import cpu_count  # which knows a container's share of the machine

        head += islice(batches, max(0, (workers := workers or cpu_count()) - 2))
    n, batches = min(workers or 1, len(head)), chain(head, batches)
    if n < 2:
        yield from ((batch, work(batch.rows)) for batch in batches)
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # A fork shares torch, the tokenizer and the compiled loops, once they have all been used.
    if forks := may_fork and sys.platform == "linux":
        work([Row("", texts=["Enough words here for some of them to be scored."])])
    context = multiprocessing.get_context("fork" if forks else "spawn")
    pool = ProcessPoolExecutor(n, context, _start_worker)
    try:
        yield from in_order(batches, lambda rows: pool.submit(work, rows), lambda: n)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    import torch

    gc.freeze()  # or the collector would walk, and so copy, all that the fork shares
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for ever, and hold the lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
