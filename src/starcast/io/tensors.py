"""Named arrays and a JSON header in one safetensors file, with a version and a checksum."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from starcast.data.arrays import Arrays
from starcast.errors import StarcastError
from starcast.io import format_1
from starcast.io.files import drafting
from starcast.io.kinds import MODEL_MARK, kind_of

FORMAT_VERSION = 2


def save(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    envelope = {"version": FORMAT_VERSION, "crc32": _checksum(header, arrays), "header": header}
    with drafting(path, "model") as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, {MODEL_MARK: json.dumps(envelope)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None


def load(path: Path) -> tuple[dict[str, Any], Arrays]:
    if not path.exists():
        raise StarcastError(f"Cannot read {path}: there is no such file.")
    if kind_of(path) != "model":
        raise StarcastError(f"{path} is not a Starcast model. Make one with `starcast train`.")
    try:
        # Not mapped: a file that is overwritten meanwhile would end the process.
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            envelope = json.loads(file.metadata()[MODEL_MARK])
            version, header = int(envelope["version"]), envelope.get("header")
            names = file.keys() if version <= FORMAT_VERSION else []
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        raise damaged(path) from None
    if version > FORMAT_VERSION:
        raise StarcastError(
            f"{path} has format {version}, from a newer Starcast; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade Starcast."
        )
    if envelope.get("crc32") != _checksum(header, arrays):
        raise damaged(path)
    return header, format_1.upgraded(arrays) if version == 1 else arrays


def damaged(path: Path) -> StarcastError:
    return StarcastError(f"{path} is damaged or cut off. Copy it again, or train it again.")


def checksum_of(path: Path) -> int | None:
    """The one that a file states, which tells its versions apart. None unless it is readable."""
    with suppress(OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError):
        if kind_of(path) == "model":
            with safetensors.safe_open(path, "numpy", backend="pread") as file:
                return int(json.loads(file.metadata()[MODEL_MARK])["crc32"])
    return None


def _checksum(header: dict[str, Any], arrays: Arrays) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return checksum
