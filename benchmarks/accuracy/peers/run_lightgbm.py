"""LightGBM on the fields and on the live count features in `counts.parquet`."""

import lightgbm
import numpy as np
from common import THREADS, Log, Setting, benchmark

# Values seen fewer than `min_count` times share a code: splits on rare ids overfit, and counts cover them.
START = {
    "min_count": 1000,
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 10,
    "feature_fraction": 0.6,
    "cat_smooth": 50,
    "extra_trees": False,
}
STAGES = [
    [{"min_count": 50}, {"min_count": 5000}],
    [{"num_leaves": 7}, {"num_leaves": 127}],
    [{"extra_trees": True}, {"min_data_in_leaf": 500, "lambda_l2": 100, "cat_smooth": 200}],
    [{"learning_rate": 0.02, "feature_fraction": 0.4}],
]


def fit(log: Log, setting: Setting, seed: int) -> np.ndarray:
    parameters = {"objective": "binary", "seed": seed, "num_threads": THREADS, "verbose": -1, **setting}
    min_count = parameters.pop("min_count")
    columns = [
        *(log.codes(name, min_count) for name in log.categories),
        *log.tree_numbers().get_columns(),
        *log.counts(),
    ]
    table = np.stack([np.asarray(column, np.float32) for column in columns], axis=1)
    categories = list(range(len(log.categories)))

    train = lightgbm.Dataset(table[log.train], log.labels[log.train], categorical_feature=categories)
    model = lightgbm.train(
        parameters,
        train,
        num_boost_round=3000,
        valid_sets=[train.create_valid(table[log.validation], log.labels[log.validation])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return model.predict(table[log.held_out], num_threads=THREADS)


if __name__ == "__main__":
    log = Log.from_command_line()
    benchmark(log, "LightGBM", "lightgbm", fit, START, STAGES, live_counts="yes" if log.has_counts else "no")
