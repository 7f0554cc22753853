"""Named arrays and a JSON header in one safetensors file, with a version and a checksum."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, Stream, checksum, checksum_of_streams
from starcast.errors import StarcastError
from starcast.io import format_1
from starcast.io.files import MODEL_KEY, atomic_path, kind_of
from starcast.io.mapping import MappedFile

FORMAT_VERSION = 2
DTYPES = {"BOOL": "?"} | {  # NumPy's names for those of safetensors
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
DTYPE_NAMES = {np.dtype(code): name for name, code in DTYPES.items()}
ALIGNMENT, MAX_CRC32 = 8, 2**32 - 1


def save(path: Path, header: dict[str, Any], arrays: Mapping[str, NDArray[Any] | Stream]) -> None:
    """Streams are read in the order of their names. The library would need each of them whole."""
    streams = {
        name: x if isinstance(x, Stream) else Stream.of(np.asarray(x)) for name, x in arrays.items()
    }
    entries = _entries(streams)

    def listing(crc32: int) -> bytes:
        envelope = {"version": FORMAT_VERSION, "crc32": crc32, "header": header}
        return json.dumps({"__metadata__": {MODEL_KEY: json.dumps(envelope)}} | entries).encode()

    size = len(listing(MAX_CRC32))
    size += -size % ALIGNMENT
    with atomic_path(path, "model") as temp, temp.open("wb") as file:

        def writing(name: str) -> Iterator[NDArray[Any]]:
            start, end = (8 + size + offset for offset in entries[name]["data_offsets"])
            file.seek(start)
            for chunk in streams[name].chunks:
                file.write(np.asarray(chunk, order="C").data)
                yield chunk
            assert file.tell() == end, f"the chunks of {name} do not fit its shape and type"

        written = {name: stream._replace(chunks=writing(name)) for name, stream in streams.items()}
        crc32 = checksum_of_streams(written, json.dumps(header))
        file.seek(0)
        file.write(size.to_bytes(8, "little") + listing(crc32).ljust(size))


def _entries(streams: dict[str, Stream]) -> dict[str, Any]:
    """Where each array lies. The widest types come first, so that all are aligned."""
    entries, end = {}, 0
    for name in sorted(streams, key=lambda name: (-streams[name].dtype.itemsize, name)):
        dtype, shape, _ = streams[name]
        start, end = end, end + dtype.itemsize * math.prod(shape)
        entries[name] = {"dtype": DTYPE_NAMES[dtype], "shape": shape, "data_offsets": [start, end]}
    return entries


def check_is_model(path: Path) -> None:
    if not path.exists():
        raise StarcastError(f"Cannot read {path}: there is no such file.")
    if kind_of(path) != "model":
        raise StarcastError(f"{path} is not a Starcast model. Make one with `starcast train`.")


def load(path: Path, mapped: MappedFile | None = None) -> tuple[dict[str, Any], Arrays]:
    """A file's header and arrays, once its version and checksum have been checked.

    The arrays are views of the file's bytes: in memory of their own, or in `mapped`, which is this
    file or a copy.
    """
    check_is_model(path)
    try:
        content = mapped.content if mapped else np.fromfile(path, np.uint8)
        entries, data = _parts(content)
        envelope = json.loads(entries.pop("__metadata__")[MODEL_KEY])
        version = int(envelope["version"])
        entries = entries if version <= FORMAT_VERSION else {}
        arrays = {name: _view(data, **entry) for name, entry in entries.items()}
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        raise damaged(path) from None
    if version > FORMAT_VERSION:
        raise StarcastError(
            f"{path} has format {version}, from a newer Starcast; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade Starcast."
        )
    header = envelope.get("header")
    spans = sorted(entry["data_offsets"] for entry in entries.values())
    is_whole = [0, *(end for _, end in spans)] == [*(start for start, _ in spans), len(data)]
    if not is_whole or envelope.get("crc32") != checksum(arrays, json.dumps(header)):
        raise damaged(path)
    return format_1.upgraded(header, arrays) if version == 1 else (header, arrays)


def damaged(path: Path) -> StarcastError:
    return StarcastError(f"{path} is damaged or cut off. Copy it again, or train it again.")


def checksum_of(path: Path) -> int | None:
    """The checksum that a file states, to tell if it has changed. None if it is unreadable."""
    with suppress(OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError):
        if kind_of(path) == "model":
            with safetensors.safe_open(path, "numpy", backend="pread") as file:
                return int(json.loads(file.metadata()[MODEL_KEY])["crc32"])
    return None


def _parts(content: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The JSON that lists the arrays, and their bytes. The library itself would copy them."""
    end = 8 + int.from_bytes(content[:8].tobytes(), "little")
    return json.loads(content[8:end].tobytes().decode()), content[end:]


def _view(data: np.ndarray, dtype: str, shape: list[int], data_offsets: list[int]) -> np.ndarray:
    start, end = data_offsets
    if not 0 <= start <= end <= len(data):
        raise ValueError("It lies outside the file.")
    return data[start:end].view(DTYPES[dtype]).reshape(shape)
