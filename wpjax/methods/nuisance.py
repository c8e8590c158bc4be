"""Learned image changes: how frames differ from their anchors, applied to a new anchor."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, UInt8
from PIL import Image
from scipy import special

from wpjax.anchors import anchor_index
from wpjax.imaging.changes import MILD, WORKING_SIDE, Change, apply_change, measure_change
from wpjax.methods.interface import Context, Fit, Method
from wpjax.metrics.posterior import Posterior
from wpjax.networks.devices import batch_size_for, map_batches
from wpjax.networks.model import Model
from wpjax.scenes.store import SceneSet, Views
from wpjax.trees import Tree

Changes = Float[np.ndarray, "changes fields"]
_PAIRS_PER_SAMPLE = 5


def pixel_steps(views: Views) -> Float[np.ndarray, "views"]:
    """By how much each view was enlarged for the network."""
    return np.divide([len(image) for image in views.resized], views.sizes[:, 0], dtype=np.float32)


def default_changes(count: int) -> Changes:
    """Mild changes: each field's normal quantiles, in an order of its own."""
    quantiles = special.ndtri((np.arange(count) + 0.5) / count)
    return np.random.default_rng(0).permuted(np.outer(quantiles, MILD), axis=0).astype(np.float32)


def learn_changes(scenes: SceneSet, count: int, seed: int) -> Changes:
    """Changes measured between anchors and other frames, spread over how much they change."""
    rng, pairs = np.random.default_rng(seed), []
    usable = [scene for scene in scenes if scene.num_frames > 1]
    for index in np.resize(rng.permutation(len(usable)), count * _PAIRS_PER_SAMPLE):
        scene, anchor = usable[index], anchor_index(usable[index].num_frames)
        other = (anchor + int(rng.integers(1, scene.num_frames))) % scene.num_frames
        pairs.append(_working_pair(scenes.views([(scene, anchor), (scene, other)])))
    measured = map_batches(_measure, *map(np.stack, zip(*pairs, strict=True)), batch_size=8)
    standardised = (measured - measured.mean(axis=0, keepdims=True)) / np.array([MILD])
    main_direction = np.linalg.svd(standardised, full_matrices=False)[2][0]
    order = np.argsort(standardised @ (main_direction * np.sign(main_direction.sum())))
    return measured[order[_PAIRS_PER_SAMPLE // 2 :: _PAIRS_PER_SAMPLE]]


def _working_pair(views: Views) -> tuple[Any, ...]:
    """The arguments of `measure_change` for an anchor and another frame."""
    height, width = views.pixels.shape[1:3]
    factor, steps = min(WORKING_SIDE / min(height, width), 1), pixel_steps(views)
    size = (round(width * factor), round(height * factor))
    anchor, frame = (
        np.asarray(Image.fromarray(image).resize(size), np.float32) / 255 for image in views.pixels
    )
    return anchor, frame, np.float32(steps[0] * factor), np.log(steps[0] / steps[1])


_measure = jax.jit(jax.vmap(lambda *pair: jnp.array(measure_change(*pair))))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _imagine(
    changes: Array, pixels: Array, step: Array, seed: Array
) -> UInt8[Array, "changes height width 3"]:
    def view(change: Array, key: Array) -> Array:
        return (
            (255 * apply_change(pixels / 255, Change(*change), step, key)).round().astype(jnp.uint8)
        )

    return jax.vmap(view)(changes, jax.random.split(jax.random.key(seed), len(changes)))


@dataclasses.dataclass(frozen=True)
class Nuisance(Method):
    """The classifier's logits on the anchor under changes seen in training and validation scenes.

    They cover geometry, resolution and blur, exposure, colour and noise. Unfitted, it uses mild
    default ones.
    """

    num_samples: int = 24

    works_unfitted = True

    def fit(self, context: Context) -> Fit:
        scenes = context.train + context.validation
        return Fit({"changes": learn_changes(scenes, self.num_samples, context.seed)})

    def predict(self, state: Tree, classifier: Model, views: Views, seed: int) -> Posterior:
        changes = state["changes"] if state else default_changes(self.num_samples)
        images = map_batches(
            functools.partial(_imagine, changes),
            views.pixels,
            pixel_steps(views),
            views.seeds(seed),
            batch_size=batch_size_for(classifier.preprocessing.size, len(changes), len(views)),
        )
        logits = classifier.classify(images.reshape(-1, *images.shape[2:]))
        return Posterior(logits.reshape(len(views), len(changes), -1), images=images)
