"""The forms that a weight covariance Σ_w can take, and their check against the weights.

A block-diagonal Σ_w is a pytree like the weights. Each leaf, or a whole subtree, is one of

- `None`: no variance, and no cost;
- a scalar: one variance for all of those weights;
- an array of the weight's shape: a variance for each weight;
- `kronecker(left, right)` or `dense_block(matrix)`: a covariance of the flattened weight.

`low_rank` couples the layers, and `covariance_sum` adds any of these.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from wpjax.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Diagonal:
    """Independent weights. `variance` is a scalar or has their shape."""

    variance: Any

    def multiply(self, rows: Float[Array, "rows *shape"], precision: Any) -> Array:
        return (
            rows * jnp.expand_dims(self.variance, 0) if self.variance.ndim else rows * self.variance
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Kronecker:
    """The covariance `left ⊗ right` of one flattened weight."""

    left: Any
    right: Any

    def multiply(self, rows: Float[Array, "rows *shape"], precision: Any) -> Array:
        matrices = rows.reshape(len(rows), len(self.left), len(self.right))
        product = jnp.einsum("ab,kbc,cd->kad", self.left, matrices, self.right, precision=precision)
        return product.reshape(rows.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factor:
    """One weight's part of a low-rank covariance's factor."""

    directions: Float[Any, "rank *shape"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LowRank:
    """The covariance Σ_r u_r u_rᵀ. See `low_rank`."""

    directions: PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sum:
    """A sum of covariances. See `covariance_sum`."""

    terms: tuple[Any, ...]


Block = Diagonal | Kronecker


def kronecker(left: Float[Any, "m m"], right: Float[Any, "n n"]) -> Kronecker:
    """The covariance `left ⊗ right` of a weight of m·n entries, flattened in row-major order.

    For a Flax kernel, `left` covers the taps and input channels, and `right` the output channels.
    """
    return Kronecker(_checked_matrix(left), _checked_matrix(right))


def dense_block(matrix: Float[Any, "n n"]) -> Kronecker:
    """Any covariance of a weight of n entries, flattened in row-major order."""
    return kronecker(np.ones((1, 1), np.float32), matrix)


def low_rank(directions: PyTree) -> LowRank:
    """The covariance Σ_r u_r u_rᵀ, which costs r `jvp`s however many classes there are.

    `directions` is like the weights with a leading axis of length r on each leaf, or `None`.
    """
    return LowRank(directions)


def sample_covariance(members: PyTree) -> LowRank:
    """The full sample covariance (divisor n − 1) of weights stacked along a leading axis."""
    count = min(len(leaf) for leaf in jax.tree.leaves(members))
    if count < 2:
        raise InputError(f"A sample covariance needs at least two members, got {count}.")
    return LowRank(
        jax.tree.map(lambda w: (w - w.mean(axis=0, keepdims=True)) / (count - 1) ** 0.5, members)
    )


def covariance_sum(*terms: Any) -> Sum:
    """The sum of covariances in any of the forms. Block-diagonal terms share one sweep."""
    return Sum(terms)


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is being traced, and so has no value yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _checked_matrix(matrix: Any) -> Array:
    matrix = jnp.asarray(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"A covariance must be a square matrix, got the shape {matrix.shape}.")
    if not is_traced(matrix) and not _is_covariance(np.asarray(matrix, np.float64)):
        raise InputError("A covariance must be finite, symmetric and positive semi-definite.")
    return matrix


def _is_covariance(matrix: np.ndarray) -> bool:
    if not np.isfinite(matrix).all():
        return False
    rounding = 1e-5 * np.linalg.norm(matrix) + 1e-300
    try:
        np.linalg.cholesky(matrix + rounding * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return bool(np.abs(matrix - matrix.T).max() <= rounding)


class Resolved(NamedTuple):
    """Σ_w by the position of each weight among the leaves. Weights without variance are absent."""

    blocks: dict[int, tuple[Block, ...]]
    factors: list[dict[int, Factor]]  # One entry for each low-rank term.


def weight_names(weights: PyTree) -> list[str]:
    """A name such as `layer1/block0/conv1/kernel` for each leaf."""
    return [_name(path) for path, _ in jax.tree.leaves_with_path(weights)]


def resolve(weight_covariance: Any, weights: PyTree) -> Resolved:
    """Match Σ_w to the weights, or raise an error that names the leaf at fault."""
    resolved = Resolved({}, [])
    for term in _terms(weight_covariance):
        if isinstance(term, LowRank):
            if factors := _resolve_factors(term, weights):
                resolved.factors.append(factors)
            continue
        for index, name, weight, entry in _match(term, weights):
            for part in _terms(entry):
                if block := _resolve_block(part, name, weight):
                    resolved.blocks[index] = _add(resolved.blocks.get(index, ()), block)
    return resolved


def _name(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator="/")


def _terms(covariance: Any) -> list[Any]:
    if isinstance(covariance, Sum):
        return [part for term in covariance.terms for part in _terms(term)]
    return [covariance]


def _add(blocks: tuple[Block, ...], block: Block) -> tuple[Block, ...]:
    """Append a block. Diagonals merge into one, which stays first."""
    if not isinstance(block, Diagonal):
        return (*blocks, block)
    if blocks and isinstance(blocks[0], Diagonal):
        return (Diagonal(blocks[0].variance + block.variance), *blocks[1:])
    return (block, *blocks)


def _match(tree: PyTree, weights: PyTree) -> list[tuple[int, str, Any, Any]]:
    """Each weight with the entry of `tree` at its path or above it, unless that is `None`."""
    entries = dict(
        jax.tree.leaves_with_path(
            tree, lambda x: x is None or isinstance(x, Kronecker | Sum | LowRank)
        )
    )
    unused = {path for path, entry in entries.items() if entry is not None}
    matches = []
    for index, (path, weight) in enumerate(jax.tree.leaves_with_path(weights)):
        prefixes = (path[:length] for length in range(len(path), -1, -1))
        if (prefix := next((p for p in prefixes if p in entries), None)) is None:
            raise InputError(
                f"The weight covariance has no entry for {_name(path)}. Use `None` for no variance."
            )
        unused.discard(prefix)
        if entries[prefix] is not None:
            matches.append((index, _name(path), weight, entries[prefix]))
    if unused:
        extra = min(map(_name, unused))
        raise InputError(f"The weight covariance has an entry for {extra}, which is not a weight.")
    return matches


def _as_weight_dtype(entry: Any, name: str, weight: Any) -> Array:
    if not jnp.issubdtype(weight.dtype, jnp.floating):
        raise InputError(f"{name} has the dtype {weight.dtype} and cannot vary. Give it `None`.")
    return jnp.asarray(entry, weight.dtype)


def _resolve_block(entry: Any, name: str, weight: Any) -> Block | None:
    if entry is None:
        return None
    if isinstance(entry, LowRank):
        raise InputError(f"`low_rank` at {name} must wrap the whole tree, with `None` elsewhere.")
    if isinstance(entry, Kronecker):
        if len(entry.left) * len(entry.right) != weight.size:
            raise InputError(
                f"The block for {name} covers {len(entry.left)} × {len(entry.right)} entries, "
                f"but the weight has the shape {weight.shape}."
            )
        return jax.tree.map(lambda factor: _as_weight_dtype(factor, name, weight), entry)
    if np.shape(entry) not in ((), weight.shape):
        raise InputError(
            f"The variance of {name} has the shape {np.shape(entry)}. "
            f"Give a scalar or the weight's shape, {weight.shape}."
        )
    if not is_traced(entry):
        values = np.asarray(entry)
        largest = values.max(initial=0)
        if not (values.min(initial=0) >= 0 and np.isfinite(largest)):
            raise InputError(f"The variance of {name} must be finite and not negative.")
        if largest == 0:
            return None
    return Diagonal(_as_weight_dtype(entry, name, weight))


def _resolve_factors(term: LowRank, weights: PyTree) -> dict[int, Factor]:
    factors: dict[int, Factor] = {}
    rank = None
    for index, name, weight, entry in _match(term.directions, weights):
        shape = np.shape(entry)
        rank = rank or shape[:1]
        if not rank or shape != (*rank, *weight.shape):
            raise InputError(
                f"The directions for {name} have the shape {shape}. Give every leaf the same "
                f"leading axis, followed by the weight's shape, {weight.shape}."
            )
        if not is_traced(entry) and not np.isfinite(np.asarray(entry)).all():
            raise InputError(f"The directions for {name} must be finite.")
        factors[index] = Factor(_as_weight_dtype(entry, name, weight))
    return factors
