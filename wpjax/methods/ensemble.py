"""Deep ensembles (§3.2): networks that differ in the scenes they saw, and in their order."""

import dataclasses

from wpjax.methods.interface import Context, Fit, Method
from wpjax.metrics.posterior import Posterior
from wpjax.networks.finetuning import ensemble_logits, train_ensemble
from wpjax.networks.model import Model
from wpjax.scenes.views import Views
from wpjax.trees import Tree


@dataclasses.dataclass(frozen=True)
class Ensemble(Method[Model]):
    """Each member's logits on the anchor. Members are trained as the base classifier was."""

    needs = ("labels", "derivatives")

    def fit(self, context: Context[Model]) -> Fit:
        members = train_ensemble(
            context.start,
            context.examples(context.train),
            context.examples(context.validation),
            context.preset.classifier,
            context.seed,
            context.members,
        )
        return Fit(members)

    def predict(self, state: Tree, classifier: Model, views: Views, seed: int) -> Posterior:
        return Posterior(ensemble_logits(classifier, state, views.pixels))
