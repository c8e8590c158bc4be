"""Predicting, for new images, what other views of their scenes would get."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wpjax import identity
from wpjax.errors import InputError
from wpjax.methods import find_method
from wpjax.methods.interface import SCENES_PER_BATCH, Method
from wpjax.metrics.measures import MEASURES, Measures, check_finite
from wpjax.metrics.posterior import posterior_measures, posterior_probabilities
from wpjax.metrics.scores import defined
from wpjax.networks.checkpoint import load_model
from wpjax.networks.model import Model
from wpjax.runs import Run
from wpjax.scenes.images import as_image
from wpjax.scenes.store import Views
from wpjax.scenes.video import DEFAULT_FRAMES
from wpjax.trees import Tree

ImageLike = str | Path | Image.Image | np.ndarray
UNFITTED_METHOD = "nuisance"
_LEAST_PROBABILITY = 0.005


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A classifier and a method, ready for new images.

    Attributes:
        num_frames: The measures are those of a scene with this many frames.
        fitted: Whether the method has seen scenes like the user's.
    """

    model: Model
    name: str
    method: Method
    state: Tree = dataclasses.field(repr=False)
    seed: int = 0
    num_frames: int = DEFAULT_FRAMES
    fitted: bool = True

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> list[Tree]:
        """A prediction for each image: a path, a Pillow image, or a uint8 RGB array.

        Each holds the `class` that this image gets, the classes that `other_views` would get with
        their probabilities, and the four `measures`.
        """
        is_one = isinstance(images, str | Path | Image.Image) or getattr(images, "ndim", 0) == 3
        items: list[Any] = [images] if is_one else list(images)  # pyright: ignore
        predictions = []
        for start in range(0, len(items), SCENES_PER_BATCH):
            batch = [as_image(item) for item in items[start : start + SCENES_PER_BATCH]]
            predictions += self._predict(Views.of(batch, self.model.preprocessing))
        return predictions

    def _predict(self, views: Views) -> list[Tree]:
        names = self.model.class_names
        classify_fn = self.method.own_classifier(self.state, self.model) or self.model.classify
        logits = classify_fn(views.pixels)
        check_finite(logits, f"The logits of {self.model.name}")
        posterior = self.method.predict(self.state, self.model, views, self.seed)
        measures = posterior_measures(posterior, np.full(len(views), self.num_frames))
        probabilities = posterior_probabilities(posterior, len(names))
        predictions = []
        for row, index in enumerate(logits.argmax(axis=1).tolist()):
            prediction = {
                "class": names[index],
                "index": index,
                "method": self.name,
                "fitted": self.fitted,
                "other_views": None
                if probabilities is None
                else _likely(probabilities[row], names),
                "measures": _at(measures, row),
            }
            if posterior.intervals:
                lower, upper = (_at(side, row) for side in posterior.intervals)
                prediction["intervals"] = {x: [lower[x], upper[x]] for x in MEASURES}
            predictions.append(prediction)
        return predictions


def _at(measures: Measures, row: int) -> dict[str, float | None]:
    return {name: defined(values[row]) for name, values in measures._asdict().items()}


def _likely(probabilities: np.ndarray, names: tuple[str, ...]) -> list[Tree]:
    order = np.argsort(-probabilities, kind="stable").tolist()
    return [
        {"class": names[index], "index": index, "probability": float(probabilities[index])}
        for index in order
        if probabilities[index] >= _LEAST_PROBABILITY or index == order[0]
    ]


def unfitted_predictor(model: Model, method: str | None = None) -> Predictor:
    """A predictor that has seen no scenes."""
    name, found = find_method(method or UNFITTED_METHOD)
    if not found.works_unfitted:
        raise InputError(f"The method {name} must be fitted. Give --run, from `wpjax evaluate`.")
    return Predictor(model, name, found, {}, fitted=False)


def load_predictor(
    run: str | Path, *, model: str | Path | Model | None = None, method: str | Method | None = None
) -> Predictor:
    """The predictor that a run fitted, from its folder alone.

    Args:
        model: If given, it must be the run's classifier.
        method: The name of one of the run's methods, by default the best in validation. Give a
            method of your own as `module:Class` or as an instance.
    """
    folder = Run.open(run)
    classifier = load_model(folder.model_path)
    if model is not None:
        given = model if isinstance(model, Model) else load_model(model)
        given = given.replace(known_preprocessing=classifier.preprocessing)
        if not identity.same_probe(identity.probe(given), identity.probe(classifier)):
            raise InputError(
                f"{given.name} is not the classifier of {folder.path}. Leave out the model."
            )
    if method is None and (method := folder.results["best_method"]) is None:
        return unfitted_predictor(classifier)
    name, instance = _stored_method(folder, method)
    frames = int(np.median([scene.frames for scene in folder.scenes if scene.part]))
    return Predictor(
        classifier, name, instance, folder.state(name), folder.config["settings"]["seed"], frames
    )


def _stored_method(run: Run, method: str | Method) -> tuple[str, Method]:
    described = {name: run.config["methods"][name] for name in run.methods()}
    if isinstance(method, str) and method in described:
        return method, identity.restore_method(method, described[method])
    instance = find_method(method)[1] if isinstance(method, str) else method
    for name, description in described.items():
        if description == identity.describe_method(instance):
            return name, instance
    raise InputError(
        f"{run.path} has not fitted {method}. Use one of {', '.join(described)}, or add it with "
        "`wpjax evaluate --methods`."
    )
