"""What a column's values say about the label: too much, or more than their order does."""

import numpy as np
import polars as pl

from clickprior.arrays import Array


def rates_jump(numbers: Array, clicked: Array) -> bool:
    """Whether each number's own click rate says far more than its neighbourhood's."""
    tested, rate = clicked[1::2], clicked.mean()
    by_range, by_value = (
        (_other_rows_rates(groups, clicked, 1 / max(rate, 1e-6)) - tested) ** 2
        for groups in (_ranges(numbers), np.unique(numbers, return_inverse=True)[1])
    )
    more = by_range - by_value
    return bool(more.mean() > max(3 * more.std() / np.sqrt(len(more)), (tested.var() - by_range.mean()) / 2))


def _ranges(numbers: Array) -> Array:
    edges = np.unique(np.nanquantile(numbers.clip(-1e300, 1e300), np.linspace(0, 1, 41)))
    return np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))


def _other_rows_rates(groups: Array, clicked: Array, smoothing: float) -> Array:
    """For each odd row, its group's click rate among the even rows."""
    clicks, shown = (np.bincount(groups[::2], weights, groups.max() + 1) for weights in (clicked[::2], None))
    rates: Array = (clicks + smoothing * clicked.mean()) / (shown + smoothing)
    return rates[groups[1::2]]


def leak(values: pl.Series, numbers: Array | None, clicked: Array) -> str:
    """Honest attributes shift the odds. Only an outcome makes a click certain, or predicts it alone."""
    if numbers is not None and values.n_unique() > 40:
        groups = _ranges(numbers)
    else:
        groups = values.cast(pl.String).fill_null("").rank("dense").to_numpy().astype(np.int64)
    shown, clicks, rate = np.bincount(groups), np.bincount(groups, clicked), clicked.mean()
    certain = (shown >= 30) & (clicks >= 0.98 * shown) & (shown * np.log(max(rate, 1e-9)) < -20)
    if clicks[certain].sum() > 0.02 * clicks.sum():
        share = clicks[certain].sum() / clicks.sum()
        return f"some of its values nearly always come with a click, and hold {share:.0%} of all clicks"
    ranks, tested = pl.Series(_other_rows_rates(groups, clicked, 1)).rank().to_numpy(), clicked[1::2]
    if min(tested.sum(), (~tested).sum()) >= 10:
        auc = (ranks[tested].mean() - (tested.sum() + 1) / 2) / (~tested).sum()
        if auc > 0.95:
            return f"alone, it reaches an AUC of {auc:.2f}"
    return ""
