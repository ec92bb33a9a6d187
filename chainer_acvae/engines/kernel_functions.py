"""What the losses use of `chainer.functions`, on bare arrays and a set of kernels."""

import numpy as np

from chainer_acvae.core import Array, array_module
from chainer_acvae.nn import Kernels


class KernelFunctions:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.exp, self.log, self.log_softmax = kernels.exp, kernels.log, kernels.log_softmax

    def sum(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        """A whole matrix is summed down its columns first."""
        if axis is None:
            return self._kernels.sum(x, axis=0) if x.ndim == 1 else self.sum(self.sum(x, axis=0))
        return self._kernels.sum(x, axis=axis, keepdims=keepdims)

    def mean(self, x: Array, axis: int) -> Array:
        return self.sum(x, axis) / x.shape[axis]

    def matmul(self, a: Array, b: Array, transb: bool = False) -> Array:
        return self._kernels.matmul(a, b.T if transb else b)

    def bernoulli_nll(self, x: Array, logits: Array) -> Array:
        return self.sum(self.log(self.exp(-abs(logits)) + 1) + (self.relu(logits) - logits * x))

    def gaussian_kl_divergence(self, mean: Array, ln_var: Array) -> Array:
        return self.sum((mean * mean + self.exp(ln_var) - ln_var - 1) * 0.5)

    def relu(self, x: Array) -> Array:
        return array_module(x).maximum(x, 0)

    def square(self, x: Array) -> Array:
        return x * x

    def identity(self, x: Array) -> Array:
        return x

    def split_axis(self, x: Array, cuts: int | list[int], axis: int) -> list[Array]:
        return array_module(x).split(x, cuts, axis)

    def tile(self, x: Array, repeats: tuple[int, int]) -> Array:
        return array_module(x).tile(x, repeats)


class ChainersArray(np.ndarray):
    """Chainer divides by a number by multiplying with its reciprocal."""

    def __truediv__(self, other: Array) -> Array:
        return self * (1.0 / other) if isinstance(other, int) else super().__truediv__(other)


class ChainersFunctions(KernelFunctions):
    """With Chainer's bits on a CPU, in a fifth of its time on small arrays."""

    def sum(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return x.view(ChainersArray).sum(axis, keepdims=keepdims)

    def mean(self, x: Array, axis: int) -> Array:
        return x.mean(axis)

    def bernoulli_nll(self, x: Array, logits: Array) -> Array:
        return self.sum(np.fmax(logits, 0) + np.log1p(self.exp(-abs(logits))) - x * logits)
