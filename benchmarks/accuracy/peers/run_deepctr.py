"""DeepCTR-Torch's DeepFM."""

# ruff: noqa: E402

import io
import sys
from contextlib import redirect_stdout
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import torch
from common import NETWORK_STAGES, NETWORK_START, THREADS, Log, Setting, benchmark

# This module's one function asks PyPI for the latest version when the package is imported.
sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda version: None)

from deepctr_torch.callbacks import Callback
from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat
from deepctr_torch.models import DeepFM


class KeepBest(Callback):
    """Cut the learning rate after an epoch with no gain, stop after two in a row, end on the best weights."""

    def on_train_begin(self, logs: dict | None = None) -> None:
        self.best_loss, self.misses = np.inf, 0

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        if logs["val_logloss"] < self.best_loss:
            self.best_loss, self.misses = logs["val_logloss"], 0
            self.weights = deepcopy(self.model.state_dict())
        else:
            self.misses += 1
            self.model.optim.param_groups[0]["lr"] /= 10
            self.model.stop_training = self.misses == 2

    def on_train_end(self, logs: dict | None = None) -> None:
        self.model.load_state_dict(self.weights)


def describe(name: str, column: np.ndarray, embedding_dim: int) -> tuple:
    if column.dtype.kind == "f":
        return DenseFeat(name)
    table = SparseFeat(name, int(column.max()) + 1, embedding_dim)
    return VarLenSparseFeat(table, maxlen=column.shape[1]) if column.ndim == 2 else table


def fit(log: Log, setting: Setting, seed: int) -> np.ndarray:
    inputs = log.network_inputs(setting["min_count"])
    fields = [describe(name, column, setting["embedding_dim"]) for name, column in inputs.items()]
    # The library sums the loss over a batch, and does not halve the penalty.
    l2 = setting["embedding_l2"] * log.batch_size / 2
    model = DeepFM(
        fields,
        fields,
        dnn_hidden_units=setting["hidden"],
        dnn_dropout=setting["dropout"],
        l2_reg_embedding=l2,
        l2_reg_linear=l2,
        seed=seed,
    )
    model.out.bias.data.fill_(log.base_logit)  # helps where clicks are rare
    optimizer = torch.optim.Adam(model.parameters(), setting["learning_rate"], fused=True)
    model.compile(optimizer, "binary_crossentropy", metrics=["logloss"])

    def part(rows: slice) -> dict[str, np.ndarray]:
        return {name: column[rows] for name, column in inputs.items()}

    with redirect_stdout(io.StringIO()):  # it prints even when told not to
        model.fit(
            part(log.train),
            log.labels[log.train],
            batch_size=log.batch_size,
            epochs=20,
            validation_data=(part(log.validation), log.labels[log.validation]),
            callbacks=[KeepBest()],
            verbose=0,
        )
    return model.predict(part(log.held_out), log.batch_size).ravel()


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    torch.set_flush_denormal(True)  # weight decay makes denormals, which are slow
    log = Log.from_command_line()
    benchmark(log, "DeepCTR-Torch DeepFM", "deepctr-torch", fit, NETWORK_START, NETWORK_STAGES, seeds=3)
