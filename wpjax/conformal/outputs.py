"""A classifier's outputs and labels, from any framework, checked."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from wpjax.errors import InputError


def to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def are_probabilities(outputs: np.ndarray) -> bool:
    """Whether every row is non-negative and sums to one, within the rounding of saved values."""
    rows = outputs.reshape(-1, outputs.shape[-1])
    return all(
        x.min() >= 0 and np.abs(x.sum(axis=1, dtype=float) - 1).max() < 0.01
        for x in (rows[:4], rows)
    )


def as_logits(outputs: Any, subject: str = "The outputs") -> Float[np.ndarray, "rows classes"]:
    """Logits as they are, or the logarithm of probabilities, in float32 or float64."""
    outputs = to_numpy(outputs)
    if outputs.ndim != 2 or not len(outputs) or outputs.shape[1] < 2:
        raise InputError(f"{subject} must have the shape (rows, classes), got {outputs.shape}.")
    outputs = outputs.astype(np.float32 if outputs.dtype.itemsize <= 4 else np.float64, copy=False)
    if not outputs.max() < np.inf or (
        outputs.min() == -np.inf and np.isneginf(outputs).all(axis=1).any()
    ):
        row = np.flatnonzero(~np.isfinite(outputs.max(axis=1)))[0]
        raise InputError(
            f"{subject} are not finite in row {row}, counting from 0. Remove or mend it."
        )
    with np.errstate(divide="ignore"):
        return np.log(outputs) if are_probabilities(outputs) else outputs


def as_labels(
    labels: Any, shape: tuple[int, ...], subject: str = "The labels"
) -> Int[np.ndarray, "rows"]:
    """Labels for outputs of this shape."""
    labels, (rows, classes) = to_numpy(labels), shape[-2:]
    if labels.shape not in ((rows,), (rows, 1)) or labels.dtype.kind not in "fiu":
        raise InputError(
            f"{subject} have the shape {labels.shape}, but the outputs have {rows} rows. "
            "Give one class number for each row."
        )
    labels = labels.ravel()
    if len(
        bad := np.flatnonzero(~((labels >= 0) & (labels < classes) & (labels == np.floor(labels))))
    ):
        raise InputError(
            f"{subject} hold {labels[bad[0]]} in row {bad[0]}, counting from 0. "
            f"They must be whole numbers from 0 to {classes - 1}."
        )
    return labels.astype(np.intp)
