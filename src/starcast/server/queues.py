"""Answers wait in queues by their cost and their token, so that none holds up another kind.

Each queue has one thread: more would only fight over the interpreter.
"""

import asyncio
import math
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any, Self

from starlette.exceptions import HTTPException

MAX_BATCH = 32  # requests
LOOP_TURNS = 6  # of the event loop, in which a request gets from its socket to its queue
MAX_WAITING = 8  # costly requests with the public token
# A cheap answer gives up the interpreter hundreds of times, and may wait this long each time.
SWITCH_INTERVAL = 0.0002  # seconds


class Queue:
    def __init__(self, max_waiting: float) -> None:
        self.thread = ThreadPoolExecutor(1)
        self._max_waiting, self._n_waiting = max_waiting, 0
        self._batches: dict[Hashable, tuple[list[Any], asyncio.Future[list[Any]]]] = {}
        self._turn = asyncio.Lock()

    async def answer[T](self, work: Callable[[], T]) -> T:
        return await self.answer_in_batch(lambda _: [work()], None, None)

    async def answer_in_batch[T](
        self, work: Callable[[list[Any]], list[T]], argument: Any, key: Hashable | None
    ) -> T:
        """Those that wait together with one key share a call of `work`, on all their arguments."""
        if self._n_waiting >= self._max_waiting:
            detail = "Too many large requests are waiting. Try again, or ask for less."
            raise HTTPException(429, detail, {"Retry-After": "1"})
        key = object() if key is None else key
        if key not in self._batches:
            joined: list[Any] = []
            self._batches[key] = joined, asyncio.create_task(self._run(work, key, joined))
        arguments, answers = self._batches[key]
        place = len(arguments)
        arguments.append(argument)
        if len(arguments) == MAX_BATCH:
            del self._batches[key]
        self._n_waiting += 1
        try:
            return (await asyncio.shield(answers))[place]  # others need it, if this one gives up
        finally:
            self._n_waiting -= 1

    async def _run[T](
        self, work: Callable[[list[Any]], list[T]], key: Hashable, arguments: list[Any]
    ) -> list[T]:
        async with self._turn:
            # Requests that have reached the server may still join. Nothing waits for later ones.
            n_before = 0
            while n_before < len(arguments):
                n_before = len(arguments)
                for _ in range(LOOP_TURNS):
                    await asyncio.sleep(0)
            if self._batches.get(key, [None])[0] is arguments:
                del self._batches[key]
            return await asyncio.wrap_future(self.thread.submit(work, arguments))


class Queues:
    def __init__(self) -> None:
        self._queues = {
            kind: Queue(MAX_WAITING if all(kind) else math.inf)
            for kind in product((False, True), repeat=2)
        }

    def __enter__(self) -> Self:
        self._interval_before = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        return self

    def __exit__(self, *_: object) -> None:
        for queue in self._queues.values():
            queue.thread.shutdown()
        sys.setswitchinterval(self._interval_before)

    def of(self, is_costly: bool, is_public: bool) -> Queue:
        return self._queues[is_costly, is_public]
