"""What `results.json` holds."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from wpjax.metrics import scores
from wpjax.metrics.measures import MEASURES, Measures
from wpjax.runs import BASE, Run
from wpjax.trees import Tree


def collect(run: Run) -> Tree:
    """Measure the paragon, and score each method on the test scenes."""
    measured_rows = np.flatnonzero([scene.measured for scene in run.scenes])
    measures_fn = functools.cache(
        lambda classifier, *parts: run.measures(run.rows(*parts), classifier)
    )
    accuracies = _accuracies(run, BASE)
    scored = {name: _score(run, name, measures_fn) for name in run.methods()}
    details = {name: about for name, (_, about) in scored.items()}
    return {
        "accuracy": accuracies and accuracies["frames"],
        "accuracies": accuracies,
        "scenes": {
            x: sum(scene.split == x for scene in run.scenes) for x in ("train", "val", "test")
        },
        "paragon": scores.summarize(run.measures(measured_rows))
        | {"test_only": all(run.scenes[row].split == "test" for row in measured_rows)},
        "methods": {name: score for name, (score, _) in scored.items()},
        "method_details": details,
        "best_method": _best_in_validation(details),
    }


def _accuracies(run: Run, classifier: str) -> dict[str, float] | None:
    if not len(rows := run.rows("test")) or (labels := run.labels(rows)) is None:
        return None
    return scores.accuracies(
        [x.argmax(axis=1) for x in run.logits(rows, classifier)], labels.tolist()
    )


def _score(run: Run, name: str, measures_fn: Callable[..., Measures]) -> tuple[Tree, Tree]:
    classifier, stored = run.classifier_of(name), run.read(f"methods/{name}/test")
    predicted, measured = Measures(**stored["measures"]), measures_fn(classifier, "test")
    num_classes = len(run.config["class_names"])
    is_partial = np.any(stored.get("classes_covered", num_classes) < num_classes)
    comparable = [
        x for x in MEASURES[int(is_partial) :] if np.isfinite(getattr(predicted, x)).all()
    ]
    constants = np.median(measures_fn(classifier, "validation", "calibration"), axis=1)
    margins = run.predicted("margin", "test")

    table: dict[str, Any] = scores.score(predicted, measured)
    for measure, guess, truth, constant, margin in zip(
        MEASURES, predicted, measured, constants, margins, strict=True
    ):
        entry = table[measure]
        entry["comparable"] = measure in comparable
        entry["constant_mae"] = scores.defined(scores.mean_absolute_error(constant, truth))
        if classifier == BASE and measure in comparable:
            entry["over_margin"] = scores.defined(scores.mae_ratio(guess, margin, truth))
            entry["over_margin_interval"] = scores.bootstrap(scores.mae_ratio, guess, margin, truth)
        if "lower" in stored:
            lower, upper = stored["lower"][measure], stored["upper"][measure]
            entry["interval_coverage"] = float(np.mean((lower <= truth) & (truth <= upper)))
            entry["interval_width"] = scores.defined(np.mean(upper - lower))
    sets = run.scene_sets(name)
    in_validation = run.predicted(name, "validation"), measures_fn(classifier, "validation")
    return table, {
        "paragon": classifier,
        "accuracies": _accuracies(run, classifier),
        "scene_sets": sets and sets.report(*run.set_inputs(name, "test")),
        "gives_classes": "probabilities" in stored,
        "validation_error": scores.defined(scores.relative_error(*in_validation, comparable))
        if comparable
        else None,
    }


def _best_in_validation(details: Tree) -> str | None:
    """Of the methods that say which classes the base classifier would give, the most accurate."""

    def preference(name: str) -> tuple[bool, bool, float]:
        about = details[name]
        return not about["gives_classes"], about["paragon"] != BASE, about["validation_error"]

    return min(
        (x for x in details if details[x]["validation_error"] is not None),
        key=preference,
        default=None,
    )
