"""What workers write together: one file of arrays, or a folder of Parquet parts.

The leader alone touches the file. It takes or gives one worker's shard at a time, so it never holds
all the users in memory.
"""

import math
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, nest, unnest
from starcast.data.layouts import ROWS, Layout, Layouts, for_each_array
from starcast.data.workers import ProcessGroup
from starcast.errors import StarcastError
from starcast.io import tensors
from starcast.io.files import make_folder, write_errors
from starcast.io.mapping import MappedFile

ALIGNMENT = 8  # bytes
PART = re.compile(r"part-\d+-of-(\d+)\.parquet")
SUCCESS = "_SUCCESS"  # an empty file, by which Spark and others know a finished folder


def save(
    path: Path, header: dict[str, Any], arrays: Arrays, layouts: Layouts, group: ProcessGroup
) -> None:
    """The shards are first joined in a temporary file beside `path`, which is then mapped."""
    if group.size == 1:
        tensors.save(path, header, arrays)
        return
    pieces = _pieces(arrays, for_each_array(arrays, layouts), group)
    try:
        if not group.is_leader:
            return
        with write_errors(path), tempfile.TemporaryFile(dir=path.resolve().parent) as file:
            places = {}
            for name, shape, piece in pieces:
                if name not in places:
                    file.write(bytes(-file.tell() % ALIGNMENT))
                    places[name] = piece.dtype, shape, file.tell()
                file.write(np.ascontiguousarray(piece).data)
            file.write(bytes(1))  # an empty file cannot be mapped
            file.flush()
            content = np.memmap(file, mode="r")
            whole = {
                name: np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
                for name, (dtype, shape, start) in places.items()
            }
            tensors.save(path, header, arrays | whole)
    finally:
        deque(pieces, maxlen=0)  # the others send theirs, even if the leader cannot write them


def save_with_layouts(path: Path, arrays: Arrays, layouts: Layouts, group: ProcessGroup) -> None:
    """So that `load` can divide it among any number of workers."""
    layouts = for_each_array(arrays, layouts)
    header = {name: [layout.axis, layout.user_unit] for name, layout in layouts.items()}
    counts = {
        name: x.counts.astype(np.int32) for name, x in layouts.items() if x.counts is not None
    }
    layouts = nest(arrays=layouts, counts=dict.fromkeys(counts, ROWS))
    save(path, header, nest(arrays=arrays, counts=counts), layouts, group)


def load(path: Path, n_users: int, group: ProcessGroup) -> Arrays:
    """This worker's shard, which has `n_users`."""
    if group.size == 1:
        return unnest(tensors.load(path)[1], "arrays")
    header, stored = tensors.load(path, MappedFile(path)) if group.is_leader else ({}, {})
    arrays, counts = unnest(stored, "arrays"), unnest(stored, "counts")
    layouts = {name: Layout(axis, counts.get(name), unit) for name, (axis, unit) in header.items()}
    own = group.broadcast({name: x.copy() for name, x in arrays.items() if name not in layouts})
    for rank, users in enumerate(group.gather(group.place(n_users)[0])):
        shard = {name: layout.cut(arrays[name], users) for name, layout in layouts.items()}
        shard = group.send(shard, 0, rank)
        if rank == group.rank:
            own |= shard
    return own


@contextmanager
def parquet_part(folder: Path, group: ProcessGroup) -> Iterator[Path]:
    """This worker's file. Once all have been written, the parts of any earlier run are gone."""
    make_folder(folder)
    for file in folder.iterdir():
        if file.name[0] not in "._" and not PART.fullmatch(file.name):
            raise StarcastError(f"{folder} holds {file.name}. Name a new or empty folder.")
    (folder / SUCCESS).unlink(missing_ok=True)
    yield folder / f"part-{group.rank:05}-of-{group.size:05}.parquet"
    group.barrier()
    for file in folder.iterdir():
        if (part := PART.fullmatch(file.name)) and int(part[1]) != group.size:
            file.unlink(missing_ok=True)
    group.barrier()
    (folder / SUCCESS).touch()


def _pieces(
    arrays: Arrays, layouts: Layouts, group: ProcessGroup
) -> Iterator[tuple[str, list[int], NDArray[Any]]]:
    """For the leader, in the order of the whole's bytes: an array's name, its shape and a piece."""
    for name, layout in layouts.items():
        own = layout.shard(arrays[name], group)
        shape = list(own.shape)
        shape[layout.axis] = group.sum(shape[layout.axis])
        for row in own if layout.axis else [own]:
            for rank in range(group.size):
                yield name, shape, group.send(row, rank, 0)
