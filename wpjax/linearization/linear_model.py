"""Linear Quadratic Fine-tuning (LQF, Achille et al. 2021): training f(w₀) + JΔ on a square loss."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Bool, Float, UInt8

from wpjax.imaging.preprocessing import Preprocessing
from wpjax.networks.devices import batch_size_for, map_batches
from wpjax.networks.finetuning import members_per_chunk
from wpjax.networks.lowering import lowered
from wpjax.networks.model import Model, logits_fn
from wpjax.networks.recipes import Recipe
from wpjax.networks.resnet import Architecture
from wpjax.networks.training import Batch, Examples, draw_batches, train
from wpjax.trees import Tree

TARGET_LOGIT = 15.0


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


def train_offsets(
    model: Model,
    examples: Examples,
    validation: Examples,
    kept: Bool[np.ndarray, "scenes members"],
    recipe: Recipe,
    seed: int,
    optimizer: optax.GradientTransformation | None = None,
) -> Tree:
    """Stacked offsets Δ from `model`'s weights, one for each column of `kept`.

    Members share each batch and its primal pass, and skip the scenes that they do not keep.
    Batch-norm statistics stay frozen.

    Args:
        optimizer: Replaces the recipe's. The recipe's weight decay then joins the loss.
    """
    count, size = kept.shape
    loss = SquareLoss(
        model.architecture, model.preprocessing, recipe.weight_decay if optimizer else 0
    )

    def score_fn(offsets: Tree, state: None) -> np.ndarray:
        return validation.accuracy(functools.partial(classify_linear, model, offsets))

    chunk, trained = members_per_chunk(model, size, 2 * recipe.batch_size, on_host=5), []
    for start in range(0, size, chunk):
        offsets, _ = train(
            loss,
            optimizer or recipe.build(count),
            jax.tree.map(lambda w: np.zeros((chunk, *w.shape), w.dtype), model.weights),
            draw_batches(examples, recipe.batch_size, np.random.default_rng(seed)),
            recipe.checkpoints(count),
            frozen={
                "weights": model.weights,
                "statistics": model.statistics,
                "kept": kept[:, start : start + chunk].astype(np.float32),
            },
            score_fn=score_fn if len(validation.labels) else None,
            description=f"Training LQF {start + 1} to {start + chunk} of {size}",
        )
        trained.append(jax.device_get(offsets))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trained)
