"""Chainer's arithmetic: the same library calls on the same numbers, rounded in the same order."""

import functools
import importlib
from types import ModuleType
from typing import TypeAlias

import numpy as np

from chainer_acvae.core import Array, chainer
from chainer_acvae.engines.kernels import numpy_exp

Link: TypeAlias = chainer.Link


class FusedKernels:
    """Every product, sum and elementary function of the tape. A layer is Chainer's Linear."""

    engine = "fused"

    def __init__(self, xp: ModuleType) -> None:
        self.xp, self.log, self.matmul = xp, xp.log, xp.matmul
        self._on_cpu = xp is np
        self.exp = numpy_exp.exp if self._on_cpu else xp.exp
        self.sum = np.add.reduce if self._on_cpu else xp.sum  # np.sum, without its wrapper

    @functools.cached_property
    def _loops(self) -> ModuleType:
        """They give the bits of whole arrays' arithmetic, with fewer passes over memory.

        Imported late: one needs CuPy, the other is slow to load, and encoding needs neither.
        """
        return importlib.import_module(".cpu" if self._on_cpu else ".gpu", __package__)

    def dot(self, a: Array, b: Array) -> Array:
        """On whole matrices `@` makes the same BLAS call, but does not first zero its output."""
        if self._on_cpu and a.flags.forc and 1 not in a.shape + b.shape:
            return a @ b
        return a.dot(b)

    def linear(self, x: Array, layer: Link, tanh: bool) -> Array:
        h = self.dot(x, layer.W.raw_array.T)
        h += layer.b.raw_array
        return self.xp.tanh(h, out=h) if tanh else h

    def linear_backward(self, gradient: Array, layer: Link, tanh: Array | None) -> Array:
        """The gradient for the layer's input or, if that is the given `tanh`, for its argument."""
        gradient = self.dot(gradient, layer.W.raw_array)
        if tanh is not None:
            self._loops.tanh_backward(tanh, gradient)
        return gradient

    def learn(self, x: Array, layer: Link, gradient: Array, step: tuple[np.floating, ...]) -> None:
        """Finds the layer's gradients, and moves it by Adam's `step`."""
        by_W, by_b = self.dot(gradient.T, x), gradient.sum(axis=0)
        for parameter, by_parameter in (layer.W, by_W), (layer.b, by_b):
            state = parameter.update_rule.state
            self._loops.adam(by_parameter, *step, parameter.raw_array, state["m"], state["v"])

    def sigmoid_error(self, x: Array, logits: Array, scale: np.floating) -> Array:
        """(sigmoid(logits) − x)·scale."""
        return self._loops.sigmoid_error(x, logits, scale)

    def log_softmax(self, logits: Array) -> Array:
        peak = logits.max(axis=1, keepdims=True)
        return logits - (peak + self.log(self.sum(self.exp(logits - peak), axis=1, keepdims=True)))

    def step_size(self, optimizer: chainer.Optimizer, real: type[np.floating]) -> np.floating:
        return real(optimizer.alpha_t)
