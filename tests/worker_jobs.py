"""A worker's program: it trains each job of a pickled list, and checks the collective calls."""

import pickle
import sys
import traceback
import warnings
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch.distributed

import starcast
from starcast.data import workers
from starcast.kernels.sparse.autograd import ColumnWeights
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.training import optim
from starcast.training.distributed import connected, torchrun_group


@contextmanager
def in_step():
    """Calls from different lines could pair up by chance, and give a wrong sum."""
    frames = list(traceback.walk_stack(sys._getframe()))
    stack = [(frame.f_code.co_name, line) for frame, line in frames]
    if "send" not in dict(stack):  # which only two of them take part in
        own = zlib.crc32(str(stack).encode())
        total = torch.tensor(own)
        torch.distributed.all_reduce(total)
        assert total == own * group.size, "The workers are out of step."
    yield torch.distributed


class Stop(Exception):
    pass


def run(name, stop_at=None, gathers=False, lists=False, **options):
    epochs = []

    def progress(state):
        epochs.append(f"{state.part} {state.epoch}")
        if group.is_leader:
            Path(f"{name}.epochs").write_text("\n".join(epochs))
        if stop_at and (state.part, state.epoch) == stop_at:
            raise Stop

    options |= {"distributed": True, "device": "cpu", "progress": progress}
    with warnings.catch_warnings(record=True, action="always") as caught:
        recommender = starcast.train(output=None if gathers else name, **options)
    if group.rank == group.size - 1:
        Path(f"{name}.warnings").write_text("\n".join(str(each.message) for each in caught))
        if gathers:
            recommender.save(name)
        if lists:
            recommender.recommend(all=True, at=1.7e9, output=f"{name}.parquet")


def stepped_columns(group):
    """Weights after two steps along a batch, of which the workers have unequal shares."""
    rng = np.random.default_rng(0)
    weights = ColumnWeights(torch.ones(400, 2, 24))
    adam = optim.Adam([optim.Trainable(weights, 0.1, l2=0.5)], group)
    for _ in range(2):
        is_rated = (rng.random((7, 400)) < 0.3) & (np.arange(400) < 300)
        values, hidden = rng.random((2, 7, 400), np.float32), rng.random((7, 24), np.float32)
        own = group.share(7)
        rows, columns = is_rated[own].nonzero()
        nonzeros, order = NonZeros.at(rows, columns, is_rated[own].shape)
        factors = values[:, own][:, rows[order], columns[order]], hidden[own]
        weights.defer_gradient(nonzeros, *map(torch.from_numpy, factors))
        adam.step(1)
    return weights.detach().numpy()


if __name__ == "__main__":
    group = torchrun_group()
    with connected(group, "cpu"):
        workers.communication = in_step
        column_steps = stepped_columns(group)
        values = np.random.default_rng(0).lognormal(size=1000).round(1)[group.share(1000)]
        quantiles = [group.quantile(values, share) for share in (0, 0.05, 0.5, 1)]
        if group.is_leader:
            Path("quantiles").write_bytes(pickle.dumps(quantiles))
            Path("column_steps").write_bytes(pickle.dumps(column_steps))
        for name, options in pickle.loads(Path(sys.argv[1]).read_bytes()).items():
            try:
                run(name, **options)
            except Stop:
                pass
            except starcast.StarcastError as error:
                Path(f"{name}.error").write_text(str(error))
