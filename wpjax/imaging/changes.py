"""Small changes to an image, as between two frames of a scene, and how to measure them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from wpjax.imaging.warps import Picture, sample

# Changes are measured on images of at most this many pixels a side.
WORKING_SIDE = 48
_ITERATIONS = 8


class Change(NamedTuple):
    """Zero in every field changes nothing.

    Attributes:
        shift_x, shift_y: In image sides.
        zoom, stretch: The logarithms of a scale, and of a ratio between the axes' scales.
        rotation, shear: In radians.
        exposure, red, blue: The logarithms of a gain on all channels, and on two of them.
        offset: Added to every channel, in deviations of the image.
        blur: How far to move towards a blurred copy. A negative value sharpens.
        resolution: The logarithm of the ratio between the numbers of pixels across the image.
        noise: In deviations of the image.
    """

    shift_x: Any
    shift_y: Any
    zoom: Any
    stretch: Any
    rotation: Any
    shear: Any
    exposure: Any
    red: Any
    blue: Any
    offset: Any
    blur: Any
    resolution: Any
    noise: Any


# The deviations of mild changes: the default, and the prior under which real ones are measured.
MILD = Change(0.025, 0.025, 0.04, 0.02, 0.03, 0.01, 0.15, 0.03, 0.03, 0.05, 0.4, 0.2, 0.03)


def _filter(rows: Array, columns: Array, image: Array) -> Array:
    return jnp.einsum("ih,hwc,jw->ijc", rows, image, columns, precision="highest")


def _gaussians(centres: Array, size: int, deviation: Any) -> Array:
    return jax.nn.softmax(-(((centres[:, None] - jnp.arange(size)[None]) / deviation) ** 2) / 2)


def blurred(image: Picture, deviation: Any) -> Picture:
    rows, columns = (_gaussians(jnp.arange(size), size, deviation) for size in image.shape[:2])
    return _filter(rows, columns, image)


def _warp(image: Picture, change: Change) -> Picture:
    height, width, _ = image.shape
    y, x = jnp.mgrid[:height, :width].astype(image.dtype)
    y, x = y - (height - 1) / 2, x - (width - 1) / 2
    x, y = x * jnp.exp(change.stretch - change.zoom), y * jnp.exp(-change.stretch - change.zoom)
    cos, sin = jnp.cos(change.rotation), jnp.sin(change.rotation)
    rows = cos * y - sin * x + change.shear * x + (0.5 - change.shift_y) * height - 0.5
    columns = cos * x + sin * y + change.shear * y + (0.5 - change.shift_x) * width - 0.5
    return sample(image, rows, columns)


def _resampling(size: int, old_step: Array, new_step: Array, phase: Array) -> tuple[Array, Array]:
    """Matrices that record an axis with pixels `new_step` apart, and enlarge it again."""
    centres = (jnp.arange(size + 4) - 2 + phase * jnp.minimum(new_step - 1, 1)) * new_step
    # The image already has the blur of its old pixels, so add only what the new ones have more.
    down = _gaussians(
        centres,
        size,
        jnp.sqrt(
            jnp.maximum(new_step**2 - old_step**2, 0) / 6 + 0.16 * jnp.minimum(new_step - 1, 1)
        )
        + 1e-2,
    )
    t = jnp.abs(jnp.arange(size)[:, None] - centres[None]) / new_step
    cubic = jnp.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2) * (
        t < 2
    )
    return down, cubic


def apply_change(
    image: Picture, change: Change, step: Array, key: PRNGKeyArray | None = None
) -> Picture:
    """Change an image.

    Args:
        step: How many of its pixels one of the camera's spans: above one if it was enlarged.
        key: For the noise, and for where a coarser camera's pixels fall.
    """
    height, width, _ = image.shape
    deviation = image.std()
    soft = blurred(image, 0.7 * jnp.maximum(step, max(min(height, width) / WORKING_SIDE, 1)))
    image = _warp(image + change.blur * (soft - image), change)
    phases, noise = jnp.zeros(2), 0
    if key is not None:
        phase_key, noise_key = jax.random.split(key)
        phases, noise = (
            jax.random.uniform(phase_key, (2,)),
            jax.random.normal(noise_key, (height + 4, width + 4, 1)),
        )
    old_step, new_step = jnp.maximum(step, 1), jnp.maximum(step * jnp.exp(-change.resolution), 1)
    (down_rows, up_rows), (down_columns, up_columns) = (
        _resampling(size, old_step, new_step, phase)
        for size, phase in zip((height, width), phases, strict=True)
    )
    recorded = _filter(down_rows, down_columns, image) + change.noise * deviation * noise
    gains = jnp.exp(change.exposure + jnp.array([change.red, 0, change.blue]))[None, None]
    return jnp.clip(
        gains * (_filter(up_rows, up_columns, recorded) + change.offset * deviation), 0, 1
    )


def measure_change(anchor: Picture, frame: Picture, step: Array, resolution: Array) -> Change:
    """The change that makes `anchor` most like `frame`, by robust Gauss–Newton from coarse to fine.

    Args:
        resolution: Known from the sizes of the two images, and not fitted.
    """
    prior = 3 * jnp.array(MILD[:-2])
    exposure = jnp.log((frame.mean() + 1e-3) / (anchor.mean() + 1e-3))
    scale = frame.std() + 1e-3

    def as_change(standardised: Array) -> Change:
        change = Change._make([*(prior * standardised), resolution, 0.0])
        return change._replace(exposure=change.exposure + exposure)

    def residuals(standardised: Array, smoothing: Array) -> tuple[Array, Array]:
        difference = blurred(apply_change(anchor, as_change(standardised), step) - frame, smoothing)
        errors = difference.ravel() / scale
        return errors, errors

    def improve(standardised: Array, smoothing: Array) -> tuple[Array, None]:
        jacobian, errors = jax.jacfwd(residuals, has_aux=True)(standardised, smoothing)
        # Cauchy weights discount a moving background. Correlated pixels count as 50 in all.
        spread = 2.2 * jnp.mean(errors**2) + 1e-5
        weighted = jacobian.T * (50 / len(errors) / (spread + errors**2))[None]
        hessian = jnp.matmul(weighted, jacobian, precision="highest") + jnp.eye(len(prior))
        gradient = jnp.matmul(weighted, errors, precision="highest") + standardised
        return standardised - jnp.clip(jnp.linalg.solve(hessian, gradient), -1, 1), None

    smoothings = jnp.geomspace(min(anchor.shape[:2]) / 16, 0.3, _ITERATIONS)
    standardised, _ = lax.scan(improve, jnp.zeros(len(prior)), smoothings)
    frame_noise, anchor_noise = (
        _noise_level(frame, step * jnp.exp(-resolution)),
        _noise_level(anchor, step),
    )
    return as_change(standardised)._replace(
        noise=jnp.sqrt(jnp.maximum(frame_noise**2 - anchor_noise**2, 0))
    )


def _noise_level(image: Picture, step: Array) -> Array:
    """In deviations of the image. The lower quartile of its finest detail passes over edges."""
    fine = jnp.abs(image - blurred(image, jnp.maximum(step, 1))).mean(axis=-1)
    return jnp.quantile(fine, 0.25) / 0.32 / (image.std() + 1e-3)  # 0.32 is that of |N(0, 1)|.
