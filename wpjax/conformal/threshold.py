"""The order statistic behind every split-conformal guarantee."""

import math
import warnings
from fractions import Fraction

import numpy as np
from jaxtyping import Float

from wpjax.errors import InputError

ALPHA = 0.1


def _exact(alpha: float) -> Fraction:
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, got {alpha}. For 90% coverage give 0.1.")
    return Fraction(str(alpha))  # As it was written: in floats, 100 · (1 − 0.45) exceeds 55.


def conformal_rank(count: int, alpha: float) -> int:
    """⌈(n + 1)(1 − α)⌉, which exceeds n when there are too few scores."""
    return math.ceil((count + 1) * (1 - _exact(alpha)))


def scores_needed(alpha: float) -> int:
    return math.ceil(1 / _exact(alpha)) - 1


def conformal_threshold(scores: Float[np.ndarray, "rows"], alpha: float) -> float:
    """What a new exchangeable score stays within, with a probability of at least 1 − α."""
    rank = conformal_rank(len(scores), alpha)
    if rank > len(scores):
        warnings.warn(
            f"alpha={alpha} needs at least {scores_needed(alpha)} calibration rows, got "
            f"{len(scores)}, so every set is full. Add rows or raise alpha.",
            stacklevel=3,
        )
        return math.inf
    return float(np.partition(scores, rank - 1)[rank - 1])
