"""What workers write together: one file of arrays, or a folder of Parquet parts.

The leader alone touches the file. It takes or gives one worker's shard at a time, so it never holds
all the users in memory.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, Stream, nest, unnest
from starcast.data.layouts import ROWS, Layout, Layouts, for_each_array
from starcast.data.workers import ProcessGroup
from starcast.errors import StarcastError
from starcast.io import tensors
from starcast.io.files import make_folder
from starcast.io.mapping import MappedFile

PART = re.compile(r"part-\d+-of-(\d+)\.parquet")
SUCCESS = "_SUCCESS"  # an empty file, by which Spark and others know a finished folder


def save(
    path: Path, header: dict[str, Any], arrays: Arrays, layouts: Layouts, group: ProcessGroup
) -> None:
    streams = {
        name: _joined(layout.shard(arrays[name], group), layout.axis, group)
        for name, layout in for_each_array(arrays, layouts).items()
    }
    try:
        if group.is_leader:
            tensors.save(path, header, arrays | streams)
    finally:  # the others send theirs, even if the leader cannot write them
        for stream in streams.values():
            deque(stream.chunks, maxlen=0)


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


def _joined(own: NDArray[Any], axis: int, group: ProcessGroup) -> Stream:
    """For the leader, the concatenation of every worker's array. All must read it alike."""
    shape = list(own.shape)
    shape[axis] = group.sum(shape[axis])
    rows = own if axis and group.size > 1 else [own]
    chunks = (group.send(row, rank, 0) for row in rows for rank in range(group.size))
    return Stream(own.dtype, tuple(shape), chunks)
