"""Monotone maps from one statistic to a measure."""

import numpy as np
import scipy.optimize
from jaxtyping import Float

from wpjax.metrics.scores import Values, spearman

Curve = Float[np.ndarray, "2 knots"]


def fit_isotonic(x: Values, y: Values, median: bool = False) -> Curve:
    """The monotone curve with the least squared error, or with `median` the least absolute error.

    It rises or falls as the rank correlation does.
    """
    sign = 1.0 if spearman(x, y) > 0 else -1.0
    knots, group, counts = np.unique(x, return_inverse=True, return_counts=True)
    if median:
        by_knot = np.split(sign * y[np.argsort(group, kind="stable")], np.cumsum(counts)[:-1])
        levels = _rising_medians(by_knot)
    else:
        means = np.bincount(group, sign * y) / counts
        levels = scipy.optimize.isotonic_regression(means, weights=counts).x
    return np.stack([knots, sign * levels])


def apply_isotonic(curve: Curve, x: Values) -> Values:
    return np.interp(x, *curve)


def _rising_medians(groups: list[np.ndarray]) -> np.ndarray:
    """Pool adjacent groups for as long as their medians fall."""
    pools: list[tuple[float, int, np.ndarray]] = []  # The median, the groups pooled, the values.
    for values in groups:
        size = 1
        while pools and pools[-1][0] > np.median(values):
            _, earlier_size, earlier = pools.pop()
            size, values = size + earlier_size, np.concatenate([earlier, values])
        pools.append((float(np.median(values)), size, values))
    return np.repeat([pool[0] for pool in pools], [pool[1] for pool in pools])
