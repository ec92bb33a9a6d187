"""The kernels of `cpu`, for CuPy."""

import numpy as np

from chainer_acvae.compat import cuda
from chainer_acvae.devices import Array

_kernel = cuda.cupy.ElementwiseKernel

tanh_backward = _kernel("T y", "T gradient", "gradient *= 1 - y * y", "acvae_tanh_backward")

_bernoulli_backward = _kernel(
    "T x, T logits, T scale",
    "T gradient",
    "gradient = (1 - 1 / (1 + exp(logits))) * scale - x * scale",
    "acvae_bernoulli_backward",
)


def bernoulli_backward(x: Array, logits: Array, scale: np.floating) -> Array:
    return _bernoulli_backward(x, logits, scale)


adam = _kernel(
    "T gradient, T alpha_t, T rate1, T rate2, T eps",
    "T weights, T m, T v",
    """
    m += rate1 * (gradient - m);
    v += rate2 * (gradient * gradient - v);
    weights -= alpha_t / (sqrt(v) + eps) * m;
    """,
    "acvae_adam",
)
