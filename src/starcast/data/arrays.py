"""Array types, and the flat dictionaries of named arrays as which dataclasses are stored."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    NamedTuple,
    Self,
    TypeAliasType,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from zlib_ng.zlib_ng import crc32  # as that of zlib, and many times quicker

from starcast.errors import StarcastError

type Floats = NDArray[np.floating[Any]]
type Indices = NDArray[np.signedinteger[Any]]
type Mask = NDArray[np.bool_]
type Arrays = dict[str, NDArray[Any]]


type_hints: Callable[[type], dict[str, Any]] = cache(partial(get_type_hints, include_extras=True))


class Stream(NamedTuple):
    """An array that may never be in memory whole. Its chunks come in the order of its bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Iterable[NDArray[Any]]

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(array.dtype, array.shape, [array])


def slices(total: int, size: int) -> list[slice]:
    """Chunks of `size`. There is at least one, so that no rows still give an empty result."""
    return [slice(start, start + size) for start in range(0, max(total, 1), size)]


def padded(array: NDArray[Any], width: int) -> NDArray[Any]:
    """With zeros after the last column, up to `width`. One that is as wide is not copied."""
    if array.shape[-1] == width:
        return array
    wider = np.zeros((*array.shape[:-1], width), array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider


def nest[T](**groups: dict[str, T]) -> dict[str, T]:
    """Several groups of arrays as one, under names such as `group.name`."""
    return {f"{group}.{name}": a for group, arrays in groups.items() for name, a in arrays.items()}


def unnest(arrays: Arrays, group: str) -> Arrays:
    prefix = f"{group}."
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def to_arrays(value: Any, name: str = "") -> Arrays:
    """Flatten arrays, numbers and tuples of numbers, and dataclasses, lists and dicts of those.

    Settings are left out, since a file's header holds them.
    """
    if value is None or isinstance(value, BaseModel):
        return {}
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        parts = [to_arrays(part, _joined(name, key)) for key, part in value.items()]
        return {key: array for part in parts for key, array in part.items()}
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise StarcastError(
            f"Cannot store {name or 'it'}, a {type(value).__name__}. Keep what is learnt in a "
            "dataclass of NumPy arrays and numbers."
        )
    return {name: array}


def from_arrays[T](kind: type[T], arrays: Arrays, **given: Any) -> T:
    """The dataclass that `to_arrays` flattened. A field that is in `given` takes that value."""
    hints = type_hints(kind)
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    values = {n: given[n] if n in given else _restored(hints[n], arrays, n) for n in names}
    return kind(**values)


def checksum(value: Any, salt: str = "") -> int:
    """CRC-32 of all the arrays in it, with their names, types and shapes."""
    return checksum_of_streams({name: Stream.of(x) for name, x in to_arrays(value).items()}, salt)


def checksum_of_streams(streams: dict[str, Stream], salt: str) -> int:
    """It reads them in the order of their names."""
    total = crc32(salt.encode())
    for name, (dtype, shape, chunks) in sorted(streams.items()):
        total = crc32(f"{name}{dtype}{shape}".encode(), total)
        for chunk in chunks:
            total = crc32(np.asarray(chunk, order="C").data, total)
    return total


def _restored(hint: Any, arrays: Arrays, name: str) -> Any:
    if isinstance(hint, TypeAliasType):
        return _restored(hint.__value__, arrays, name)
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is UnionType and NoneType in arguments:
        is_stored = name in arrays or unnest(arrays, name)
        return _restored(arguments[0], arrays, name) if is_stored else None
    if origin is Annotated:  # a dataclass among its annotations is another form of the array
        is_other_form = name not in arrays and is_dataclass(arguments[1])
        return _restored(arguments[is_other_form], arrays, name)
    if is_dataclass(origin):
        return from_arrays(origin, unnest(arrays, name))  # type: ignore[arg-type]
    if origin in (dict, list):
        parts, inner = unnest(arrays, name), arguments[-1] if arguments else np.ndarray
        keys = {key.split(".")[0] for key in parts} if is_dataclass(inner) else parts
        restored = {key: _restored(inner, parts, key) for key in sorted(keys)}
        return restored if origin is dict else [restored[str(n)] for n in range(len(restored))]
    if origin is tuple:
        return tuple(arrays[name].tolist())
    return arrays[name].item() if origin in (bool, int, float) else arrays[name]


def _joined(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)
