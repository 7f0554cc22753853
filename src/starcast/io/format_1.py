"""Model files of format 1, brought up to the present format as they are read."""

import re

import numpy as np

from starcast.data.arrays import Arrays

# Patterns in the arrays' names, and what replaces each, in this order.
RENAMED: dict[str, str] = {}


def upgraded(arrays: Arrays) -> Arrays:
    return {_renamed(name): np.asarray(array) for name, array in arrays.items()}


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name
