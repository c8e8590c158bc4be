"""For the generative methods: batches of anchors and other frames of their scenes."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Int, UInt8

from wpjax.imaging.warps import resize
from wpjax.methods.interface import Context
from wpjax.networks.recipes import Recipe
from wpjax.networks.view_models import Pictures
from wpjax.scenes.store import SceneSet


class Pairs(NamedTuple):
    pixels: UInt8[Any, "batch 2 height width 3"]
    seed: Int[Any, ""]

    def pictures(self, most: int) -> tuple[Pictures, Pictures]:
        """The anchors and the frames, at most `most` pixels a side."""
        size = tuple(min(side, most) for side in self.pixels.shape[2:4])
        both: Array = resize(self.pixels / 255, size)
        return both[:, 0], both[:, 1]


def draw_pairs(scenes: SceneSet, batch_size: int, seed: int) -> Iterator[Pairs]:
    pairs = scenes.pairs(rng := np.random.default_rng(seed))
    while True:
        pixels = np.stack([scenes.pixels(pair) for pair in itertools.islice(pairs, batch_size)])
        yield Pairs(pixels, rng.integers(2**31, dtype=np.int32))


def training_scenes(context: Context) -> SceneSet:
    """The training scenes with several frames or, failing any, the validation scenes."""
    return context.train.where(lambda scene: scene.num_frames > 1) or context.validation


def pair_recipe(learning_rate: float, epochs: int, steps: int | None) -> Recipe:
    """`steps` steps or, by default, `epochs` within 300 to 20,000 steps."""
    return Recipe(
        "adamw", learning_rate, 0.05, epochs, steps or 300, steps or 20_000, select_every=20
    )
