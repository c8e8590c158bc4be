"""The five outcomes of a prediction set, and the mark that weighs them."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wpjax.conformal.coverage import set_sizes
from wpjax.conformal.raps import Labels, Raps
from wpjax.conformal.scoring import Logits

# The top class is correct or wrong, and the set is sure (one class) or unsure. A wrong, unsure set
# may still hold the label, which then exists in it.
OUTCOMES = ("num_cs", "num_ws", "num_wu", "num_we", "num_cu")
CS, WS, WU, WE, CU = range(5)


class Weights(NamedTuple):
    """What each outcome but "correct and sure" takes off the mark."""

    wrong_sure: float = 12
    wrong_unsure: float = 9
    wrong_exists: float = 8
    correct_unsure: float = 6

    @property
    def values(self) -> Float[np.ndarray, "5"]:
        """What each outcome adds to the mark."""
        return np.array([1, *np.negative(self)])


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some rows of one snapshot's outputs."""

    logits: Logits
    labels: Labels
    correct: np.ndarray

    def outcomes(self, raps: Raps) -> Int[np.ndarray, "rows"]:
        """Each row's place in `OUTCOMES`."""
        sets = raps.masks(self.logits)
        covered = sets.ravel()[np.arange(0, sets.size, sets.shape[1]) + self.labels]
        return _OUTCOME[4 * self.correct + 2 * (set_sizes(sets) == 1) + covered]

    def counts(self, raps: Raps) -> Int[np.ndarray, "5"]:
        return count(self.outcomes(raps))


# By correct, sure and covered. Sets are never empty, so a correct top class is always covered.
_OUTCOME = np.array([WU, WE, WS, WS, CU, CU, CS, CS], np.int8)


def count(outcomes: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "5"]:
    return np.bincount(outcomes, minlength=len(OUTCOMES))
