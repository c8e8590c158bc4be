"""The two estimates averaged, with conformal intervals, from evidence alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wpjax.conformal.threshold import ALPHA, conformal_threshold, scores_needed
from wpjax.methods.fused.borrowing import Lenders
from wpjax.methods.fused.evidence import Evidence
from wpjax.methods.fused.regression import MedianRegression
from wpjax.metrics.measures import Measures
from wpjax.metrics.posterior import Intervals, Posterior

_FOLDS = 5
_ERROR_FLOOR = 0.02
# With this many scenes the regression has half of its full weight, which is a half.
_HALF_TRUST_SCENES = 16


class Combination(NamedTuple):
    """What `fused` fits for one number of frames seen.

    Attributes:
        spread_ratio: The real `logit_spread` over that of scenes simulated on the top classes.
        radii: The intervals' half-widths, in units of `_error_scales`. NaN if unknown.
    """

    lenders: Lenders
    regression: MedianRegression
    spread_ratio: Float[np.ndarray, ""]
    radii: Float[np.ndarray, "4"]

    @staticmethod
    def fit(
        evidence: Evidence, frames: np.ndarray, measured: Measures
    ) -> tuple["Combination", Posterior]:
        """The combination, and its cross-validated predictions for the same scenes."""
        lenders, features = Lenders.of(evidence, frames), evidence.features()
        simulated, probabilities = lenders.simulate(evidence, leave_out_own=True)
        ratio = np.median(measured.logit_spread) / (np.median(simulated.logit_spread) + 1e-12)
        fitted = Combination(
            lenders, MedianRegression.fit(features, measured), ratio, np.full(4, np.nan)
        )
        folds, regressed = np.arange(len(features)) % _FOLDS, np.zeros((4, len(features)))
        for held in (folds == fold for fold in np.unique(folds)):
            rest = held if held.all() else ~held
            regressed[:, held] = MedianRegression.fit(
                features[rest], Measures(*np.array(measured)[:, rest])
            )(features[held])
        return fitted, Posterior(
            probabilities=probabilities, measures=fitted._average(simulated, Measures(*regressed))
        )

    def calibrated(self, predicted: Measures, measured: Measures) -> "Combination":
        """With intervals from the errors on other scenes, if there are enough of them."""
        errors = np.abs(np.subtract(predicted, measured)) / self._error_scales(predicted)
        if errors.shape[1] < scores_needed(ALPHA):
            return self
        return self._replace(radii=np.array([conformal_threshold(row, ALPHA) for row in errors]))

    def _error_scales(self, predicted: Measures) -> Float[np.ndarray, "4 scenes"]:
        """Errors grow as the root of the prediction, as those of a count do."""
        return np.sqrt(
            np.array(predicted) + _ERROR_FLOOR * self.regression.ceilings[:, None] + 1e-12
        )

    def predict(self, evidence: Evidence) -> Posterior:
        simulated, probabilities = self.lenders.simulate(evidence)
        measures = self._average(simulated, self.regression(evidence.features()))
        radii = self.radii[:, None] * self._error_scales(measures)
        classes = probabilities.shape[1]
        limits = np.array([np.inf, np.pi / 2, 1 - 1 / classes, np.log(classes)])[:, None]
        bounds = np.maximum(measures - radii, 0), np.minimum(measures + radii, limits)
        intervals = None if np.isnan(radii).any() else Intervals(*(Measures(*x) for x in bounds))
        return Posterior(probabilities=probabilities, measures=measures, intervals=intervals)

    def _average(self, simulated: Measures, regressed: Measures) -> Measures:
        """A geometric mean, so that a scene that never flickers in simulation gets exactly zero."""
        count = len(self.lenders.centres)
        trust = count / (count + _HALF_TRUST_SCENES) / 2
        simulated = simulated._replace(logit_spread=self.spread_ratio * simulated.logit_spread)
        return Measures(*(np.array(simulated) ** (1 - trust) * np.array(regressed) ** trust))
