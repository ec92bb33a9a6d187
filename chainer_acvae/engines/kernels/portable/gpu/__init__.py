"""The portable kernels on a GPU. A step waits for nothing, and launches the same work each time."""

from typing import Any

import numpy as np

from chainer_acvae.core.compat import cuda
from chainer_acvae.engines.kernels.portable.gpu.formulas import Formula, elementwise, folded, of
from chainer_acvae.engines.kernels.portable.gpu.modules import LAYERS, kernel

SIDE, TILE = 16, 32  # as in layers.cu


def _product(name: str, height: int, width: int, depth: int, *arguments: Any) -> None:
    grid = -(-height // TILE), -(-width // TILE)
    kernel(LAYERS, name)(grid, (SIDE, SIDE), (height, width, depth, *arguments))


def _matrix(x: Any) -> tuple[Any, ...]:
    if x is None:
        return 0, 0, 0
    array = of(x).value
    return array, array.strides[0] // 4, array.strides[1] // 4


class _Clock:
    """An optimiser's count of steps, and the size of its latest."""

    def __init__(self, t: int) -> None:
        self.t, self.count = t, cuda.cupy.full((), t, "int64")
        self.size = cuda.cupy.empty((), "float32")


class PortableGpuKernels:
    engine = "portable"

    def __init__(self) -> None:
        self._clocks: dict[Any, _Clock] = {}

    def linear(self, x: Any, layer: Any, tanh: bool) -> Formula:
        return self._forward(x, layer.W.raw_array, layer.b.raw_array, tanh)

    def _forward(self, x: Any, W: Any, b: Any, tanh: bool) -> Formula:
        if x.shape[1] != W.shape[1]:
            raise ValueError(f"a layer of {W.shape[1]} inputs is given {x.shape[1]}")
        y = cuda.cupy.empty((len(x), len(W)), "float32")
        _product("forward", len(x), *W.shape, *_matrix(x), *_matrix(W), b, int(tanh), y)
        return of(y)

    def linear_backward(self, gradient: Any, layer: Any, tanh: Any) -> Formula:
        W = layer.W.raw_array
        out = cuda.cupy.empty((len(gradient), W.shape[1]), "float32")
        _product(
            "backward", *out.shape, len(W), *_matrix(gradient), *_matrix(W), *_matrix(tanh), out
        )
        return of(out)

    def learn(self, x: Any, layer: Any, gradient: Any, step: Any) -> None:
        state = []
        for parameter in layer.W, layer.b:
            moments = parameter.update_rule.state
            state += [parameter.raw_array, moments["m"], moments["v"]]
        if not all(array.flags.c_contiguous for array in state):
            raise ValueError("a layer's weights and moments must be contiguous")
        sizes = gradient.shape[1], x.shape[1] + 1, len(x)
        _product("learn", *sizes, *_matrix(gradient), *_matrix(x), *state, *step)

    def finish_learning(self) -> None:
        """The stream keeps the order."""

    def dot(self, a: Any, b: Any) -> Formula:
        return self._forward(a, b.T, 0, False)

    matmul = dot

    def exp(self, x: Any) -> Formula:
        return elementwise("our_exp({})", x)

    def log(self, x: Any) -> Formula:
        return elementwise("our_log({})", x)

    def sum(self, x: Any, axis: int, keepdims: bool = False) -> Formula:
        return folded("sum_of", of(x), axis, keepdims)

    def sigmoid_error(self, x: Any, logits: Any, scale: np.floating) -> Formula:
        return (1 / (1 + self.exp(0 - of(logits))) - x) * scale

    def log_softmax(self, logits: Any) -> Formula:
        shifted = of(logits) - folded("peak_of", of(logits), 1, True)
        return shifted - self.log(self.sum(self.exp(shifted), 1, True))

    def step_size(self, optimizer: Any, real: type[np.floating]) -> Any:
        adam, clock = optimizer.hyperparam, self._clocks.get(optimizer)
        if not clock or clock.t != optimizer.t - 1:
            clock = self._clocks[optimizer] = _Clock(int(optimizer.t) - 1)
        clock.t += 1
        settings = map(float, (adam.alpha, adam.beta1, adam.beta2))
        kernel(LAYERS, "count_step")((1,), (1,), (clock.count, clock.size, *settings))
        return clock.size
