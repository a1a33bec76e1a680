"""FuxiCTR's DeepFM, DCNv2 and FinalMLP.

Its wheel has the layers and the trainer, but these models only in a form for long click sequences, or not
at all. So they are put together here from its layers, and its trainer fits them.
"""

from collections.abc import Iterator
from functools import partial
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


class DeepFM(nn.Module):
    def __init__(self, fields: FeatureMap, width: int, setting: Setting) -> None:
        super().__init__()
        self.fm = FactorizationMachine(fields)
        self.mlp = MLP_Block(width, setting["hidden"], output_dim=1, dropout_rates=setting["dropout"])

    def forward(self, inputs: Batch, embeddings: Tensor) -> Tensor:
        return self.fm(inputs, embeddings) + self.mlp(embeddings.flatten(1))


class DCNv2(nn.Module):
    def __init__(self, fields: FeatureMap, width: int, setting: Setting) -> None:
        super().__init__()
        self.cross = CrossNetV2(width, num_layers=2)
        self.mlp = MLP_Block(width, setting["hidden"], dropout_rates=setting["dropout"])
        self.output = nn.Linear(width + setting["hidden"][-1], 1)

    def forward(self, inputs: Batch, embeddings: Tensor) -> Tensor:
        flat = embeddings.flatten(1)
        return self.output(torch.cat([self.cross(flat), self.mlp(flat)], dim=1))


class FinalMLP(nn.Module):
    def __init__(self, fields: FeatureMap, width: int, setting: Setting) -> None:
        super().__init__()
        hidden = setting["hidden"]
        self.gates = FeatureSelection(fields, width, setting["embedding_dim"], fs_hidden_units=[64])
        self.first = MLP_Block(width, hidden, dropout_rates=setting["dropout"])
        self.second = MLP_Block(width, hidden, dropout_rates=setting["dropout"])
        self.fusion = InteractionAggregation(hidden[-1], hidden[-1])

    def forward(self, inputs: Batch, embeddings: Tensor) -> Tensor:
        first, second = self.gates(inputs, embeddings.flatten(1))
        return self.fusion(self.first(first), self.second(second))


class Model(BaseModel):
    """sigmoid(base logit + backbone(embeddings)). Starting at the base rate helps where clicks are rare."""

    def __init__(self, backbone: type, fields: FeatureMap, setting: Setting, base_logit: float) -> None:
        super().__init__(
            fields,
            monitor="logloss",
            monitor_mode="min",
            metrics=["logloss"],
            embedding_regularizer=setting["embedding_l2"],
            model_root=fields.data_dir,
            verbose=0,
        )
        self.base_logit = base_logit
        self.embedding = FeatureEmbedding(fields, setting["embedding_dim"])
        self.backbone = backbone(fields, fields.num_fields * setting["embedding_dim"], setting)
        self.reset_parameters()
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
    if column.dtype.kind == "f":
        return {"type": "numeric"}
    table = {"vocab_size": int(column.max()) + 1, "padding_idx": 0}
    if column.ndim == 2:
        return {"type": "sequence", "feature_encoder": "layers.MaskedAveragePooling()", **table}
    return {"type": "categorical", **table}


def fit(backbone: type, log: Log, setting: Setting, seed: int) -> np.ndarray:
    torch.manual_seed(seed)
    inputs = log.network_inputs(setting["min_count"])
    batches = partial(Batches, inputs | {"label": log.labels}, size=log.batch_size)
    with TemporaryDirectory() as checkpoints:
        fields = FeatureMap(dataset_id="", data_dir=checkpoints)
        fields.features.update({name: describe(column) for name, column in inputs.items()})
        fields.num_fields, fields.labels = len(inputs), ["label"]
        model = Model(backbone, fields, setting, log.base_logit)
        model.fit(batches(log.train, shuffle=True), epochs=20, validation_data=batches(log.validation))
    return model.predict(batches(log.held_out))


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    torch.set_flush_denormal(True)  # weight decay makes denormals, which are slow
    log = Log.from_command_line()
    for backbone in (DeepFM, DCNv2, FinalMLP):
        name = f"FuxiCTR {backbone.__name__}"
        benchmark(log, name, "fuxictr", partial(fit, backbone), NETWORK_START, NETWORK_STAGES, seeds=3)
