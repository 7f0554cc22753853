"""Each sparse kernel against its dense reference: values, gradients and optimiser steps."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import reference_kernels
import torch
from hypothesis import given
from hypothesis import strategies as st

from starcast.kernels.simd import LANES
from starcast.kernels.sparse import autograd, cpu, pytorch
from starcast.kernels.sparse.adam import EPSILON, LEAN_BETAS, AdamState, AdamStep
from starcast.kernels.sparse.nonzeros import NonZeros, split_rows
from starcast.training.optim import Adam, Trainable

pytestmark = pytest.mark.usefixtures("two_threads")

backends = pytest.mark.parametrize("backend", [cpu, pytorch], ids=["numba", "torch"])


@st.composite
def problems(draw, channels=(1, 4, 5)):
    """Empty rows and columns, no non-zeros at all, and widths on every side of a SIMD block."""
    shape = draw(st.integers(1, 12)), draw(st.integers(1, 12))
    width = draw(st.sampled_from([1, 7, LANES - 1, LANES, LANES + 1, 2 * LANES, 3 * LANES - 12]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    rows, columns = np.nonzero(rng.random(shape) < draw(st.sampled_from([0, 0.1, 0.5, 1])))
    nonzeros, _ = NonZeros.at(rows.astype(np.int32), columns.astype(np.int32), shape)
    if draw(st.booleans()):
        nonzeros, _ = nonzeros.where(rng.random(len(nonzeros)) < 0.6)

    channels = draw(st.sampled_from(channels))

    def normal(*size):
        return torch.tensor(rng.normal(size=size), dtype=torch.float32)

    return SimpleNamespace(
        nonzeros=nonzeros,
        values=normal(channels, len(nonzeros)),
        hidden=normal(shape[0], width),
        weights=normal(shape[1], channels, width),
        row_bias=normal(channels, shape[0]),
        column_bias=normal(channels, shape[1]),
    )


def close(actual, expected, atol=1e-4):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=atol)


@backends
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("spmm", "values weights"),
        ("spmm_transposed", "values hidden"),
        ("sddmm", "hidden weights"),
        ("outer_sum", "row_bias column_bias"),
        ("row_and_column_sums", "values"),
    ],
)
@given(problems())
def test_values_agree(backend, name, arguments, problem):
    tensors = [getattr(problem, argument) for argument in arguments.split()]
    actual, expected = (
        getattr(k, name)(problem.nonzeros, *tensors) for k in (backend, reference_kernels)
    )
    close(actual, expected)


@backends
@given(problems(), st.integers(1, 3))
def test_stacked_batches_give_the_sum_of_their_gradients(backend, problem, n):
    nonzeros, order = NonZeros.stacked([problem.nonzeros] * n)
    values = torch.hstack([problem.values * 2**k for k in range(n)])[:, order]
    hidden = torch.vstack([problem.hidden * 3**k for k in range(n)])
    one = reference_kernels.spmm_transposed(problem.nonzeros, problem.values, problem.hidden)
    close(backend.spmm_transposed(nonzeros, values, hidden) / sum(6**k for k in range(n)), one)


@backends
@pytest.mark.parametrize(
    ("layer", "reference", "arguments"),
    [
        (autograd.encode, reference_kernels.spmm, "values weights"),
        (autograd.decode, reference_kernels.sddmm, "hidden weights"),
        (autograd.add_biases, reference_kernels.outer_sum, "row_bias column_bias"),
    ],
)
@given(problems())
def test_gradients_agree(backend, layer, reference, arguments, problem):
    tensors = [getattr(problem, argument).requires_grad_() for argument in arguments.split()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autograd, "cpu", backend)
        actual, expected = (
            torch.autograd.grad(f(problem.nonzeros, *tensors).sin().sum(), tensors)
            for f in (layer, reference)
        )
    close(actual, expected)


@backends
@given(problems(channels=[1]), st.sampled_from([1.0, 0.3]))
def test_the_squared_error_agrees(backend, problem, factor):
    nonzeros = problem.nonzeros
    hidden, weights, row_bias = problem.hidden, problem.weights, problem.row_bias
    tensors = [tensor.requires_grad_() for tensor in (hidden, weights, row_bias)]
    importance = torch.cat([row_bias.detach().abs(), torch.full_like(row_bias, 0.5)]).T
    kinds = (problem.values[0] > 0).numpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autograd, "cpu", backend)
        loss, *error_sums = autograd.squared_error(
            nonzeros, *tensors, problem.column_bias, problem.values, importance, kinds
        )
        gradients = torch.autograd.grad(factor * loss, tensors)

    errors = problem.values - reference_kernels.sddmm(nonzeros, hidden, weights)
    errors = errors - reference_kernels.outer_sum(nonzeros, row_bias, problem.column_bias)
    expected = (importance[nonzeros.rows, kinds.astype(int)] * errors**2).sum()
    close(loss, expected)
    close(error_sums, reference_kernels.row_and_column_sums(nonzeros, errors), atol=1e-3)
    close(gradients, torch.autograd.grad(factor * expected, tensors), atol=1e-3)


@backends
@given(problems())
def test_steps_on_an_unstored_gradient_agree(backend, problem):
    fused = autograd.ColumnWeights(problem.weights.clone())
    plain = problem.weights.clone().requires_grad_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autograd, "cpu", backend)
        for weights, layer in ((fused, autograd.decode), (plain, reference_kernels.sddmm)):
            adam = Adam([Trainable(weights, rate=0.01, l2=0.5)])
            for _ in range(3):
                layer(problem.nonzeros, problem.hidden, weights).backward(problem.values)
                adam.step(lr_factor=0.7)
    assert not torch.equal(fused, problem.weights)
    close(fused.detach(), plain.detach())


@backends
@given(problems(), st.booleans())
def test_steps_leave_the_same_moments(backend, problem, lean):
    actual, expected = (AdamState.of(problem.weights.clone(), lean) for _ in range(2))
    for k, state in ((backend, actual), (reference_kernels, expected)):
        k.fused_adam_step(
            problem.nonzeros,
            problem.values,
            problem.hidden,
            state,
            AdamStep.number(1, 0.1, 2.0, lean),
        )
        k.adam_step(problem.weights.cos(), state, AdamStep.number(2, 0.05, 1.0, lean))
    close(actual, expected)


def test_on_a_vector_the_optimiser_is_adam():
    ours, theirs = (torch.linspace(-1, 2, 5).requires_grad_() for _ in range(2))
    adam = Adam([Trainable(ours, rate=0.05, l2=0.3)])
    reference = torch.optim.Adam([theirs], 0.05, LEAN_BETAS, EPSILON, 0.3)
    for _ in range(10):
        reference.zero_grad()
        (ours.cos().sum() + theirs.cos().sum()).backward()
        adam.step(lr_factor=1)
        reference.step()
    close(ours, theirs)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_batches_hold_each_entry_once_in_its_place(seed, n_batches):
    rng = np.random.default_rng(seed)
    rows, columns = (a.astype(np.int32) for a in np.nonzero(rng.random((9, 14)) < 0.3))
    members = np.array_split(rng.permutation(9), n_batches)
    seen = []
    for batch, (nonzeros, entries) in zip(
        members, split_rows(rows, columns, (9, 14), members), strict=True
    ):
        keep = rng.random(len(nonzeros)) < 0.5
        some, places = nonzeros.where(keep)
        assert places.tolist() == keep.nonzero()[0].tolist()
        assert batch[some.rows].tolist() == rows[entries[places]].tolist()
        assert some.column_indices().tolist() == columns[entries[places]].tolist()
        seen += entries.tolist()
    assert sorted(seen) == list(range(len(rows)))


def test_callers_on_several_threads_survive_numbas_fallback_threading_layer():
    script = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch
from starcast.kernels.sparse import cpu
from starcast.kernels.sparse.nonzeros import NonZeros
nonzeros, _ = NonZeros.at(*np.indices((400, 500), np.int32).reshape(2, -1), (400, 500))
def total(value):
    return cpu.spmm(nonzeros, torch.full([1, len(nonzeros)], value), torch.ones(500, 1, 64))[0, 0]
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(total, map(float, range(40)))) == [500 * v for v in range(40)]
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


@pytest.mark.parametrize(
    "weights", [torch.ones(2, 1, LANES), torch.ones(3, 2, LANES), torch.ones(3, 1, LANES).double()]
)
def test_weights_that_do_not_fit_never_reach_the_unchecked_loops(weights):
    nonzeros, _ = NonZeros.at(np.int32([0]), np.int32([2]), (1, 3))
    with pytest.raises(ValueError, match=r"Expected \(3, 1, -1\) of float32"):
        cpu.spmm(nonzeros, torch.ones(1, 1), weights)


@pytest.mark.parametrize("module", ["kernels.jit", "kernels.segments", "training.run"])
def test_importing_it_does_not_load_pytorch(module):
    script = f"import sys, starcast.{module}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_kernels_run_where_no_cache_can_be_written():
    script = """
import numpy as np
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
from starcast.kernels.sparse.nonzeros import NonZeros
print(NonZeros.at(np.int32([0, 1]), np.int32([1, 0]), (2, 2))[1].tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[1, 0]\n", done.stderr
