"""Adds a sentence model's vectors to a table of ads, for `vectors = ["embedding"]` in a config.

clickprior does not need the model. This script needs: pip install polars onnxruntime tokenizers huggingface_hub
Run: python examples/make_vectors.py ads.parquet title ads_with_vectors.parquet
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"  # all-MiniLM-L6-v2 as ONNX, for English. It is downloaded once
BATCH, MOST_TOKENS = 64, 256


def embed(texts: list[str]) -> np.ndarray:
    """[texts, 384]: the mean of each text's token vectors, scaled to a length of one."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    sums = []
    for start in range(0, len(texts), BATCH):
        encoded = tokenizer.encode_batch(texts[start : start + BATCH])
        ids = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
        sums.append((tokens * mask[:, :, None]).sum(axis=1, dtype=np.float32))
    vectors = np.concatenate(sums)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main(table: Path, column: str, out: Path) -> None:
    """An ad without the text gets no vector."""
    ads = pl.read_csv(table, infer_schema=False) if table.suffix == ".csv" else pl.read_parquet(table)
    texts = ads.select(column).drop_nulls().unique(maintain_order=True)
    vectors = texts.with_columns(embedding=pl.Series(embed(texts[column].to_list())).arr.to_list())
    ads.drop("embedding", strict=False).join(vectors, on=column, how="left", maintain_order="left").write_parquet(out)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
