"""Time one pass of DeepCTR-Torch's DeepFM: run_deepctr.py DATA.npz --batch-size B --threads T."""

from functools import partial
from unittest import mock

import harness
import numpy as np

# The import starts a thread that asks the package index for the latest version: keep it from starting.
with mock.patch("threading.Thread.start"):
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import DeepFM


def main() -> None:
    job = harness.read_job(allow_sparse=True)
    columns = [SparseFeat(name, size, harness.WIDTH) for name, size in zip(job.fields, job.sizes, strict=True)]
    model = DeepFM(columns, columns, dnn_hidden_units=harness.HIDDEN, l2_reg_linear=0, l2_reg_embedding=0)
    model.compile(harness.optimiser(model, job), "binary_crossentropy")

    def prepare(rows: int) -> partial:
        inputs = dict(zip(job.fields, job.ids[:rows].T, strict=True))
        labels = job.labels[:rows].astype(np.float32)
        return partial(model.fit, inputs, labels, batch_size=job.batch_size, verbose=0)

    method = "Adagrad on embeddings patched to be sparse" if job.sparse else "fused dense Adagrad"
    setup = f"Its DeepFM and fit() on shuffled arrays in memory, with {method} and no metrics or validation."
    harness.report(job, prepare, "deepctr-torch", setup)


if __name__ == "__main__":
    main()
