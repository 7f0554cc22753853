"""RecTools' SASRec and HSTU-large, on a folder that has train.csv and test.csv.

RecTools needs an older NumPy, so this runs in an environment of its own, without Starcast:

    pip install 'rectools[torch]'
    python benchmarks/sequence_peers.py hstu FOLDER --epochs 1
    python benchmarks/sequence_peers.py sasrec FOLDER --epochs 100

After each epoch it prints the time of training so far and, for SASRec, the test NDCG@10.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import HSTUModel, SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule


class UnpaddedSoftmax(TransformerLightningModule):
    """RecTools' own loss, with no logits for the padding, which makes an epoch far quicker."""

    def training_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> torch.Tensor:
        items = self.torch_model.item_model.get_all_embeddings()
        states = self.torch_model.encode_sessions(batch, items)
        is_event = batch["y"] > 0
        return torch.nn.functional.cross_entropy(states[is_event] @ items.T, batch["y"][is_event])


SHARED = {"session_max_len": 200, "n_heads": 2, "dropout_rate": 0.2}
MODELS = {
    "hstu": (
        HSTUModel,
        {"n_blocks": 8, "n_factors": 50, "loss": "sampled_softmax", "n_negatives": 128},
    ),
    # A higher rate and smaller batches than its defaults, with which it converges far sooner.
    "sasrec": (
        SASRecModel,
        {
            "n_blocks": 2,
            "n_factors": 64,
            "lr": 0.004,
            "batch_size": 32,
            "lightning_module_type": UnpaddedSoftmax,
        },
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=1)
    arguments = parser.parse_args()
    train, test = (pd.read_csv(arguments.folder / name) for name in ("train.csv", "test.csv"))
    # The position, as microseconds, keeps the order within a second.
    times = pd.to_datetime(train["timestamp"], unit="s") + pd.to_timedelta(train["position"], "us")
    columns = {"user_id": train["user"], "item_id": train["item"], "weight": 1, "datetime": times}
    dataset = Dataset.construct(pd.DataFrame(columns))

    kind, settings = MODELS[arguments.model]
    model = kind(**SHARED, **settings, get_trainer_func=_trainer)
    seconds = np.zeros(2)
    for epoch in range(1, arguments.epochs + 1):
        started = _clocks()
        model.fit_partial(dataset, 1, 1)
        seconds += _clocks() - started
        progress = f"epoch {epoch}: {seconds[0]:.0f} s, {seconds[1]:.0f} core-seconds"
        if kind is HSTUModel:
            print(progress, flush=True)
        else:
            lists = model.recommend(test["user"], dataset, k=10, filter_viewed=True)
            hits = lists.merge(test, left_on=["user_id", "item_id"], right_on=["user", "item"])
            ndcg = (1 / np.log2(hits["rank"] + 1)).sum() / len(test)
            print(f"{progress}, NDCG {ndcg:.4f}", flush=True)


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def _trainer() -> Trainer:
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(accelerator="cpu", **quiet)


if __name__ == "__main__":
    main()
