"""Two ways to train, since no one schedule suits every log.

Where ids are rare, embeddings memorise their rows in a second pass, while the dense weights are still learning. So
each pass of the *quiet* recipe starts with fresh tables and keeps the dense weights (Liu et al., 2023).

Where they are common, a cross of two takes many passes to find. The *thorough* recipe keeps its tables, and holds
them back with a normal prior, dropout, and steps that shrink to nothing.
"""

import math
from typing import NamedTuple

PRECISION = 10.0
"""Of the thorough recipe's prior, at the first attempt."""


class Recipe(NamedTuple):
    name: str
    epochs: int
    batch_size: int
    table_rate: float = 0.15
    dense_rate: float = 1.0  # times the config's
    decay_passes: float = 2.0  # a dense weight that the data does not hold up fades over so many
    anneals: bool = False  # it keeps its tables and runs to its end, with ever smaller steps in its second half
    precision: float = 0.0  # of the prior on every embedding
    dropout: float = 0.0

    def pace(self, epochs_done: float) -> float:
        """The share of the full step."""
        return min(1.0, 2 * (1 - epochs_done / self.epochs)) if self.anneals else 1.0

    def pull(self, epochs_done: float) -> float:
        """The prior's precision. It sets in slowly, or embeddings would fade before the layers have a use for them."""
        return self.precision * min(1.0, 3 * epochs_done / self.epochs) ** 2


def quiet_recipe(rows: int, most_epochs: int | None = None) -> Recipe:
    """Four passes for a small log, three for a million rows, and one from about four million."""
    return Recipe("quiet", most_epochs or min(max(round(math.sqrt(6e6 / rows)), 1), 4), _batch_size(rows))


def thorough_recipe(rows: int, most_epochs: int | None = None, precision: float = PRECISION) -> Recipe:
    """Twelve passes for a small log, six for a million rows, and two from about six million."""
    return Recipe(
        name=f"thorough-{precision:g}",
        epochs=most_epochs or min(max(round(math.sqrt(36e6 / rows)), 2), 12),
        batch_size=2 * _batch_size(rows),
        table_rate=0.6,
        dense_rate=5 / 3,
        decay_passes=30.0,
        anneals=True,
        precision=precision,
        dropout=0.1,
    )


def _batch_size(rows: int) -> int:
    """About the square root of the rows: a small log gets enough steps, and a large one is quick."""
    return int(min(max(2 ** round(math.log2(1.25 * math.sqrt(rows))), 32), 4096))
