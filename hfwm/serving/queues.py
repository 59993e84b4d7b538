"""Runs the checks off the event loop, so that a long one holds up nobody else's."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from hfwm.serving.desk import Desk, Finding

# Texts of up to this many characters take milliseconds, and have a thread to themselves.
SHORT = 20_000
MAX_BATCH = 32
# Each long text or file that waits is held in memory.
LONG_THREADS, MAX_WAITING, MAX_WAITING_EACH = 4, 64, 32
# A file or text of up to this size does not wait for the same client's larger ones.
MEDIUM = 200_000


class Queues:
    """One queue for short texts, which are checked in batches, and one for all the rest."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._short, self._long = ThreadPoolExecutor(1), ThreadPoolExecutor(LONG_THREADS)
        self._texts: list[tuple[str, asyncio.Future[Finding]]] = []
        self._batcher: asyncio.Task[None] | None = None
        self._turns: WeakValueDictionary[tuple[str, bool], asyncio.Lock] = WeakValueDictionary()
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
            job = self._short.submit(self._desk.check_texts, [text for text, _ in batch])
            [outcome] = await asyncio.gather(asyncio.wrap_future(job), return_exceptions=True)
            for row, (_, future) in enumerate(batch):
                if future.cancelled():
                    continue
                if isinstance(outcome, BaseException):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome[row])

    async def _in_turn(self, check: Callable[[], Finding], client: str, size: int) -> Finding:
        """One client can fill neither all the threads nor the whole queue."""
        if self._waiting.total() >= MAX_WAITING or self._waiting[client] >= MAX_WAITING_EACH:
            raise HTTPException(
                503, "Too many files are waiting. Try again.", {"Retry-After": "10"}
            )
        self._waiting[client] += 1
        try:
            async with self._turns.setdefault((client, size > MEDIUM), asyncio.Lock()):
                return await asyncio.wrap_future(self._long.submit(check))
        finally:
            self._waiting -= Counter([client])  # which forgets a client with none left
