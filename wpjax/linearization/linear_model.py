"""Linear Quadratic Fine-tuning (LQF, Achille et al. 2021): training f(w₀) + JΔ on a square loss."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Bool, Float, UInt8

from wpjax.imaging.preprocessing import Preprocessing
from wpjax.linearization.curvature import inverse_curvature, precondition
from wpjax.networks.devices import batch_size_for, map_batches
from wpjax.networks.finetuning import members_per_chunk
from wpjax.networks.lowering import lowered
from wpjax.networks.model import Model, logits_fn
from wpjax.networks.recipes import Recipe
from wpjax.networks.resnet import Architecture
from wpjax.networks.training import Batch, Examples, draw_batches, train
from wpjax.progress import track
from wpjax.trees import Tree

TARGET_LOGIT = 15.0
_CURVATURE_BATCHES = 16


@functools.partial(jax.jit, static_argnums=0)
def linear_logits(
    architecture: Architecture, weights: Tree, statistics: Tree, offsets: Tree, images: Array
) -> Float[Array, "images members classes"]:
    """f(w₀) + JΔ for each of the stacked offsets Δ (Eq. 4). They share the primal pass."""

    def of_member(offset: Tree) -> Array:
        apply_fn = lambda w: lowered(logits_fn(architecture))(w, statistics, images)  # noqa: E731
        return jnp.add(*jax.jvp(apply_fn, (weights,), (offset,)))

    return jax.vmap(of_member, out_axes=1)(offsets)


def classify_linear(
    model: Model, offsets: Tree, pixels: UInt8[np.ndarray, "images height width 3"]
) -> Float[np.ndarray, "images members classes"]:
    """`linear_logits` for any number of cropped images."""
    passes = 1 + len(jax.tree.leaves(offsets)[0])
    return map_batches(
        functools.partial(
            linear_logits, model.architecture, model.weights, model.statistics, offsets
        ),
        model.preprocessing.normalize(pixels),
        batch_size=batch_size_for(model.preprocessing.size, passes, len(pixels)),
    )


@dataclasses.dataclass(frozen=True)
class SquareLoss:
    """Summed over members: mean ‖15·onehot − f(w₀) − JΔ‖² over their own scenes, + decay·‖Δ‖²."""

    architecture: Architecture
    preprocessing: Preprocessing
    decay: float

    def __call__(
        self, offsets: Tree, state: None, frozen: Tree, batch: Batch
    ) -> tuple[Array, None]:
        images = self.preprocessing.normalize(batch.pixels)  # pyright: ignore[reportArgumentType]
        logits = linear_logits(
            self.architecture, frozen["weights"], frozen["statistics"], offsets, images
        )
        targets = TARGET_LOGIT * jax.nn.one_hot(batch.labels, logits.shape[-1])
        errors = jnp.sum((logits - targets[:, None]) ** 2, axis=-1)
        # Dividing by the share kept, and not by the batch's count, keeps the gradient unbiased.
        weights = frozen["kept"][batch.scenes] / frozen["kept"].mean(axis=0, keepdims=True)
        penalty = self.decay * optax.tree.norm(offsets, squared=True) if self.decay else 0
        return jnp.sum(weights * errors) / len(errors) + penalty, None


def estimate_inverse_curvature(model: Model, examples: Examples, seed: int, **options: Any) -> Tree:
    """`inverse_curvature` over frames drawn as in training."""
    batches = itertools.islice(
        draw_batches(examples, 64, np.random.default_rng(seed)), _CURVATURE_BATCHES
    )
    images = (model.preprocessing.normalize(batch.pixels) for batch in batches)
    return inverse_curvature(
        model, track(images, "Estimating curvature", _CURVATURE_BATCHES), **options
    )


def train_offsets(
    model: Model,
    examples: Examples,
    validation: Examples,
    kept: Bool[np.ndarray, "scenes members"],
    recipe: Recipe,
    seed: int,
    preconditioner: Tree | None = None,
) -> Tree:
    """Stacked offsets Δ from `model`'s weights, one for each column of `kept`.

    Members share each batch and its primal pass, and skip the scenes that they do not keep.
    Batch-norm statistics stay frozen.

    Args:
        preconditioner: For a `kfac` recipe, the result of `estimate_inverse_curvature`.
    """
    count, size = kept.shape
    frozen = {"weights": model.weights, "statistics": model.statistics}
    if preconditioner is None:
        loss, optimizer = (
            SquareLoss(model.architecture, model.preprocessing, 0),
            recipe.build(count),
        )
    else:
        loss = SquareLoss(model.architecture, model.preprocessing, recipe.weight_decay)
        optimizer = _preconditioned_sgd(recipe, count)
        batch = next(draw_batches(examples, recipe.batch_size, np.random.default_rng(seed)))
        images = model.preprocessing.normalize(batch.pixels)
        sharpness = _largest_curvature(
            model.architecture, frozen, preconditioner, images, recipe.weight_decay
        )
        frozen |= {"preconditioner": preconditioner, "sharpness": sharpness}

    def score_fn(offsets: Tree, state: None) -> np.ndarray:
        return validation.accuracy(functools.partial(classify_linear, model, offsets))

    chunk, trained = members_per_chunk(model, size, 2 * recipe.batch_size, on_host=5), []
    for start in range(0, size, chunk):
        offsets, _ = train(
            loss,
            optimizer,
            jax.tree.map(lambda w: np.zeros((chunk, *w.shape), w.dtype), model.weights),
            draw_batches(examples, recipe.batch_size, np.random.default_rng(seed)),
            recipe.checkpoints(count),
            frozen=frozen | {"kept": kept[:, start : start + chunk].astype(np.float32)},
            score_fn=score_fn if len(validation.labels) else None,
            description=f"Training LQF {start + 1} to {start + chunk} of {size}",
        )
        trained.append(jax.device_get(offsets))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trained)


@functools.cache
def _preconditioned_sgd(recipe: Recipe, num_scenes: int) -> optax.GradientTransformation:
    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        steps = precondition(extra["frozen"]["preconditioner"], updates)
        return optax.tree.scale(1 / extra["frozen"]["sharpness"], steps), state

    scale = optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)
    return optax.chain(scale, optax.sgd(recipe.learning_rates(num_scenes), momentum=0.9))


@functools.partial(jax.jit, static_argnums=0)
def _largest_curvature(
    architecture: Architecture, arrays: Tree, preconditioner: Tree, images: Array, decay: float
) -> Array:
    """The top eigenvalue of the preconditioned Hessian on one batch, by power iteration."""
    apply_fn = lowered(logits_fn(architecture))
    _, push = jax.linearize(lambda w: apply_fn(w, arrays["statistics"], images), arrays["weights"])
    pull = jax.linear_transpose(push, arrays["weights"])

    def iterate(vector: Tree, _: None) -> tuple[Tree, Array]:
        (product,) = pull(2 * push(vector) / len(images))
        product = jax.tree.map(lambda x, v: (x + 2 * decay * v)[None], product, vector)
        product = jax.tree.map(lambda x: x[0], precondition(preconditioner, product))
        norm = optax.tree.norm(product)
        return optax.tree.scale(1 / norm, product), norm

    return jax.lax.scan(iterate, jax.tree.map(jnp.ones_like, arrays["weights"]), length=12)[1][-1]
