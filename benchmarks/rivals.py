"""Every peer by name, and one measurement of a peer or of one of our models."""

from pathlib import Path

import peers
from bayesian_peers import MyFM, Smurff

import starcast

# As they are best on MovieLens 1M.
PEERS = {
    "myFM": MyFM,
    "SMURFF, rank 10": lambda: Smurff(10, 8, 8),
    "SMURFF, rank 16": lambda: Smurff(16, 20, 40),
    "SMURFF, rank 32": lambda: Smurff(32, 20, 80),
    "SMURFF with features, rank 16": lambda: Smurff(16, 20, 40, features=True),
    "SMURFF with features, rank 32": lambda: Smurff(32, 20, 100, features=True),
    "cmfrec": peers.Cmfrec,
    "LensKit biased ALS": peers.LensKit,
    "Surprise SVD": peers.svd,
    "Surprise SVD++": peers.svd_plus_plus,
    "Surprise KNNBaseline": peers.knn,
}
TUNED = {
    "cmfrec, tuned": lambda: peers.Tuned(peers.Cmfrec, penalty=20.0, bias_penalty=5.0, rank=50),
    "LensKit biased ALS, tuned": lambda: peers.Tuned(
        peers.LensKit, penalty=0.07, bias_penalty=5.0, rank=50
    ),
    "Surprise SVD, tuned": lambda: peers.Tuned(
        peers.svd, penalty=0.06, bias_penalty=0.06, epochs=60
    ),
}
MEASURED: dict[tuple[Path, str], tuple[float, float]] = {}


def measure(file: Path, name: str) -> tuple[float, float]:
    """The test RMSE, and the seconds to fit and to predict. Tables share one measurement."""
    if (file, name) not in MEASURED:
        model = (PEERS | TUNED).get(name, lambda: name)()
        row = starcast.evaluate(file, [model], lists=False).row(0, named=True)
        MEASURED[file, name] = row["rmse"], row["fit_seconds"] + row["predict_seconds"]
    return MEASURED[file, name]


def label(name: str) -> str:
    return name if name in PEERS | TUNED else f"`{name}`"
