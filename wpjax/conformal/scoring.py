"""RAPS scores, and the sets under a threshold, without a sort where that is faster.

A label's score is (mass ranked above it) + u·p + λ·max(0, rank − k_reg). Scores crowd just below
one, where floats are coarse, so this module works with the *excess*, the score minus one:

    λ·max(0, rank − k_reg) − (mass ranked below it) − (1 − u)·p.

Ranks start at 1, and of tied classes the first ranks higher.
"""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Logits = Float[np.ndarray, "rows classes"]
# Comparing all pairs beats sorting up to this many classes, once there are rows enough to repay
# its compilation.
_FEW_CLASSES, _MANY_ROWS = 16, 2**12
_BLOCK_ROWS, _BLOCK_ENTRIES = 2**14, 2**17


class Rule(NamedTuple):
    """The parameters of the score. `noise_seed` matters only if `randomized`."""

    k_reg: int
    penalty: float
    temperature: float
    randomized: bool
    noise_seed: int = 0


def _unspent(rule: Rule, largest: Any, smallest: Any, first_row: Any) -> Any:
    """1 − u for each row.

    u is a hash of the seed, the row's position and its values. So a call can be repeated, and
    rows served one at a time, which all have one position, still get different draws.
    """
    xp = largest.__array_namespace__()
    state = xp.arange(len(largest), dtype=np.uint32) + first_row
    for word in (
        *(x.astype(np.float32).view(np.uint32) for x in (largest, smallest)),
        rule.noise_seed,
    ):
        state = state * np.uint32(0x9E3779B1) + word
        for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finaliser.
            state = (state ^ (state >> 15)) * np.uint32(multiplier)
    return (state >> 8).astype(largest.dtype) * 2.0**-24 * rule.randomized


def _excess(rule: Rule, rank: Any, below: Any) -> Any:
    """`below` is the mass ranked lower, and the unspent part of the class's own."""
    return rule.penalty * (rank - rule.k_reg).clip(0) - below


def _is_within(rule: Rule, rank: Any, below: Any, excess: Any) -> Any:
    # A score tied with the threshold belongs in the set, however the two were rounded.
    slack = 64 * float(np.finfo(below.dtype).eps)
    return _excess(rule, rank, below * (1 + slack)) <= excess + slack * abs(excess)


def label_ranks(logits: Logits, labels: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
    return logits.shape[1] - _ranked_below(np.ascontiguousarray(logits.T), labels).sum(axis=0)


def _ranked_below(by_class: Float[np.ndarray, "classes rows"], labels: np.ndarray) -> np.ndarray:
    own = by_class[labels, np.arange(len(labels))]
    return (by_class < own) | ((by_class == own) & (np.arange(len(by_class))[:, None] > labels))


def label_excesses(
    logits: Logits, labels: Int[np.ndarray, "rows"], rule: Rule
) -> Float[np.ndarray, "rows"]:
    """Each row's score for its label, minus one, in float64."""
    by_class = np.ascontiguousarray(logits.T, np.float64)
    largest, is_below = by_class.max(axis=0), _ranked_below(by_class, labels)
    weights = np.exp((by_class - largest) / rule.temperature)
    unspent = _unspent(rule, largest, by_class.min(axis=0), np.uint32(0))
    below = (weights * is_below).sum(axis=0) + unspent * weights[labels, np.arange(len(labels))]
    return _excess(rule, len(by_class) - is_below.sum(axis=0), below / weights.sum(axis=0))


def set_masks(
    logits: Logits, rule: Rule, excess: float, least: int
) -> Bool[np.ndarray, "rows classes"]:
    """The classes whose excess is within the threshold's, and at least the top `least`."""
    if excess == math.inf:
        return np.ones(logits.shape, bool)
    rows, classes = logits.shape
    by_pairs = classes <= _FEW_CLASSES and rows >= _MANY_ROWS
    size = _BLOCK_ROWS if by_pairs else max(_BLOCK_ENTRIES // classes, 1)
    masks = np.empty(logits.shape, bool)

    def fill(start: int) -> None:
        mask_fn = _masks_by_pairs if by_pairs else _masks_by_sorting
        masks[start : start + size] = mask_fn(
            logits[start : start + size], rule, excess, least, np.uint32(start)
        )

    starts = range(0, rows, size)
    list((_threads().map if len(starts) > 1 else map)(fill, starts))
    return masks


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 8))


def _masks_by_sorting(
    logits: Logits, rule: Rule, excess: float, least: int, first_row: Any
) -> np.ndarray:
    """Sort the values alone, which NumPy vectorises, and keep what reaches the last one kept."""
    classes = logits.shape[1]
    rising = np.sort(logits, axis=1)
    unspent = _unspent(rule, rising[:, -1], rising[:, 0], first_row)[:, None]
    weights = np.exp((rising - rising[:, -1:]) / rule.temperature)

    def sizes_among_top(count: int, rows: Any) -> np.ndarray:
        top, rest = (
            weights[rows, classes - count :],
            weights[rows, : classes - count].sum(axis=1, keepdims=True),
        )
        sums = np.cumsum(np.concatenate([rest, top], axis=1), axis=1)
        below = (sums[:, :-1] + unspent[rows] * top) / sums[:, -1:]
        return _is_within(rule, np.arange(count, 0, -1, dtype=logits.dtype), below, excess).sum(
            axis=1
        )

    sizes = sizes_among_top(count := min(classes, 32), slice(None))
    if count < classes and len(large := np.flatnonzero(sizes == count)):
        sizes[large] = sizes_among_top(classes, large)
    sizes, rows = np.maximum(sizes, least), np.arange(len(logits))
    cutoffs = np.where(sizes > 0, rising[rows, -sizes], np.inf)[:, None]
    masks = logits >= cutoffs
    # Where classes tie across the cut, the earlier ones stay.
    tied = np.flatnonzero(
        (sizes < classes) & (rising[rows, np.maximum(classes - sizes - 1, 0)] == cutoffs[:, 0])
    )
    above, level = logits[tied] > cutoffs[tied], logits[tied] == cutoffs[tied]
    masks[tied] = above | (
        level & (level.cumsum(axis=1) <= (sizes[tied] - above.sum(axis=1))[:, None])
    )
    return masks


def _masks_by_pairs(
    logits: Logits, rule: Rule, excess: float, least: int, first_row: Any
) -> np.ndarray:
    import jax

    block = (
        logits
        if len(logits) == _BLOCK_ROWS
        else np.pad(logits, [(0, _BLOCK_ROWS - len(logits)), (0, 0)])
    )
    with jax.enable_x64(True):
        bits = np.asarray(_pair_kernel()(block, rule, excess, least, first_row))[: len(logits)]
    return _bit_table(logits.shape[1]).take(bits, axis=0)


@functools.cache
def _bit_table(classes: int) -> Bool[np.ndarray, "patterns classes"]:
    return (np.arange(2**classes)[:, None] >> np.arange(classes) & 1).astype(bool)


@functools.cache
def _pair_kernel() -> Any:
    """Each row's set as the bits of a number. JAX is imported only if this is ever needed."""
    import jax
    import jax.numpy as jnp

    def kernel(logits: Any, rule: Rule, excess: Any, least: Any, first_row: Any) -> Any:
        by_class, classes = logits.T, logits.shape[1]
        largest, smallest = (functools.reduce(fn, by_class) for fn in (jnp.maximum, jnp.minimum))
        unspent = _unspent(rule, largest, smallest, first_row)
        weights = jnp.exp((by_class - largest[None]) / rule.temperature)
        total, bits = sum(weights), 0
        for k, own in enumerate(by_class):
            lower = {j: x <= own if j > k else x < own for j, x in enumerate(by_class) if j != k}
            rank = classes - sum(x.astype(logits.dtype) for x in lower.values())
            below = (
                sum(jnp.where(x, weights[j], 0) for j, x in lower.items()) + unspent * weights[k]
            )
            bits += (_is_within(rule, rank, below / total, excess) | (rank <= least)).astype(
                np.int32
            ) << k
        return bits

    return jax.jit(kernel)
