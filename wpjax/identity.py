"""Telling whether a model or a method is the one that a run was made with."""

import dataclasses
import json
import pkgutil
from typing import Any

import numpy as np

from wpjax.errors import InputError
from wpjax.methods.interface import Method
from wpjax.networks.model import Model
from wpjax.trees import Tree

_PLAIN = bool | int | float | str | None


def probe(model: Model) -> list[list[float]]:
    """The logits of two fixed images, by which a run knows its model."""
    rows, columns, channels = np.indices((*model.preprocessing.size, 3))
    waves = [
        np.sin(rows / period + channels) * np.cos(columns / (period + 2) - channels)
        for period in (3, 11)
    ]
    logits = model.classify((127.5 + 127 * np.stack(waves)).astype(np.uint8))
    if not np.isfinite(logits).all():
        raise InputError(f"The logits of {model.name} are not finite. Check its weights.")
    return logits.astype(float).round(6).tolist()


def same_probe(first: Any, second: Any) -> bool:
    """Whether two probes differ by no more than two devices would."""
    first, second = np.array(first), np.array(second)
    return (
        first.shape == second.shape and np.abs(first - second).max() <= 1e-3 * np.ptp(first) + 1e-5
    )


def describe_method(method: Method) -> Tree:
    """A method's class and settings as JSON. A setting that is no plain value is kept as text."""
    settings = {
        name: value if isinstance(value, _PLAIN) else {"repr": repr(value)}
        for name, value in vars(method).items()
    }
    kind = type(method)
    description = {"class": f"{kind.__module__}:{kind.__qualname__}", "settings": settings}
    return json.loads(json.dumps(description | {"uses": method.uses}))


def restore_method(name: str, description: Tree) -> Method:
    """One of wpjax's own methods, from its description. A run folder never imports other code."""
    settings = description["settings"]
    if description["class"].startswith("wpjax.methods.") and not any(
        isinstance(value, dict) for value in settings.values()
    ):
        kind = pkgutil.resolve_name(description["class"])
        if dataclasses.is_dataclass(kind) and isinstance(kind, type) and issubclass(kind, Method):
            return kind(**settings)
    raise InputError(
        f"The method {name} is your own ({description['class']}), which a run folder does not "
        "hold. Name it with --method module:Class, or pass the instance to `load_predictor`."
    )
