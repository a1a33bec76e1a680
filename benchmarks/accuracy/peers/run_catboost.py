"""CatBoost, with its own target statistics for ids and categories."""

import numpy as np
import polars as pl
from catboost import CatBoostClassifier, Pool
from common import THREADS, Log, Setting, benchmark


def fit(log: Log, setting: Setting, seed: int) -> np.ndarray:
    whole_lists = [pl.col(name).list.join("|") for name in log.lists]
    categories = log.rows.select(*log.categories, *whole_lists).fill_null("")
    table = categories.with_columns(log.tree_numbers().get_columns()).to_pandas()

    def pool(rows: slice) -> Pool:
        return Pool(table[rows], log.labels[rows], cat_features=categories.columns, thread_count=THREADS)

    model = CatBoostClassifier(
        **setting,
        iterations=2000,
        early_stopping_rounds=40,
        boost_from_average=True,
        random_seed=seed,
        thread_count=THREADS,
        allow_writing_files=False,
        verbose=False,
    )
    model.fit(pool(log.train), eval_set=pool(log.validation))
    return model.predict_proba(table[log.held_out], thread_count=THREADS)[:, 1]


if __name__ == "__main__":
    log = Log.from_command_line()
    rate = round(0.1 * max(1, log.train.stop / 200_000) ** 0.5, 2)  # grows with the rows, as its default does
    start = {"learning_rate": rate, "depth": 6, "l2_leaf_reg": 10, "max_ctr_complexity": 1, "has_time": False}
    stages = [
        [{"has_time": True}],  # target statistics from earlier rows only, not from a random order
        [{"max_ctr_complexity": 3}],  # crosses of categories
        [{"learning_rate": rate / 2, "depth": 4, "l2_leaf_reg": 30}],
    ]
    click_rate = log.labels[log.train].mean()
    if click_rate < 0.2:
        # By default target statistics are cut into 16 equal bins of [0, 1], so low rates all share one.
        fine = [f"Borders:CtrBorderCount=254:Prior={click_rate:.4f}", "Counter"]
        statistics = {"simple_ctr": fine, "combinations_ctr": fine}
        stages.insert(0, [statistics, statistics | {"one_hot_max_size": 64}])
    benchmark(log, "CatBoost", "catboost", fit, start, stages)
