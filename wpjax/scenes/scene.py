"""A scene: several images of one thing, read only when they are asked for."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from wpjax.imaging.camera import Camera

Split = Literal["train", "val", "test"]
MAX_FRAMES = 10_000


class Frame(NamedTuple):
    """An upright RGB image, with its depth along the optical axis and its camera if known."""

    image: Image.Image
    depth: Float[np.ndarray, "height width"] | None = None
    camera: Camera | None = None


@dataclasses.dataclass(frozen=True)
class Scene:
    """Images of one thing, in order. The middle one is the anchor.

    Attributes:
        name: Unique in its data set.
        read: Yields the frames.
        label: The name of the true class, if known.
        split: `None` leaves the choice to `assign_splits`.
    """

    name: str
    read: Callable[[], Iterable[Frame]] = dataclasses.field(repr=False)
    label: str | None = None
    split: Split | None = None


def evenly_spaced(available: int, wanted: int | None) -> Int[np.ndarray, "frames"]:
    """The positions of `wanted` items, the first and the last among them, or of all if too few."""
    if wanted is None or wanted >= available:
        return np.arange(available)
    return np.linspace(0, available - 1, wanted).round().astype(int)
