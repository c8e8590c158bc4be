"""The baseline that reads only the gap between the anchor's two largest logits."""

import dataclasses

import numpy as np
from jaxtyping import Float

from wpjax.methods.interface import Context, Fit, Method
from wpjax.metrics.isotonic import apply_isotonic, fit_isotonic
from wpjax.metrics.measures import MEASURES, Measures
from wpjax.metrics.posterior import Posterior
from wpjax.networks.model import Model
from wpjax.scenes.store import Views
from wpjax.trees import Tree


def top_two_gap(logits: Float[np.ndarray, "*shape classes"]) -> Float[np.ndarray, "*shape"]:
    top = np.partition(logits, -2, axis=-1)
    return top[..., -1] - top[..., -2]


@dataclasses.dataclass(frozen=True)
class Margin(Method):
    """An isotonic map from the gap to each measure, fitted on the validation scenes.

    Attributes:
        median: Fit each measure's median at a gap, which the MAE rewards, and not its mean.
    """

    median: bool = False

    def fit(self, context: Context) -> Fit:
        paragon = context.paragon(context.validation + context.calibration)
        gaps, measured = top_two_gap(paragon.anchor_logits), paragon.measures._asdict()
        return Fit({name: fit_isotonic(gaps, y, self.median) for name, y in measured.items()})

    def predict(self, state: Tree, classifier: Model, views: Views, seed: int) -> Posterior:
        gaps = top_two_gap(classifier.classify(views.pixels))
        return Posterior(measures=Measures(*(apply_isotonic(state[x], gaps) for x in MEASURES)))
