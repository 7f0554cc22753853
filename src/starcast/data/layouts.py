"""How arrays are divided by user, so that the workers' shards can be joined and cut again.

A dataclass whose fields have something for each user names those in a method `layouts`. Any other
array is on the item side, and is the same on every worker.
"""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, Indices, nest
from starcast.data.workers import ProcessGroup


@dataclass(frozen=True)
class Layout:
    axis: int = 0  # along which it runs through the users
    counts: Indices | None = None  # each user's places on that axis, where they are not one each
    user_unit: int = 0  # if its values include their user's number, the factor on that
    has_end: bool = False  # a last place follows, as in a CSR matrix's `indptr`

    def shard(self, array: NDArray[Any], group: ProcessGroup) -> NDArray[Any]:
        """This worker's array, changed so that the concatenation of all of them is the whole."""
        if group.size == 1:
            return array
        if self.user_unit:
            assert self.counts is not None
            users, _ = group.place(len(self.counts))
            return array + users.start * self.user_unit
        if not self.has_end:
            return array
        entries, total = group.place(int(array[..., -1].sum()))
        if total > np.iinfo(array.dtype).max:
            array = array.astype(np.int64)
        return (array if group.rank == group.size - 1 else array[..., :-1]) + entries.start

    def cut(self, whole: NDArray[Any], users: slice) -> NDArray[Any]:
        """The part of these users, who are then numbered from 0."""
        assert not self.has_end
        places = users
        if self.counts is not None:
            places = slice(self.counts[: users.start].sum(), self.counts[: users.stop].sum())
        part = whole[:, places] if self.axis else whole[places]
        return part - users.start * self.user_unit if self.user_unit else part.copy()


type Layouts = dict[str, Layout]  # by an array's name, or by that of a group such as `Quantised`

ROWS, COLUMNS, BOUNDS = Layout(), Layout(axis=1), Layout(has_end=True)


def layouts_of(value: Any) -> Layouts:
    """Of the arrays that `to_arrays` gives for it."""
    own: Layouts = {}
    if is_dataclass(value):
        own = value.layouts() if hasattr(value, "layouts") else {}
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {}
    return own | nest(**{str(name): layouts_of(part) for name, part in value.items()})


def for_each_array(arrays: Arrays, layouts: Layouts) -> Layouts:
    """The layouts under the arrays' own names, in an order that all the workers share."""
    names = [name for name in sorted(arrays) if arrays[name].ndim]
    found = {name: layouts.get(name) or layouts.get(name.rpartition(".")[0]) for name in names}
    return {name: layout for name, layout in found.items() if layout}


def joined(arrays: Arrays, layouts: Layouts, group: ProcessGroup) -> Arrays:
    """The arrays of all the users, on every worker."""
    layouts = for_each_array(arrays, layouts)
    shared = group.broadcast({name: x for name, x in arrays.items() if name not in layouts})
    return shared | {
        name: group.concatenate(layout.shard(arrays[name], group), layout.axis)
        for name, layout in layouts.items()
    }
