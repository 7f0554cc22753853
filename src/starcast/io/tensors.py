"""Named arrays and a JSON header in one safetensors file, with a version and a checksum."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from starcast.data.arrays import Arrays, checksum
from starcast.errors import StarcastError
from starcast.io import format_1
from starcast.io.files import MODEL_KEY, atomic_path, kind_of
from starcast.io.mapping import MappedFile

FORMAT_VERSION = 2
DTYPES = {"BOOL": "?"} | {  # NumPy's names for those of safetensors
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
}


def save(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    crc32 = checksum(arrays, json.dumps(header))
    envelope = {"version": FORMAT_VERSION, "crc32": crc32, "header": header}
    with atomic_path(path, "model") as temp:
        try:
            safetensors.numpy.save_file(arrays, temp, {MODEL_KEY: json.dumps(envelope)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None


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
