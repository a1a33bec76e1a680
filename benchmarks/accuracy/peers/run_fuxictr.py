"""FuxiCTR's DeepFM, DCNv2 and FinalMLP.

Its wheel has the layers and the trainer, but these models only in a form for long click sequences, or not
at all. So they are put together here from its layers, and its trainer fits them.
"""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import NETWORK_STAGES, NETWORK_START, THREADS, Log, Setting, benchmark
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import CrossNetV2, FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from model_zoo.LongCTR.FinalMLP.FinalMLP import FeatureSelection, InteractionAggregation
from torch import Tensor, nn

Batch = dict[str, Tensor]

START = NETWORK_START | {"batch_norm": False, "monitor": "logloss"}
STAGES = [*NETWORK_STAGES, [{"batch_norm": True}]]
# The recipe of the BARS benchmark, at clickprior's default sizes. A log without times, as Frappe is, starts from it.
BARS = NETWORK_START | {"batch_norm": True, "monitor": "AUC", "embedding_l2": 0.05, "batch_size": 4096, "min_count": 1}


class DeepFM(nn.Module):
    def __init__(self, fields: FeatureMap, width: int, setting: Setting) -> None:
        super().__init__()
        self.fm = FactorizationMachine(fields)
        for name, field in fields.features.items():
            if field["type"] == "embedding":  # FuxiCTR's linear part has no weights for a vector
                encoders = self.fm.lr_layer.embedding_layer.embedding_layer.feature_encoders
                encoders[name] = nn.Linear(field["pretrain_dim"], 1, bias=False)
        self.mlp = MLP_Block(
            width, setting["hidden"], output_dim=1, dropout_rates=setting["dropout"], batch_norm=setting["batch_norm"]
        )

    def forward(self, inputs: Batch, embeddings: Tensor) -> Tensor:
        return self.fm(inputs, embeddings) + self.mlp(embeddings.flatten(1))


class DCNv2(nn.Module):
    def __init__(self, fields: FeatureMap, width: int, setting: Setting) -> None:
        super().__init__()
        self.cross = CrossNetV2(width, num_layers=2)
        self.mlp = MLP_Block(
            width, setting["hidden"], dropout_rates=setting["dropout"], batch_norm=setting["batch_norm"]
        )
        self.output = nn.Linear(width + setting["hidden"][-1], 1)

    def forward(self, inputs: Batch, embeddings: Tensor) -> Tensor:
        flat = embeddings.flatten(1)
        return self.output(torch.cat([self.cross(flat), self.mlp(flat)], dim=1))


class FinalMLP(nn.Module):
    def __init__(self, fields: FeatureMap, width: int, setting: Setting) -> None:
        super().__init__()
        hidden = setting["hidden"]
        self.gates = FeatureSelection(fields, width, setting["embedding_dim"], fs_hidden_units=[64])
        self.first = MLP_Block(width, hidden, dropout_rates=setting["dropout"], batch_norm=setting["batch_norm"])
        self.second = MLP_Block(width, hidden, dropout_rates=setting["dropout"], batch_norm=setting["batch_norm"])
        self.fusion = InteractionAggregation(hidden[-1], hidden[-1])

    def forward(self, inputs: Batch, embeddings: Tensor) -> Tensor:
        first, second = self.gates(inputs, embeddings.flatten(1))
        return self.fusion(self.first(first), self.second(second))


BACKBONES = {backbone.__name__: backbone for backbone in (DeepFM, DCNv2, FinalMLP)}


class Model(BaseModel):
    """sigmoid(base logit + backbone(embeddings)). Starting at the base rate helps where clicks are rare."""

    def __init__(self, backbone: type, fields: FeatureMap, setting: Setting, base_logit: float) -> None:
        super().__init__(
            fields,
            monitor=setting["monitor"],
            monitor_mode="max" if setting["monitor"] == "AUC" else "min",
            metrics=[setting["monitor"]],
            embedding_regularizer=setting["embedding_l2"],
            model_root=fields.data_dir,
            verbose=0,
        )
        self.base_logit = base_logit
        self.embedding = FeatureEmbedding(fields, setting["embedding_dim"])
        self.backbone = backbone(fields, fields.num_fields * setting["embedding_dim"], setting)
        self.reset_parameters()
        for name, weight in self.named_parameters():
            if ".feature_encoders.counts_" in name:  # as small as its embeddings, or their products swamp the logit
                nn.init.normal_(weight, std=1e-4)
        self.loss_fn = nn.functional.binary_cross_entropy
        self.optimizer = torch.optim.Adam(self.parameters(), setting["learning_rate"], fused=True)

    def forward(self, batch: Batch) -> Batch:
        inputs = self.get_inputs(batch)
        return {"y_pred": torch.sigmoid(self.base_logit + self.backbone(inputs, self.embedding(inputs)))}


class Batches:
    def __init__(self, columns: dict[str, np.ndarray], rows: slice, size: int, shuffle: bool = False) -> None:
        self.columns = {name: torch.from_numpy(column[rows]) for name, column in columns.items()}
        self.count, self.size, self.shuffle = rows.stop - rows.start, size, shuffle

    def __len__(self) -> int:
        return -(-self.count // self.size)

    def __iter__(self) -> Iterator[Batch]:
        order = torch.randperm(self.count) if self.shuffle else torch.arange(self.count)
        for rows in order.tensor_split(len(self)):
            yield {name: column[rows] for name, column in self.columns.items()}


def describe(column: np.ndarray) -> dict:
    if column.dtype.kind == "f" and column.ndim == 2:  # a linear layer makes one field of it
        return {"type": "embedding", "pretrain_dim": column.shape[1]}
    if column.dtype.kind == "f":
        return {"type": "numeric"}
    table = {"vocab_size": int(column.max()) + 1, "padding_idx": 0}
    if column.ndim == 2:
        return {"type": "sequence", "feature_encoder": "layers.MaskedAveragePooling()", **table}
    return {"type": "categorical", **table}


def train(backbone: type, log: Log, inputs: dict[str, np.ndarray], setting: Setting, seed: int) -> Model:
    """The trainer takes a tenth of the rate on each plateau, stops after two in a row, and keeps its best epoch."""
    torch.manual_seed(seed)
    batches = partial(Batches, inputs | {"label": log.labels}, size=setting.get("batch_size", log.batch_size))
    with TemporaryDirectory() as checkpoints:
        fields = FeatureMap(dataset_id="", data_dir=checkpoints)
        fields.features.update({name: describe(column) for name, column in inputs.items()})
        fields.num_fields, fields.labels = len(inputs), ["label"]
        model = Model(backbone, fields, setting, log.base_logit)
        model.fit(batches(log.train, shuffle=True), epochs=100, validation_data=batches(log.validation))
    return model


def fit(backbone: type, counts: dict[str, np.ndarray], log: Log, setting: Setting, seed: int) -> np.ndarray:
    inputs = log.network_inputs(setting["min_count"]) | counts
    return train(backbone, log, inputs, setting, seed).predict(Batches(inputs, log.held_out, log.batch_size))


def search(log: Log, model: str, with_counts: bool = False) -> None:
    name = f"FuxiCTR {model} with counts" if with_counts else f"FuxiCTR {model}"
    fitting = partial(fit, BACKBONES[model], log.count_inputs() if with_counts else {})
    start = START if log.has_counts else BARS
    benchmark(log, name, "fuxictr", fitting, start, STAGES, seeds=3, live_counts="yes" if with_counts else "no")


def best_model(log: Log) -> str:
    """By validation log loss, without counts."""

    def loss(model: str) -> float:
        search(log, model)
        settings = json.loads(np.load(log.folder / "results" / f"FuxiCTR {model}.npz")["settings"].item())
        return min(trial["validation_log_loss"] for trial in settings["searched"])

    return min(BACKBONES, key=loss)


def use_threads() -> None:
    torch.set_num_threads(THREADS)
    torch.set_flush_denormal(True)  # weight decay makes denormals, which are slow


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--counts", action="store_true", help="give the best model the live count features")
    parser.add_argument("--model", choices=BACKBONES, help="run only this one")
    options = parser.parse_args()
    use_threads()
    log = Log(options.folder)
    if not options.counts:
        for model in [options.model] if options.model else BACKBONES:
            search(log, model)
    elif log.has_counts:
        search(log, options.model or best_model(log), with_counts=True)
