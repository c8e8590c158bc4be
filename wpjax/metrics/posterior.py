"""What a method returns, and the one place that turns it into measures and class probabilities."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from wpjax.errors import InputError
from wpjax.metrics.gaussian import Gaussian, argmax_probabilities, simulated_measures
from wpjax.metrics.measures import Measures, class_frequencies, histogram_measures, ragged_measures


class Intervals(NamedTuple):
    """Bounds that hold each measure of nine scenes in ten."""

    lower: Measures
    upper: Measures


@dataclasses.dataclass(frozen=True)
class Posterior:
    """A Wellington Posterior for each view. It needs at least one of the first four fields.

    Attributes:
        logit_samples: Logits that other views of the scene might get.
        gaussian: A normal distribution of those logits.
        probabilities: How often other views would get each class.
        measures: Direct estimates, which take precedence over what the other fields imply.
        images: The imagined views behind `logit_samples`, for the report.
    """

    logit_samples: Float[np.ndarray, "views samples classes"] | None = None
    gaussian: Gaussian | None = None
    probabilities: Float[np.ndarray, "views classes"] | None = None
    measures: Measures | None = None
    intervals: Intervals | None = None
    images: UInt8[np.ndarray, "views samples height width 3"] | None = None


def posterior_measures(posterior: Posterior, frame_counts: Int[np.ndarray, "views"]) -> Measures:
    """The four measures that a posterior predicts, NaN where it says nothing."""
    if posterior.measures is not None:
        return Measures(*(np.full(len(frame_counts), x, np.float64) for x in posterior.measures))
    if posterior.logit_samples is not None:
        return ragged_measures(posterior.logit_samples)
    if (gaussian := posterior.gaussian) is not None:
        return simulated_measures(gaussian.mean, gaussian.covariance, frame_counts)
    if posterior.probabilities is not None:
        unknown = np.full(len(frame_counts), np.nan)
        return Measures(unknown, unknown, *histogram_measures(np.asarray(posterior.probabilities)))
    raise InputError("A posterior needs logit samples, a Gaussian, probabilities or measures.")


def posterior_probabilities(
    posterior: Posterior, num_classes: int
) -> Float[np.ndarray, "views classes"] | None:
    """How often other views would get each class, if the posterior says."""
    if posterior.probabilities is not None:
        return np.asarray(posterior.probabilities)
    if posterior.logit_samples is not None:
        return class_frequencies(np.asarray(posterior.logit_samples))
    if (gaussian := posterior.gaussian) is not None:
        covered = argmax_probabilities(gaussian.mean, gaussian.covariance)
        probabilities = np.zeros((len(covered), num_classes))
        np.put_along_axis(probabilities, gaussian.classes, covered, axis=1)
        return probabilities
    return None
