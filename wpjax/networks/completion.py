"""Depth completion in the manner of VOICED (Wong et al. 2020): refining a scaffold."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float, UInt8
from scipy import ndimage

from wpjax.imaging.camera import Camera
from wpjax.imaging.depth import DepthMap, Geometry, scaffold
from wpjax.imaging.reprojection import is_inside
from wpjax.imaging.warps import resize, sample
from wpjax.networks.blueprint import Blueprint
from wpjax.networks.layers import Encoder
from wpjax.networks.lowering import lowered
from wpjax.trees import Tree

# Table 7's weights of the colour, structure, sparse-depth and smoothness terms.
_COLOUR, _STRUCTURE, _SPARSE, _SMOOTHNESS = 0.2, 0.8, 1.0, 1.0
_CHANNELS, _MEDIAN_WINDOW = (16, 32, 48, 48), 5
# In training the network does not see these points, or copying its input would satisfy that term.
_HIDDEN_SHARE = 0.3


class Refiner(nnx.Module):
    """A small U-Net that gives the logarithm of a factor on the scaffold."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.stem = nnx.Conv(6, _CHANNELS[0], (3, 3), rngs=rngs)
        self.encoder = Encoder(_CHANNELS, rngs)
        pairs = itertools.pairwise(_CHANNELS[::-1])
        self.decoder = nnx.List(nnx.Conv(a + b, b, (3, 3), rngs=rngs) for a, b in pairs)
        self.out = nnx.Conv(_CHANNELS[0], 1, (3, 3), rngs=rngs)

    def __call__(self, pixels: Array, guides: Array) -> Float[Array, "images height width"]:
        images, (coarse, distances, nearest) = pixels / 255, jnp.unstack(guides, axis=-1)
        images = (images - images.mean((1, 2), keepdims=True)) / (
            images.std((1, 2, 3), keepdims=True) + 0.02
        )
        log_depth = jnp.log(coarse)
        cues = [
            log_depth - log_depth.mean((1, 2), keepdims=True),
            distances,
            jnp.log(nearest) - log_depth,
        ]
        inputs = jnp.concatenate([images, jnp.stack(cues, axis=-1)], axis=-1)
        *skips, x = self.encoder(jax.nn.leaky_relu(self.stem(inputs), 0.2))
        for layer, skip in zip(self.decoder, skips[::-1], strict=True):
            x = jax.nn.leaky_relu(
                layer(jnp.concatenate([resize(x, skip.shape[1:3]), skip], -1)), 0.2
            )
        return coarse * jnp.exp(3 * jnp.tanh(self.out(x)[..., 0] / 3))


REFINER = Blueprint(Refiner)


def guides_of(sparse: DepthMap) -> Float[np.ndarray, "height width 3"]:
    """The scaffold, how far the nearest known point is in mean spacings, and that point's depth."""
    distances, nearest = ndimage.distance_transform_edt(np.isnan(sparse), return_indices=True)  # pyright: ignore
    spacing = np.sqrt(sparse.size / np.isfinite(sparse).sum())
    guides = [scaffold(sparse), np.minimum(distances / spacing, 3), sparse[tuple(nearest)]]
    return np.stack(guides, axis=-1, dtype=np.float32)


@jax.jit
def _refine(weights: Tree, pixels: Array, guides: Array) -> Array:
    return lowered(lambda w, *x: REFINER.assemble(w)(*x))(weights, pixels, guides)


def complete(
    weights: Tree | None, pixels: UInt8[np.ndarray, "height width 3"], depth: DepthMap
) -> DepthMap:
    """A dense map from a sparse one. Without `weights` it is the scaffold."""
    if weights is None:
        return scaffold(depth)
    return ndimage.median_filter(refine(weights, pixels, depth), _MEDIAN_WINDOW)


def refine(weights: Tree, pixels: UInt8[np.ndarray, "height width 3"], depth: DepthMap) -> DepthMap:
    """The network's raw output, which may have the specks of Figure 7."""
    return np.asarray(_refine(weights, pixels[None], guides_of(depth)[None]))[0]


def hide_some(depth: DepthMap, rng: np.random.Generator) -> DepthMap:
    """The same map with fewer points, and at least one."""
    known, shown = rng.permutation(np.flatnonzero(np.isfinite(depth))), depth.copy()
    shown.flat[known[: int(_HIDDEN_SHARE * len(known))]] = np.nan
    return shown


class Example(NamedTuple):
    """A frame with sparse depth, and two others of its scene. The frame comes first."""

    pixels: UInt8[Any, "3 height width 3"]
    cameras: Camera
    guides: Float[Any, "height width 3"]
    sparse: Float[Any, "height width"]  # Zero where unknown.

    @staticmethod
    def of(pixels: np.ndarray, geometry: Sequence[Geometry], rng: np.random.Generator) -> "Example":
        cameras = Camera(*map(np.stack, zip(*(x.camera for x in geometry), strict=True)))
        depth = geometry[0].depth
        return Example(pixels, cameras, guides_of(hide_some(depth, rng)), np.nan_to_num(depth))


def completion_loss(weights: Tree, state: None, frozen: None, batch: Example) -> tuple[Array, None]:
    depths = _refine(weights, batch.pixels[:, 0], batch.guides)
    return jax.vmap(_example_loss)(depths, batch).mean(), None


def _example_loss(depth: Array, example: Example) -> Array:
    images = example.pixels / 255
    own, *others = (Camera(*(x[index] for x in example.cameras)) for index in range(len(images)))
    errors = []
    for camera, image in zip(others, images[1:], strict=True):
        rows, columns, distances = camera.project(own.unproject(depth))
        error = _photometric_error(images[0], sample(image, rows, columns))
        errors.append(
            jnp.where(is_inside(rows, columns, depth.shape) & (distances > 0), error, jnp.inf)
        )
    # What one neighbour cannot see, the other usually can.
    least = jnp.minimum(*errors)
    photometric = jnp.where(jnp.isfinite(least), least, 0).sum() / (jnp.isfinite(least).sum() + 1)

    # In logarithms, the other terms do not depend on the unit of length.
    log_depth, known = jnp.log(depth), example.sparse > 0
    misses = jnp.abs(log_depth - jnp.log(jnp.where(known, example.sparse, 1)))
    roughness = 0
    for axis in (0, 1):
        edges = jnp.abs(jnp.diff(images[0], axis=axis)).mean(axis=-1)
        steps = jnp.abs(jnp.diff(log_depth, axis=axis))
        roughness += jnp.mean(steps * jnp.exp(-edges / (edges.mean() + 1e-4))) / 2
    return photometric + _SPARSE * (misses * known).sum() / known.sum() + _SMOOTHNESS * roughness


def _photometric_error(a: Array, b: Array) -> Float[Array, "height width"]:
    """The absolute difference, and one minus the structural similarity in 3 × 3 windows."""

    def local_mean(x: Array) -> Array:
        x = jnp.pad(x, [(1, 1), (1, 1), (0, 0)], mode="edge")
        x = x[:-2] + x[1:-1] + x[2:]
        return (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 9

    mean_a, mean_b = local_mean(a), local_mean(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    covariance, variances = local_mean(a * b) - product, local_mean(a * a + b * b) - squares
    similarity = (
        (2 * product + 1e-4) * (2 * covariance + 9e-4) / ((squares + 1e-4) * (variances + 9e-4))
    )
    return (_COLOUR * jnp.abs(a - b) + _STRUCTURE * (1 - similarity) / 2).mean(axis=-1)
