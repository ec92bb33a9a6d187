"""Gradients of the loss terms, rounded in the order in which Chainer's backward pass rounds.

Each takes the kernels, the term's weight, and the arguments of its function in `losses`.
Do not simplify the algebra: an equal formula gives other bits.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from chainer_acvae import losses
from chainer_acvae.compat import chainer
from chainer_acvae.devices import Array, array_module
from chainer_acvae.layout import MIN_VARIANCE, Layout


def term_gradients(
    kernels: ModuleType,
    weight: float,
    loss: Callable[..., Any],
    inputs: list[Array],
    constants: dict[str, Any],
) -> list[Array]:
    """The gradient of weight·loss for each input. Terms not written out here go to Chainer."""
    if loss is losses.prior_kl:
        return [_prior_kl(_per_row(weight, inputs[0]), inputs[0])]
    if loss is losses.nll:
        return [_nll(kernels, _per_row(weight, inputs[0]), inputs[0], **constants)]
    variables = [chainer.Variable(array) for array in inputs]
    (weight * loss(*variables, **constants)).backward()
    return [variable.grad for variable in variables]


def halves(array: Array) -> tuple[Array, Array]:
    middle = array.shape[1] // 2
    return array[:, :middle], array[:, middle:]


def _per_row(weight: float, rows: Array) -> np.floating:
    number = rows.dtype.type
    return number(1 / len(rows)) * number(weight)


def _prior_kl(scale: np.floating, posterior: Array) -> Array:
    xp = array_module(posterior)
    mean, ln_var = halves(posterior)
    half = 0.5 * scale
    product = half * mean
    return xp.concatenate([product + product, xp.exp(ln_var) * half - half], axis=1)


def _nll(
    kernels: ModuleType, scale: np.floating, outputs: Array, observed: Array, layout: Layout
) -> Array:
    by_kind = {
        "bernoulli": kernels.bernoulli_backward,
        "gaussian": _gaussian,
        "categorical": _categorical,
    }
    parts = [
        by_kind[block.kind](observed[:, block.features], outputs[:, block.outputs], scale)
        for block in layout.blocks
    ]
    return array_module(outputs).concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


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
