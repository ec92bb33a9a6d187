"""The kernels of `cpu`, for CuPy."""

from chainer_acvae.core.compat import cuda

_kernel = cuda.cupy.ElementwiseKernel

tanh_backward = _kernel("T y", "T gradient", "gradient *= 1 - y * y", "acvae_tanh_backward")

sigmoid_error = _kernel(
    "T x, T logits, T scale",
    "T gradient",
    "gradient = (1 - 1 / (1 + exp(logits))) * scale - x * scale",
    "acvae_sigmoid_error",
)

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
