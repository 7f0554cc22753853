"""Which lists are served, and which get a response: their ids, their counts and the control group.

A list's id holds all that it is counted by. So serving one writes nothing, and any worker on any
host can count a response to it.
"""

import hashlib
import secrets
import struct
import threading
import time
import zlib
from collections import Counter
from contextlib import suppress

from starcast.data.ids import canonical
from starcast.data.ratings import DAY
from starcast.io.store import ListKey, Store, StoreError

SHARE_UNITS, BUCKETS = 10_000, 50
RESPONSE_DAYS, COUNT_DAYS = 30, 400  # for which a list can get a response, and is remembered
UNTRACKED = "untracked"  # the id of a list that is not counted
KEY = struct.Struct(">HIHBB")
RANDOM_BYTES, CHECK_BYTES = 8, 2


def today() -> int:
    return int(time.time() // DAY)


def new_list_id(key: ListKey) -> str:
    data = KEY.pack(*key) + secrets.token_bytes(RANDOM_BYTES)
    return (data + _check(data)).hex()


def key_of(list_id: str) -> ListKey | None:
    """None for anything but the id of a list that can still get a response."""
    with suppress(ValueError, struct.error):
        data = bytes.fromhex(list_id)[:-CHECK_BYTES]
        key = ListKey(*KEY.unpack(data[:-RANDOM_BYTES]))
        if list_id == (data + _check(data)).hex() and -1 <= today() - key.day < RESPONSE_DAYS:
            return key
    return None


def _check(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)[:CHECK_BYTES]


class Tracker:
    """Counts lists in memory, until `flush`."""

    def __init__(self, store: Store, control: float) -> None:
        self.store, self.share = store, round(control * SHARE_UNITS)
        self._counts: Counter[ListKey] = Counter()
        self._counting, self._flushing = threading.Lock(), threading.Lock()
        self._tidied = 0  # the day

    def key(self, model: int, user: str | None) -> ListKey:
        """A user's group follows from their id alone. Without a user, there is no experiment."""
        if user is None or not self.share:
            return ListKey(today(), model, 0, 0, 0)
        digest = hashlib.blake2b(canonical(user).encode(), digest_size=8, person=b"control")
        rest, place = divmod(int.from_bytes(digest.digest()), SHARE_UNITS)
        return ListKey(today(), model, self.share, int(place < self.share), rest % BUCKETS)

    def count(self, key: ListKey) -> None:
        with self._counting:
            self._counts[key] += 1

    def flush(self) -> None:
        """While the database is away, the counts wait."""
        with self._flushing, suppress(StoreError):
            with self._counting:
                counts = self._counts.copy()
            if counts:
                self.store.count_lists(counts)
                with self._counting:
                    self._counts -= counts
            if counts and self._tidied != today():
                self.store.forget_lists(today() - COUNT_DAYS, today() - RESPONSE_DAYS)
                self._tidied = today()
