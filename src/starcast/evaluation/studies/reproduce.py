"""`reproduce`: a study's trials on the caller's data, and the report."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import polars as pl

from starcast.data.arrays import checksum
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.errors import StarcastError, check_whole, quote, unknown_name
from starcast.evaluation.page import Section, write_page
from starcast.evaluation.studies import autorec, nsvade
from starcast.evaluation.studies.study import Arm, Study
from starcast.evaluation.studies.trials import PLAN, STEP, ResultsLog, Trial
from starcast.io.datasets import sample
from starcast.io.files import FilePath, as_path, check_output
from starcast.io.readers import read_ratings
from starcast.io.sources import Source
from starcast.io.tabular import frames
from starcast.training.run import Device, Run

STUDIES = {"autorec": autorec.STUDY, "nsvade": nsvade.STUDY}
QUICK_RATINGS, MIN_RATINGS = 20_000, 500
TUNING = (
    f"The penalty, and then any C and ε, walk from their defaults by factors of {STEP:g} while the "
    "validation error falls. Validation ratings rejoin for a finished model's last epochs."
)
QUICK = (
    "This is a quick run, with small networks, few epochs, no tuning and a sample of the ratings. "
    "It shows that the study runs; its figures and verdicts mean nothing."
)


@dataclass(frozen=True)
class Reproduction:
    summary: pl.DataFrame  # the verdicts, or the main table
    results: pl.DataFrame  # as in the CSV file
    winner: str  # on each data set, with its gap to the next


def reproduce(
    study: str,
    data: Source | Sequence[FilePath] | Mapping[str, Source] = None,
    output: FilePath | None = None,
    *,
    seeds: int = 3,
    quick: bool = False,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Reproduction:
    """Rerun a paper's experiments.

    Args:
        study: `autorec` or `nsvade`.
        data: Ratings: a file or table, a list of files, or `{name: file or table}`. Models are
            compared on each, and the other experiments use the first. By default, the demo's.
        output: The HTML report. The results go beside it as CSV, from which a rerun resumes.
        seeds: How often to repeat everything, each time on another split.
        quick: A rehearsal of a few seconds, whose figures mean nothing.
        seed: The first of the seeds.
        device: As for `train`.
        threads: As for `train`.
        progress: Called with a trial's name, the trials done and their total, before each trial
            and after the last.
    """
    if study not in STUDIES:
        raise unknown_name("study", str(study), STUDIES)
    check_whole("seeds", seeds, least=1)
    chosen, run, sources = STUDIES[study], Run(seed, device, threads), _named(data)
    page, table = (None, None) if output is None else _outputs(as_path(output), sources)
    datasets = {
        name.encode(errors="replace").decode(): _read(name, source, quick)
        for name, source in sources.items()
    }

    plan = []
    trials: dict[tuple[int, int, str], tuple[str, Arm]] = {}
    for place, (name, dataset) in enumerate(datasets.items()):
        data_checksum = checksum(dataset.ratings, f"{study} {quick} {version('starcast')}")
        arms = [arm for arm in chosen.arms(dataset.ratings, quick) if arm.on_all_data or not place]
        for number in range(seed, seed + seeds):
            plan += [
                (a.experiment, a.series, a.x, name, number, a.model, data_checksum) for a in arms
            ]
            trials |= {(data_checksum, number, arm.model): (name, arm) for arm in arms}
    results = ResultsLog.open(pl.DataFrame(plan, PLAN, orient="row"), table)

    @functools.lru_cache(maxsize=1)
    def trial(name: str, seed: int) -> Trial:
        return Trial.of(chosen, datasets[name], replace(run, seed=seed))

    left = {key: task for key, task in trials.items() if not results.has(*key)}
    for done, (key, (name, arm)) in enumerate(left.items(), start=len(trials) - len(left)):
        if progress:
            progress(f"{name}, seed {key[1]}: {arm}", done, len(trials))
        results.add(key, trial(name, key[1]).outcomes(arm, tuned=not quick))
    if progress:
        progress("done", len(trials), len(trials))

    summary, sections = chosen.findings(results.table())
    if page:
        warning = [Section("A rehearsal", QUICK)] if quick else []
        write_page(chosen.title, [*warning, *sections, _method(chosen, datasets, seeds)], page)
    return Reproduction(summary, results.table(), winner=sections[0].text)


def _named(data: Source) -> dict[str, Source]:
    match data:
        case None | []:
            return {"generated sample": sample.ratings()}
        case Mapping() if data:
            return {str(name): source for name, source in data.items()}
        case str() | os.PathLike():
            return _by_name([data])
        case [str() | os.PathLike(), *_]:
            return _by_name(data)
        case [first, *_] if frames.is_table(first):
            return {f"table {n}": table for n, table in enumerate(data, start=1)}
    return {"ratings": data}


def _by_name(files: Sequence[FilePath]) -> dict[str, Source]:
    paths = [as_path(file) for file in files]
    # Public sets are folders with a file of a stock name, such as ml-1m/ratings.dat.
    stock = ("ratings", "train", "u")
    names = [p.resolve().parent.name if p.name.split(".")[0] in stock else p.name for p in paths]
    return dict(
        zip(names if len(set(names)) == len(names) else map(str, paths), paths, strict=True)
    )


def _outputs(page: Path, sources: dict[str, Source]) -> tuple[Path, Path]:
    if page.suffix.lower() not in (".html", ".htm"):
        raise StarcastError(f"Cannot write the report to {page}: end its name in .html.")
    for path in (paths := (page, page.with_suffix(".csv"))):
        check_output(path, sources.values())
    return paths


def _read(name: str, source: Source, quick: bool) -> Interactions:
    dataset = read_ratings(source)
    if len(dataset.ratings) < MIN_RATINGS:
        raise StarcastError(
            f"A study needs {MIN_RATINGS} ratings or more, and {quote(name)} has fewer."
        )
    if not quick:
        return dataset
    counts = dataset.ratings.user_counts
    order = seeded_rng(0, "rehearsal").permutation(len(counts))
    kept = (counts[order].cumsum() - counts[order] < QUICK_RATINGS)[order.argsort()]
    return dataset[kept[dataset.ratings.users]]


def _method(study: Study, datasets: dict[str, Interactions], seeds: int) -> Section:
    sizes = [
        (name, *(f"{len(part):,}" for part in (d.ratings, d.users, d.items)), str(d.ratings.scale))
        for name, d in datasets.items()
    ]
    table = pl.DataFrame(sizes, ["data", "ratings", "users", "items", "scale"], orient="row")
    repeats = f"An error is the mean ± standard deviation over {seeds} seeds, each its own split."
    return Section("Method of a full run", f"{study.method} {TUNING} {repeats}", table)
