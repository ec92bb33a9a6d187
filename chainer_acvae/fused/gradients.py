"""Gradients of the loss terms, rounded in the order in which Chainer's backward pass rounds.

Each takes the kernels, the term's weight, and the arguments of its function in `losses`, and
gives the gradient of weight·term for each variable argument.
Do not simplify the algebra: an equal formula gives other bits.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from chainer_acvae import losses
from chainer_acvae.devices import Array, array_module
from chainer_acvae.layout import MIN_VARIANCE, Layout


def halves(array: Array) -> tuple[Array, Array]:
    middle = array.shape[1] // 2
    return array[:, :middle], array[:, middle:]


def _per_row(weight: float, rows: Array) -> np.floating:
    number = rows.dtype.type
    return number(1 / len(rows)) * number(weight)


def _prior_kl(kernels: ModuleType, weight: float, posterior: Array) -> list[Array]:
    xp = array_module(posterior)
    mean, ln_var = halves(posterior)
    half = 0.5 * _per_row(weight, posterior)
    product = half * mean
    return [xp.concatenate([product + product, xp.exp(ln_var) * half - half], axis=1)]


def _nll(
    kernels: ModuleType, weight: float, outputs: Array, observed: Array, layout: Layout
) -> list[Array]:
    scale = _per_row(weight, outputs)
    by_kind = {
        "bernoulli": kernels.bernoulli_backward,
        "gaussian": _gaussian,
        "categorical": _categorical,
    }
    parts = [
        by_kind[block.kind](observed[:, block.features], outputs[:, block.outputs], scale)
        for block in layout.blocks
    ]
    return [array_module(outputs).concatenate(parts, axis=1)] if len(parts) > 1 else parts


def _gaussian(x: Array, outputs: Array, scale: np.floating) -> Array:
    xp = array_module(outputs)
    mean, raw = halves(outputs)
    excess = xp.exp(raw)
    var, error = excess + MIN_VARIANCE, mean - x
    per_var = 0.5 * scale / var
    product = per_var * error
    by_var = per_var - per_var * (error * error) / var
    return xp.concatenate([product + product, excess * by_var], axis=1)


def _categorical(one_hot: Array, logits: Array, scale: np.floating) -> Array:
    xp = array_module(logits)
    peak = logits.max(axis=1, keepdims=True)
    log_total = peak + xp.log(xp.exp(logits - peak).sum(axis=1, keepdims=True))
    return xp.exp(logits - log_total) * scale - one_hot * scale


def _pairwise_kl(kernels: ModuleType, weight: float, posterior: Array) -> list[Array]:
    xp, share = array_module(posterior), 1 / len(posterior)
    half = 0.5 * posterior.dtype.type(weight)
    mean, ln_var = halves(posterior)
    centred = mean - mean.mean(axis=0)
    offset, var, precision = centred * centred, xp.exp(ln_var), xp.exp(-ln_var)
    by_spread = half * precision.mean(axis=0) * share
    by_precision = half * (var + offset).mean(axis=0) * share + half * share * offset
    by_centred = (by_spread + half * share * precision) * 2.0 * centred
    by_ln_var = var * by_spread - precision * by_precision
    return [xp.concatenate([_uncentred(by_centred), by_ln_var], axis=1)]


def _conditional_kl(
    kernels: ModuleType, weight: float, posterior: Array, prior: Array
) -> list[Array]:
    xp, k = array_module(prior), len(prior) // len(posterior)
    half = 0.5 * _per_row(weight, prior)
    (mean, ln_var), (prior_mean, prior_ln_var) = halves(xp.tile(posterior, (k, 1))), halves(prior)
    gap, precision = mean - prior_mean, xp.exp(-prior_ln_var)
    by_ratio = xp.exp(ln_var - prior_ln_var) * half - half
    by_gap = half * precision * 2.0 * gap
    return [
        xp.concatenate([by_gap, by_ratio], axis=1).reshape(k, *posterior.shape).sum(axis=0),
        -xp.concatenate([by_gap, by_ratio + precision * (half * (gap * gap))], axis=1),
    ]


def _mmd(kernels: ModuleType, weight: float, z: Array, groups: Array) -> list[Array]:
    xp, rate = array_module(z), -0.5 / z.shape[1]
    centred = z - z.mean(axis=0)
    norms = (centred * centred).sum(axis=1, keepdims=True)
    kernel = xp.exp((norms + norms.T - 2 * xp.matmul(centred, centred.T)) * rate)
    by_distance = rate * (kernel * (weight * losses.mmd_pair_weights(groups)))
    by_norms = by_distance.sum(axis=1, keepdims=True) + by_distance.sum(axis=0)[:, None]
    by_products = -2 * by_distance
    by_centred = xp.matmul(by_products, centred) + xp.matmul(by_products.T, centred)
    return [_uncentred(by_centred + by_norms * 2.0 * centred)]


def _uncentred(by_centred: Array) -> Array:
    """The gradient for x, given that for x − mean(x)."""
    return by_centred - by_centred.sum(axis=0) * (1 / len(by_centred))


GRADIENTS: dict[Callable[..., Any], Callable[..., list[Array]]] = {
    losses.prior_kl: _prior_kl,
    losses.nll: _nll,
    losses.pairwise_kl: _pairwise_kl,
    losses.conditional_kl: _conditional_kl,
    losses.mmd: _mmd,
}
