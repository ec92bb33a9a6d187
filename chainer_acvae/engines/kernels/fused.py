"""Chainer's arithmetic: the same library calls on the same numbers, rounded in the same order."""

import functools
import importlib
from typing import Any

import numpy as np

from chainer_acvae.core import Array, chainer
from chainer_acvae.engines.kernels import numpy_exp


class FusedKernels:
    """Every product, sum and elementary function of the tape. A layer is Chainer's Linear."""

    engine = "fused"

    def __init__(self, xp: Any, compiled: bool = True) -> None:
        """Compiled loops give the same bits as whole arrays, with fewer passes over memory."""
        self.xp, self.log, self.matmul = xp, xp.log, xp.matmul
        self.exp = numpy_exp.exp if xp is np else xp.exp
        self.sum = np.add.reduce if xp is np else xp.sum  # np.sum, without its wrapper
        self._compiled, self._numba = compiled, compiled and xp is np

    @functools.cached_property
    def _loops(self) -> Any:
        """Imported late: one needs CuPy, the other is slow to load, and encoding needs neither."""
        return importlib.import_module(".cpu" if self._numba else ".gpu", __package__)

    def dot(self, a: Array, b: Array) -> Array:
        """On whole matrices `@` makes the same BLAS call, but does not first zero its output."""
        return a @ b if self._numba and a.flags.forc and 1 not in a.shape + b.shape else a.dot(b)

    def linear(self, x: Array, layer: Any, tanh: bool) -> Array:
        h = self.dot(x, layer.W.raw_array.T)
        if self._numba and chainer.config.train:
            self._loops.add_bias(layer.b.raw_array, h)
        else:
            h += layer.b.raw_array
        return self.xp.tanh(h, out=h) if tanh else h

    def linear_backward(self, gradient: Array, layer: Any, tanh: Array | None) -> Array:
        """The gradient for the layer's input or, if that is the given `tanh`, for its argument."""
        gradient = self.dot(gradient, layer.W.raw_array)
        if tanh is None or not self._compiled:
            return gradient if tanh is None else gradient * (1 - tanh * tanh)
        self._loops.tanh_backward(tanh, gradient)
        return gradient

    def learn(self, x: Array, layer: Any, gradient: Array, step: tuple[np.floating, ...]) -> None:
        """Finds the layer's gradients. With a `step`, Adam moves the layer at once."""
        by_rows = self._numba and gradient.shape[1] > 1  # NumPy adds a lone column pairwise
        by_b = self._loops.column_sums(gradient) if by_rows else gradient.sum(axis=0)
        for each, by_each in (layer.W, self.dot(gradient.T, x)), (layer.b, by_b):
            if step:
                state = each.update_rule.state
                self._loops.adam(by_each, *step, each.raw_array, state["m"], state["v"])
            else:
                each.grad = by_each

    def sigmoid_error(self, x: Array, logits: Array, scale: np.floating) -> Array:
        """(sigmoid(logits) − x)·scale."""
        if self._compiled:
            return self._loops.sigmoid_error(x, logits, scale)
        return (1 - 1 / (1 + self.exp(logits))) * scale - x * scale

    def log_softmax(self, logits: Array) -> Array:
        peak = self._loops.row_peaks(logits) if self._numba else logits.max(axis=1, keepdims=True)
        return logits - (peak + self.log(self.sum(self.exp(logits - peak), axis=1, keepdims=True)))

    def step_size(self, optimizer: Any, real: type[np.floating]) -> np.floating:
        return real(optimizer.alpha_t)
