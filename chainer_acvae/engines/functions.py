"""What the losses use of `chainer.functions`, on bare arrays and a set of kernels."""

from typing import Any

from chainer_acvae.core import Array, array_module
from chainer_acvae.engines.nodes import Declined
from chainer_acvae.nn import Kernels


class KernelFunctions:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.exp, self.log, self.log_softmax = kernels.exp, kernels.log, kernels.log_softmax

    def __getattr__(self, name: str) -> Any:
        raise Declined(f"a loss calls F.{name}")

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

    def split_axis(self, x: Array, cuts: Any, axis: int) -> list[Array]:
        return array_module(x).split(x, cuts, axis)

    def tile(self, x: Array, repeats: tuple[int, int]) -> Array:
        return array_module(x).tile(x, repeats)
