"""Answers wait in queues by their cost and their token, so that none holds up another kind.

Each queue has one thread: more would only fight over the interpreter.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Self, TypeVar

from starlette.exceptions import HTTPException

T = TypeVar("T")

MAX_WAITING = 8  # costly requests with the public token
# A cheap answer gives up the interpreter hundreds of times, and may wait this long each time.
SWITCH_INTERVAL = 0.0002  # seconds


class Queues:
    def __init__(self) -> None:
        self._queues = {kind: ThreadPoolExecutor(1) for kind in product((False, True), repeat=2)}
        self._public_waiting = 0

    def __enter__(self) -> Self:
        self._interval_before = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        return self

    def __exit__(self, *_: object) -> None:
        for queue in self._queues.values():
            queue.shutdown()
        sys.setswitchinterval(self._interval_before)

    async def answer(self, work: Callable[[], T], is_costly: bool, is_public: bool) -> T:
        is_limited = is_costly and is_public
        if is_limited and self._public_waiting >= MAX_WAITING:
            detail = "Too many large requests are waiting. Try again, or ask for less."
            raise HTTPException(429, detail, {"Retry-After": "1"})
        self._public_waiting += is_limited
        try:
            return await asyncio.wrap_future(self._queues[is_costly, is_public].submit(work))
        finally:
            self._public_waiting -= is_limited
