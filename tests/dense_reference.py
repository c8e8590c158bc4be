"""J Σ_w Jᵀ the plain way: a whole Jacobian by `jax.jacrev` on XLA's own convolutions."""

import jax
import numpy as np


def jacobians(apply_fn, params, images):
    """For each weight, an array of shape (images, classes, entries)."""
    jacobian_fn = jax.jit(jax.jacrev(lambda p, x: apply_fn(p, x[None])[0]))
    stacked = jax.tree.map(lambda *x: np.stack(x), *(jacobian_fn(params, x) for x in images))
    return jax.tree.map(lambda j: j.reshape(*j.shape[:2], -1), stacked)


def covariance(jacobian, blocks):
    """`blocks` holds a vector of variances, or a whole matrix, for each weight."""

    def share(j, block):
        return (j * block if block.ndim == 1 else j @ block) @ j.mT

    return sum(jax.tree.leaves(jax.tree.map(share, jacobian, blocks)))


def diagonal_covariance(jacobian, variance):
    return covariance(jacobian, jax.tree.map(np.ravel, variance))


def random_like(params, seed=0, leading=()):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda w: rng.uniform(0.1, 1, (*leading, *w.shape)).astype(w.dtype), params)


def random_covariance(size, rng):
    factor = rng.standard_normal((size, size))
    return factor @ factor.T / size
