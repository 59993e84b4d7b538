"""Runs the checks off the event loop, so that a long one holds up nobody else's."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from hfwm.serving.desk import Desk, Finding

# Texts of up to this many characters take milliseconds, and have a thread to themselves.
SHORT = 20_000
MAX_BATCH = 32
# Files and longer texts of up to this size have some threads, and larger ones as many others.
MEDIUM, THREADS = 200_000, 2
# Each of those that waits is held in memory.
MAX_WAITING, MAX_WAITING_EACH = 64, 32


class Queues:
    """One queue for short texts, which are checked in batches, and two for the rest, by size."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._short, self._medium, self._large = map(ThreadPoolExecutor, (1, THREADS, THREADS))
        self._texts: list[tuple[str, asyncio.Future[Finding]]] = []
        self._batcher: asyncio.Task[None] | None = None
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._waiting: Counter[str] = Counter()

    async def check_text(self, text: str, client: str) -> Finding:
        """Check a text for a client, who is known by an address."""
        if len(text) > SHORT:
            return await self._in_turn(lambda: self._desk.check_texts([text])[0], client, len(text))
        self._texts.append((text, future := asyncio.get_running_loop().create_future()))
        if self._batcher is None or self._batcher.done():
            self._batcher = asyncio.create_task(self._check_batches())
        return await future

    async def check_file(self, data: bytes, name: str, client: str) -> Finding:
        """Check a file, which may unpack to any length, however small it is."""
        return await self._in_turn(lambda: self._desk.check_file(data, name), client, len(data))

    async def _check_batches(self) -> None:
        while self._texts:
            batch, self._texts = self._texts[:MAX_BATCH], self._texts[MAX_BATCH:]
            job = self._short.submit(self._outcomes, [text for text, _ in batch])
            for (_, future), outcome in zip(batch, await asyncio.wrap_future(job), strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _outcomes(self, texts: list[str]) -> Sequence[Finding | Exception]:
        """A text that cannot be checked fails only its own request."""
        try:
            return self._desk.check_texts(texts)
        except Exception as error:
            return [error] if len(texts) == 1 else [self._outcomes([text])[0] for text in texts]

    async def _in_turn(self, check: Callable[[], Finding], client: str, size: int) -> Finding:
        """One client can fill neither all the threads nor the whole queue."""
        if self._waiting.total() >= MAX_WAITING or self._waiting[client] >= MAX_WAITING_EACH:
            raise HTTPException(
                503, "Too many files are waiting. Try again.", {"Retry-After": "10"}
            )
        threads = self._large if size > MEDIUM else self._medium
        self._waiting[client] += 1
        try:
            async with self._turns.setdefault((client, threads), asyncio.Lock()):
                return await asyncio.wrap_future(threads.submit(check))
        finally:
            self._waiting -= Counter([client])  # which forgets a client with none left
