"""The next page of a list.

Its token holds the items that have been shown. So none comes twice and none is passed over, though
the user, the catalogue or the model changes between pages, and any worker can answer.
"""

import base64
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from starcast.errors import StarcastError
from starcast.server.schemas import MAX_N


class Page(NamedTuple):
    list_id: str
    shown: NDArray[np.uint32]  # the items' hashes

    @classmethod
    def parse(cls, token: str) -> Self:
        list_id, _, shown = token.partition(".")
        with suppress(ValueError):
            hashes = base64.b64decode(shown + "=" * (-len(shown) % 4), b"-_", validate=True)
            if hashes and list_id.isalnum() and list_id.isascii():
                return cls(list_id, np.frombuffer(hashes, "<u4"))
        raise StarcastError("page must be the `next` of an earlier reply, unchanged.")

    def next_token(self, items: NDArray[np.uint32]) -> str | None:
        """None once the list is as long as any may be."""
        shown = np.append(self.shown, items).astype("<u4")
        if len(shown) >= MAX_N:
            return None
        return f"{self.list_id}.{base64.urlsafe_b64encode(shown.tobytes()).decode().rstrip('=')}"


def hashes_of(ids: Iterable[str]) -> NDArray[np.uint32]:
    return np.array([zlib.crc32(text.encode()) for text in ids], np.uint32)
