"""Measuring and scoring logits that any framework saved."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wpjax.arrays import read_logits
from wpjax.errors import InputError
from wpjax.metrics import scores
from wpjax.metrics.measures import MEASURES, Measures, ragged_measures
from wpjax.trees import Tree


def score_files(paragon: str | Path, posteriors: Sequence[str | Path] = ()) -> Tree:
    """Measure a paragon, and score each posterior against it.

    Each file holds logits of shape (scenes, frames, classes). A posterior's frames are its samples,
    and their number is free.
    """
    shape, measured = _measure(Path(paragon))
    methods, stems = {}, [Path(path).stem for path in posteriors]
    for path, stem in zip(map(Path, posteriors), stems, strict=True):
        own_shape, predicted = _measure(path)
        if own_shape[::2] != shape[::2]:
            raise InputError(
                f"{path} has {own_shape[0]} scenes and {own_shape[2]} classes, but {paragon} has "
                f"{shape[0]} and {shape[2]}. Save the same scenes and classes in both."
            )
        methods[stem if stems.count(stem) == 1 else str(path)] = scores.score(predicted, measured)
    each_scene = {name: np.asarray(x).tolist() for name, x in zip(MEASURES, measured, strict=True)}
    return {"paragon": scores.summarize(measured), "methods": methods, "measures": each_scene}


def _measure(path: Path) -> tuple[tuple[int, ...], Measures]:
    logits = read_logits(path)
    if logits.ndim != 3 or not len(logits) or min(logits.shape[1:]) < 2:
        raise InputError(
            f"{path} has the shape {logits.shape}. Save logits as (scenes, frames, classes), with "
            "at least two frames and two classes."
        )
    return logits.shape, ragged_measures(logits)
