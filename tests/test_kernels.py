"""Each fast kernel against its dense twin: values, gradients and optimiser steps."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from starcast.kernels import autograd, cpu, dense, portable
from starcast.kernels.cells import Cells, split_rows
from starcast.kernels.moments import EPSILON, MEAN_DECAY, SQUARE_DECAY, Moments, Step
from starcast.kernels.simd import LANES
from starcast.training.adam import Adam, Trainable

fast = pytest.mark.parametrize("kernels", [cpu, portable], ids=["numba", "torch"])


@st.composite
def problems(draw, channels=(1, 4, 5)):
    """Empty rows and columns, no cells at all, and widths on every side of a block of lanes."""
    shape = draw(st.integers(1, 12)), draw(st.integers(1, 12))
    width = draw(st.sampled_from([1, 7, LANES - 1, LANES, LANES + 1, 2 * LANES, 3 * LANES - 12]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    rows, columns = np.nonzero(rng.random(shape) < draw(st.sampled_from([0, 0.1, 0.5, 1])))
    cells, _ = Cells.at(rows.astype(np.int32), columns.astype(np.int32), shape)
    if draw(st.booleans()):
        cells, _ = cells.where(rng.random(len(cells)) < 0.6)

    channels = draw(st.sampled_from(channels))

    def normal(*size):
        return torch.tensor(rng.normal(size=size), dtype=torch.float32)

    return SimpleNamespace(
        cells=cells,
        values=normal(channels, len(cells)),
        hidden=normal(shape[0], width),
        weights=normal(shape[1], channels, width),
        of_rows=normal(channels, shape[0]),
        of_columns=normal(channels, shape[1]),
    )


def close(actual, expected, atol=1e-4):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=atol)


@fast
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("scatter", "values weights"),
        ("gather", "values hidden"),
        ("dots", "hidden weights"),
        ("outer_sum", "of_rows of_columns"),
        ("margins", "values"),
    ],
)
@given(problems())
def test_values_agree(kernels, name, arguments, problem):
    tensors = [getattr(problem, argument) for argument in arguments.split()]
    actual, expected = (getattr(k, name)(problem.cells, *tensors) for k in (kernels, dense))
    close(actual, expected)


@fast
@pytest.mark.parametrize(
    ("layer", "twin", "arguments"),
    [
        (autograd.encode, dense.scatter, "values weights"),
        (autograd.decode, dense.dots, "hidden weights"),
        (autograd.add_terms, dense.outer_sum, "of_rows of_columns"),
    ],
)
@given(problems())
def test_gradients_agree(kernels, layer, twin, arguments, problem):
    tensors = [getattr(problem, argument).requires_grad_() for argument in arguments.split()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autograd, "cpu", kernels)
        actual, expected = (
            torch.autograd.grad(f(problem.cells, *tensors).sin().sum(), tensors)
            for f in (layer, twin)
        )
    close(actual, expected)


@fast
@given(problems(channels=[1]), st.sampled_from([1.0, 0.3]))
def test_the_squared_error_agrees(kernels, problem, factor):
    cells, hidden, weights, of_rows = (
        problem.cells,
        problem.hidden,
        problem.weights,
        problem.of_rows,
    )
    tensors = [tensor.requires_grad_() for tensor in (hidden, weights, of_rows)]
    importance = torch.cat([of_rows.detach().abs(), torch.full_like(of_rows, 0.5)]).T
    kinds = (problem.values[0] > 0).numpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autograd, "cpu", kernels)
        loss, *margins = autograd.squared_error(
            cells, *tensors, problem.of_columns, problem.values, importance, kinds
        )
        gradients = torch.autograd.grad(factor * loss, tensors)

    errors = problem.values - dense.dots(cells, hidden, weights)
    errors = errors - dense.outer_sum(cells, of_rows, problem.of_columns)
    expected = (importance[cells.rows, kinds.astype(int)] * errors**2).sum()
    close(loss, expected)
    close(margins, dense.margins(cells, errors), atol=1e-3)
    close(gradients, torch.autograd.grad(factor * expected, tensors), atol=1e-3)


@fast
@given(problems())
def test_steps_on_an_unstored_gradient_agree(kernels, problem):
    fused = autograd.ColumnWeights(problem.weights.clone())
    plain = problem.weights.clone().requires_grad_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autograd, "cpu", kernels)
        for weights, layer in ((fused, autograd.decode), (plain, dense.dots)):
            adam = Adam([Trainable(weights, rate=0.01, l2=0.5)])
            for _ in range(3):
                layer(problem.cells, problem.hidden, weights).backward(problem.values)
                adam.step(pace=0.7)
    assert not torch.equal(fused, problem.weights)
    close(fused.detach(), plain.detach())


@fast
@given(problems())
def test_steps_leave_the_same_moments(kernels, problem):
    actual, expected = (Moments.of(problem.weights.clone()) for _ in range(2))
    for k, moments in ((kernels, actual), (dense, expected)):
        k.descend(problem.cells, problem.values, problem.hidden, moments, Step(0.1, 2.0))
        k.follow(problem.weights.cos(), moments, Step(0.05, 1.0))
    close(vars(actual), vars(expected))


def test_on_a_vector_the_optimiser_is_adam():
    ours, theirs = (torch.linspace(-1, 2, 5).requires_grad_() for _ in range(2))
    adam = Adam([Trainable(ours, rate=0.05, l2=0.3)])
    reference = torch.optim.Adam([theirs], 0.05, (MEAN_DECAY, SQUARE_DECAY), EPSILON, 0.3)
    for _ in range(10):
        reference.zero_grad()
        (ours.cos().sum() + theirs.cos().sum()).backward()
        adam.step(pace=1)
        reference.step()
    close(ours, theirs)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_batches_hold_each_entry_once_in_its_place(seed, n_batches):
    rng = np.random.default_rng(seed)
    rows, columns = (a.astype(np.int32) for a in np.nonzero(rng.random((9, 14)) < 0.3))
    members = np.array_split(rng.permutation(9), n_batches)
    seen = []
    for batch, (cells, entries) in zip(
        members, split_rows(rows, columns, (9, 14), members), strict=True
    ):
        keep = rng.random(len(cells)) < 0.5
        some, places = cells.where(keep)
        assert places.tolist() == keep.nonzero()[0].tolist()
        assert batch[some.rows].tolist() == rows[entries[places]].tolist()
        assert some.cell_columns().tolist() == columns[entries[places]].tolist()
        seen += entries.tolist()
    assert sorted(seen) == list(range(len(rows)))


def test_callers_on_several_threads_survive_numbas_fallback_threading_layer():
    script = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch
from starcast.kernels import cpu
from starcast.kernels.cells import Cells
cells, _ = Cells.at(*np.indices((400, 500), np.int32).reshape(2, -1), (400, 500))
def total(value):
    return cpu.scatter(cells, torch.full([1, len(cells)], value), torch.ones(500, 1, 64))[0, 0]
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(total, map(float, range(40)))) == [500 * v for v in range(40)]
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


@pytest.mark.parametrize(
    "weights", [torch.ones(2, 1, LANES), torch.ones(3, 2, LANES), torch.ones(3, 1, LANES).double()]
)
def test_weights_that_do_not_fit_never_reach_the_unchecked_loops(weights):
    cells, _ = Cells.at(np.int32([0]), np.int32([2]), (1, 3))
    with pytest.raises(ValueError, match=r"Expected \(3, 1, -1\) of float32"):
        cpu.scatter(cells, torch.ones(1, 1), weights)


def test_kernels_run_where_no_cache_can_be_written():
    script = """
import numpy as np
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
from starcast.kernels.cells import Cells
print(Cells.at(np.int32([0, 1]), np.int32([1, 0]), (2, 2))[1].tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[1, 0]\n", done.stderr
