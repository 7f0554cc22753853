"""The splits of `evaluate`, as tables or files."""

from pathlib import Path
from typing import Any, Unpack

from starcast.data.interactions import Interactions
from starcast.data.ratings import Ends, Scale
from starcast.data.splits import Kind, Moment, Split
from starcast.errors import StarcastError
from starcast.io.files import FilePath, as_path, check_output, make_folder
from starcast.io.sources import Input, ReadOptions, Source
from starcast.io.tabular import frames
from starcast.io.writers import write_table

FILES = ("train.csv", "test.csv", "pairs.csv")


def split(
    ratings: Source,
    output: FilePath | None = None,
    *,
    split: Kind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    after: Moment | None = None,
    scale: Ends = None,
    seed: int = 0,
    **reading: Unpack[ReadOptions],
) -> Any:
    """Divide ratings as `evaluate` does with the same options.

    Args:
        ratings: A file or a table, as for `train`, with its `scale` and options for `reading`.
        output: A folder for `train.csv`, `test.csv` and `pairs.csv`, the test part without its
            ratings. Folds go into `fold-1`, `fold-2` and so on within it.

    Returns:
        The tables `(train, test)`; with `folds`, a list of such pairs.
    """
    dataset = Interactions.read(Input.of(ratings, reading), Scale.parse(scale))
    parts = Split(split, folds, test_size, after).parts(dataset, seed)
    tables = [(training.table(), testing.table()) for training, testing in parts]
    if output is not None:
        folders = _prepare(as_path(output), folds, ratings)
        for folder, (training, testing) in zip(folders, tables, strict=True):
            for name, table in zip(FILES, (training, testing, testing.drop("rating")), strict=True):
                write_table(table, folder / name)
    pairs = [tuple(frames.like(ratings, table) for table in pair) for pair in tables]
    return pairs if folds else pairs[0]


def _prepare(output: Path, folds: int | None, source: Source) -> list[Path]:
    """Each fold's folder. An earlier split may be replaced, but nobody's own train.csv."""
    folders = [output / f"fold-{n + 1}" for n in range(folds)] if folds else [output]
    if folds and (output / f"fold-{folds + 1}").exists():
        raise StarcastError(f"{output} holds a split with more folds. Choose another folder.")
    for folder in folders:
        make_folder(folder)
        paths = [folder / name for name in FILES]
        for path in paths:
            check_output(path, [source])
        if 0 < len(taken := [path for path in paths if path.exists()]) < len(paths):
            raise StarcastError(f"{taken[0]} is not from an earlier split. Choose another folder.")
    return folders
