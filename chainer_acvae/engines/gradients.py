"""Gradients of the loss terms, rounded in the order in which Chainer's backward pass rounds.

Each takes the kernels, the term's weight, and the arguments of its function in `losses`, and
gives the gradient of weight·term for each variable argument.
Do not simplify the algebra: an equal formula gives other bits.
"""

from collections.abc import Callable

import numpy as np

from chainer_acvae.core import Array, array_module, halves, side_by_side
from chainer_acvae.nn import Kernels, Layout, Operation, losses


def _per_row(weight: np.floating, rows: Array) -> np.floating:
    return rows.dtype.type(1 / len(rows)) * weight


def _prior_kl(kernels: Kernels, weight: np.floating, posterior: Array) -> list[Array]:
    mean, ln_var = halves(posterior)
    half = 0.5 * _per_row(weight, posterior)
    product = half * mean
    return [side_by_side(product + product, kernels.exp(ln_var) * half - half)]


def _nll(
    kernels: Kernels, weight: np.floating, outputs: Array, observed: Array, layout: Layout
) -> list[Array]:
    scale = _per_row(weight, outputs)
    parts = (
        kind.gradient(kernels, observed[:, features], outputs[:, place], scale)
        for kind, features, place in layout.blocks
    )
    return [side_by_side(*parts)]


def _pairwise_kl(kernels: Kernels, weight: np.floating, posterior: Array) -> list[Array]:
    share, half = 1 / len(posterior), 0.5 * weight
    mean, ln_var = halves(posterior)
    centred = mean - kernels.sum(mean, axis=0) / len(mean)
    offset, var, precision = centred * centred, kernels.exp(ln_var), kernels.exp(-ln_var)
    by_spread = half * (kernels.sum(precision, axis=0) / len(mean)) * share
    spread = kernels.sum(var + offset, axis=0) / len(mean)
    by_precision = half * spread * share + half * share * offset
    by_centred = (by_spread + half * share * precision) * 2.0 * centred
    by_ln_var = var * by_spread - precision * by_precision
    return [side_by_side(_uncentred(kernels, by_centred), by_ln_var)]


def _conditional_kl(
    kernels: Kernels, weight: np.floating, posterior: Array, prior: Array
) -> list[Array]:
    k, half = len(prior) // len(posterior), 0.5 * _per_row(weight, prior)
    mean, ln_var = halves(array_module(prior).tile(posterior, (k, 1)))
    prior_mean, prior_ln_var = halves(prior)
    gap, precision = mean - prior_mean, kernels.exp(-prior_ln_var)
    by_ratio = kernels.exp(ln_var - prior_ln_var) * half - half
    by_gap = half * precision * 2.0 * gap
    return [
        kernels.sum(side_by_side(by_gap, by_ratio).reshape(k, *posterior.shape), axis=0),
        -side_by_side(by_gap, by_ratio + precision * (half * (gap * gap))),
    ]


def _mmd(kernels: Kernels, weight: np.floating, z: Array, groups: Array) -> list[Array]:
    total, matmul, rate = kernels.sum, kernels.matmul, -0.5 / z.shape[1]
    centred = z - kernels.sum(z, axis=0) / len(z)
    norms = total(centred * centred, axis=1, keepdims=True)
    kernel = kernels.exp((norms + norms.T - 2 * matmul(centred, centred.T)) * rate)
    by_distance = rate * (kernel * (weight * losses.mmd_pair_weights(groups, kernels.dot)))
    by_norms = total(by_distance, axis=1, keepdims=True) + total(by_distance, axis=0)[:, None]
    by_products = -2 * by_distance
    by_centred = matmul(by_products, centred) + matmul(by_products.T, centred)
    return [_uncentred(kernels, by_centred + by_norms * 2.0 * centred)]


def _uncentred(kernels: Kernels, by_centred: Array) -> Array:
    """The gradient for x, given that for x − mean(x)."""
    return by_centred - kernels.sum(by_centred, axis=0) * (1 / len(by_centred))


GRADIENTS: dict[Operation, Callable[..., list[Array]]] = {
    losses.prior_kl: _prior_kl,
    losses.nll: _nll,
    losses.pairwise_kl: _pairwise_kl,
    losses.conditional_kl: _conditional_kl,
    losses.mmd: _mmd,
}
