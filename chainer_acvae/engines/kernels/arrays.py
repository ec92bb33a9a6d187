"""Chainer's arithmetic: the same library calls on the same numbers, rounded in the same order."""

import functools
import importlib
from typing import Any

import numpy as np

from chainer_acvae.core import Array


class ArrayKernels:
    """Every product, sum and elementary function of the tape. A layer is Chainer's Linear."""

    engine = "fused"

    def __init__(self, xp: Any) -> None:
        self.xp, self.exp, self.log, self.sum, self.mean = xp, xp.exp, xp.log, xp.sum, xp.mean
        self.dot, self.matmul = xp.dot, xp.matmul  # Chainer uses both, and they may round apart

    def linear(self, x: Array, layer: Any, tanh: bool) -> Array:
        h = x.dot(layer.W.array.T)
        h += layer.b.array
        return self.xp.tanh(h, out=h) if tanh else h

    def linear_backward(self, gradient: Array, layer: Any, tanh: Array | None) -> Array:
        """The gradient for the layer's input or, if that is the given `tanh`, for its argument."""
        gradient = gradient.dot(layer.W.array)
        return gradient if tanh is None else self.tanh_backward(tanh, gradient)

    def tanh_backward(self, y: Array, gradient: Array) -> Array:
        return gradient * (1 - y * y)

    def learn(self, x: Array, layer: Any, gradient: Array, step: tuple[float, ...]) -> None:
        """Finds the layer's gradients. Kernels that have an Adam also take the `step`, if any."""
        W, b = layer.W, layer.b
        if W.grad is None:
            W.grad, b.grad = self.xp.empty_like(W.array), self.xp.empty_like(b.array)
        self.xp.dot(gradient.T, x, out=W.grad)
        gradient.sum(axis=0, out=b.grad)

    def sigmoid_error(self, x: Array, logits: Array, scale: np.floating) -> Array:
        """(sigmoid(logits) − x)·scale."""
        return (1 - 1 / (1 + self.exp(logits))) * scale - x * scale

    def log_softmax(self, logits: Array) -> Array:
        peak = logits.max(axis=1, keepdims=True)
        return logits - (peak + self.log(self.sum(self.exp(logits - peak), axis=1, keepdims=True)))


class FusedKernels(ArrayKernels):
    """The same bits with fewer passes over memory."""

    @functools.cached_property
    def _loops(self) -> Any:
        """Imported late: one needs CuPy, the other is slow to load, and encoding needs neither."""
        return importlib.import_module(".cpu" if self.xp is np else ".gpu", __package__)

    def tanh_backward(self, y: Array, gradient: Array) -> Array:
        self._loops.tanh_backward(y, gradient)
        return gradient

    def sigmoid_error(self, x: Array, logits: Array, scale: np.floating) -> Array:
        return self._loops.sigmoid_error(x, logits, scale)

    def step_size(self, optimizer: Any) -> float:
        return optimizer.alpha_t

    def learn(self, x: Array, layer: Any, gradient: Array, step: tuple[float, ...]) -> None:
        super().learn(x, layer, gradient, step)
        for each in (layer.W, layer.b) if step else ():
            m, v = each.update_rule.state["m"], each.update_rule.state["v"]
            self._loops.adam(each.grad, *map(x.dtype.type, step), each.array, m, v)
