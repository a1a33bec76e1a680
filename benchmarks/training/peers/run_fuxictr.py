"""Time one pass of a FuxiCTR DeepFM: run_fuxictr.py DATA.npz --batch-size B --threads T."""

import os
import tempfile
from functools import partial

import harness
import numpy as np
import torch

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # The data loaders import Ray, though nothing here starts it.

from fuxictr.features import FeatureMap
from fuxictr.pytorch.dataloaders import RankDataLoader
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel


class DeepFM(BaseModel):
    """Assembled from FuxiCTR's layers, because its wheel leaves out the model zoo's DeepFM."""

    def __init__(self, features: FeatureMap, scratch: str) -> None:
        super().__init__(features, verbose=0, model_root=scratch, metrics=[])
        self.vectors = FeatureEmbedding(features, harness.WIDTH)
        self.wide = FactorizationMachine(features)
        self.deep = MLP_Block(features.sum_emb_out_dim(), hidden_units=list(harness.HIDDEN), output_dim=1)
        self.reset_parameters()

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        ids = self.get_inputs(batch)
        vectors = self.vectors(ids)
        return {"y_pred": self.output_activation(self.wide(ids, vectors) + self.deep(vectors.flatten(1)))}

    def eval_step(self) -> None:
        """Neither validate nor save a checkpoint."""

    def load_weights(self, checkpoint: str) -> None:
        """`fit` ends by loading the best checkpoint, and there is none."""


def describe(job: harness.Job, scratch: str) -> FeatureMap:
    features = FeatureMap("benchmark", scratch)
    for name, size in zip(job.fields, job.sizes, strict=True):
        features.features[name] = {"type": "categorical", "source": "", "vocab_size": size}
    features.labels = ["label"]
    features.num_fields = len(job.fields)
    features.default_emb_dim = harness.WIDTH
    features.set_column_index()
    return features


def main(scratch: str) -> None:
    job = harness.read_job()
    features = describe(job, scratch)
    model = DeepFM(features, scratch)
    model.compile("Adagrad", "binary_crossentropy", lr=0.01)
    model.optimizer = harness.optimiser(model, job)

    def prepare(rows: int) -> partial:
        path = os.path.join(scratch, "train.npz")
        columns = dict(zip(job.fields, job.ids[:rows].T, strict=True))
        np.savez(path, label=job.labels[:rows].astype(np.int64), **columns)
        batches, _ = RankDataLoader(features, "train", path, batch_size=job.batch_size, num_workers=0)
        return partial(model.fit, batches)

    setup = (
        "Its layers, in-memory npz loader (shuffled) and fit(), which always clips gradients, "
        "with fused dense Adagrad and no validation or checkpoints."
    )
    harness.report(job, prepare, "fuxictr", setup)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
