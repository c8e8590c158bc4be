"""Each measure's median as a bounded function of a weighted sum of features."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float
from scipy import special

from wpjax.metrics.measures import Measures

Features = Float[np.ndarray, "scenes features"]
_RIDGE = 4.0
_SMOOTHING = 0.1  # Of the absolute error near zero, in units of a constant's error.


class MedianRegression(NamedTuple):
    """measure = ceiling · sigmoid(weights · standardised features), fitted by absolute error."""

    means: Float[np.ndarray, "features"]
    deviations: Float[np.ndarray, "features"]
    ceilings: Float[np.ndarray, "4"]
    weights: Float[np.ndarray, "4 features+1"]

    @staticmethod
    def fit(features: Features, measured: Measures) -> "MedianRegression":
        deviations = features.std(axis=0)
        # An infinite deviation silences a feature that never varied.
        deviations = np.where(deviations > 1e-9, deviations, np.inf)
        unfitted = MedianRegression(
            features.mean(axis=0), deviations, 1.1 * np.max(measured, axis=1), np.zeros(0)
        )
        design = unfitted._design(features)
        weights = [
            _fit_weights(design, y / (top or 1))
            for y, top in zip(measured, unfitted.ceilings, strict=True)
        ]
        return unfitted._replace(weights=np.array(weights))

    def __call__(self, features: Features) -> Measures:
        return Measures(
            *(self.ceilings[:, None] * special.expit(self.weights @ self._design(features).T))
        )

    def _design(self, features: Features) -> np.ndarray:
        return np.c_[
            np.ones(len(features)), np.clip((features - self.means) / self.deviations, -4, 4)
        ]


def _fit_weights(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    unit = np.abs(targets - np.median(targets)).mean() or 1.0
    ridge = _RIDGE * (np.arange(design.shape[1]) > 0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        predicted = special.expit(design @ weights)
        errors = (predicted - targets) / unit
        sizes = np.hypot(errors, _SMOOTHING)
        slopes = errors / sizes * predicted * (1 - predicted) / unit
        return sizes.sum() + ridge @ weights**2, design.T @ slopes + 2 * ridge * weights

    return scipy.optimize.minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
