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

FORMAT_VERSION = 2


def save(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    crc32 = checksum(arrays, json.dumps(header))
    envelope = {"version": FORMAT_VERSION, "crc32": crc32, "header": header}
    with atomic_path(path, "model") as temp:
        try:
            safetensors.numpy.save_file(arrays, temp, {MODEL_KEY: json.dumps(envelope)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None


def load(path: Path) -> tuple[dict[str, Any], Arrays]:
    """A file's header and arrays, once its version and checksum have been checked."""
    if not path.exists():
        raise StarcastError(f"Cannot read {path}: there is no such file.")
    if kind_of(path) != "model":
        raise StarcastError(f"{path} is not a Starcast model. Make one with `starcast train`.")
    try:
        # Not memory-mapped: a file that is overwritten meanwhile would crash the process.
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            envelope = json.loads(file.metadata()[MODEL_KEY])
            version = int(envelope["version"])
            names = file.keys() if version <= FORMAT_VERSION else []
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        raise damaged(path) from None
    if version > FORMAT_VERSION:
        raise StarcastError(
            f"{path} has format {version}, from a newer Starcast; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade Starcast."
        )
    header = envelope.get("header")
    if envelope.get("crc32") != checksum(arrays, json.dumps(header)):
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
