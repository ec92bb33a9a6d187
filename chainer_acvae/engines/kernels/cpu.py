"""Elementwise loops for the CPU. No fast-math: every operation rounds as NumPy's does."""

import functools
from typing import Any

import numba
import numpy as np

# NumPy's error model leaves out the zero-division check, which would stop vectorisation.
_loop = numba.njit(cache=True, error_model="numpy", nogil=True)


@_loop
def tanh_backward(y: np.ndarray, gradient: np.ndarray) -> None:
    """In place on `gradient`."""
    one = y.dtype.type(1)
    y, gradient = y.reshape(-1), gradient.reshape(-1)
    for i in range(y.size):
        gradient[i] *= one - y[i] * y[i]


def sigmoid_error(x: np.ndarray, logits: np.ndarray, scale: np.floating) -> np.ndarray:
    gradient = np.exp(logits)  # NumPy's own, since no other exp has its bits
    _finish_sigmoid_error(np.ascontiguousarray(x), gradient, scale)
    return gradient


@_loop
def _finish_sigmoid_error(x: np.ndarray, odds: np.ndarray, scale: np.floating) -> None:
    one = x.dtype.type(1)
    x, odds = x.reshape(-1), odds.reshape(-1)
    for i in range(x.size):
        odds[i] = (one - one / (one + odds[i])) * scale - x[i] * scale


def adam(gradient: np.ndarray, *arguments: Any) -> None:
    """Chainer's Adam, in place, given the step's size, 1 − β1, 1 − β2, ε, weights, m and v."""
    *step, weights, m, v = arguments
    _adam(gradient, weights, m, v, (*step, _resting(step[1])))


@functools.lru_cache(typed=True)
def _resting(rate1: np.floating) -> np.floating:
    """Where the gradient stays zero (always-black pixels), m decays until rate1·m rounds to zero.

    It then rests at a denormal no larger than this, which many processors multiply slowly.
    """
    return np.finfo(rate1.dtype).smallest_subnormal * int(0.49 / rate1)


@_loop
def _adam(
    gradient: np.ndarray, weights: np.ndarray, m: np.ndarray, v: np.ndarray, scalars: tuple
) -> None:
    alpha_t, rate1, rate2, eps, resting = scalars
    zero, unmoved = m.dtype.type(0), m.dtype.type(1e-20)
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
