"""From the score for the log's average slot to the score for a given one."""

from collections.abc import Sequence

import numpy as np

from clickprior.arrays import Array, Floats

AVERAGE_SLOT = -1


class SlotTerms:
    """What each slot adds to a score's logit. Slots after the last read as the last."""

    def __init__(self, terms: Sequence[float]) -> None:
        self._last_slot = len(terms) - 1
        self._odds_ratios = np.exp([*terms, 0.0])  # the added one is at index `AVERAGE_SLOT`

    def place(self, probabilities: Floats, positions: Array) -> Floats:
        """Each probability at its position. With no terms, every position is the average slot.

        >>> SlotTerms([np.log(3)]).place(np.float32([0.5, 0.5]), np.array([4, AVERAGE_SLOT])).tolist()
        [0.75, 0.5]
        """
        ratios = self._odds_ratios[np.minimum(positions, self._last_slot)]
        placed: Array = probabilities * ratios / (1 + probabilities * (ratios - 1))
        return placed.astype(np.float32)
