"""Elementwise loops for the CPU. Every operation rounds as NumPy's does."""

import numpy as np

from chainer_acvae.engines.kernels import numpy_exp
from chainer_acvae.engines.kernels.compiled import loop


@loop
def add_bias(bias: np.ndarray, h: np.ndarray) -> None:
    for i in range(len(h)):
        for j in range(bias.size):
            h[i, j] += bias[j]


@loop
def tanh_backward(y: np.ndarray, gradient: np.ndarray) -> None:
    one = y.dtype.type(1)
    y, gradient = y.ravel(), gradient.ravel()
    for i in range(y.size):
        gradient[i] *= one - y[i] * y[i]


def sigmoid_error(x: np.ndarray, logits: np.ndarray, scale: np.floating) -> np.ndarray:
    gradient = numpy_exp.exp(logits)  # NumPy's own, since no other exp has its bits
    finish_sigmoid_error(np.ascontiguousarray(x), gradient, scale)
    return gradient


@loop
def finish_sigmoid_error(x: np.ndarray, odds: np.ndarray, scale: np.floating) -> None:
    one = x.dtype.type(1)
    x, odds = x.ravel(), odds.ravel()
    for i in range(x.size):
        odds[i] = (one - one / (one + odds[i])) * scale - x[i] * scale


@loop
def adam(
    gradient: np.ndarray,
    alpha_t: np.floating,
    rate1: np.floating,
    rate2: np.floating,
    eps: np.floating,
    weights: np.ndarray,
    m: np.ndarray,
    v: np.ndarray,
) -> None:
    """Chainer's Adam, in place. The rates are 1 − β1 and 1 − β2."""
    zero, unmoved = m.dtype.type(0), m.dtype.type(1e-20)
    # Where the gradient stays zero (always-black pixels), m decays until rate1·m rounds to zero.
    # It then rests at a denormal no larger than this, which many processors multiply slowly.
    resting = m.dtype.type(np.nextafter(zero, unmoved) * int(0.49 / rate1))
    gradient, weights = gradient.reshape(-1), weights.reshape(-1)
    m, v = m.reshape(-1), v.reshape(-1)
    for i in range(weights.size):
        g, stored, weight = gradient[i], m[i], weights[i]
        # A resting m neither changes nor moves such a weight, so zero can stand in for it.
        at_rest = (g == zero) & (abs(stored) <= resting) & (abs(weight) > unmoved)
        first = zero if at_rest else stored
        first += rate1 * (g - first)
        second = v[i] + rate2 * (g * g - v[i])
        weights[i] = weight - alpha_t / (np.sqrt(second) + eps) * first
        m[i] = stored if at_rest else first
        v[i] = second
