"""The portable kernels on a GPU. A step waits for nothing, and a recorded one is a CUDA graph."""

import math
from collections.abc import Callable
from typing import NamedTuple

from chainer_acvae.core import Array
from chainer_acvae.core.compat import chainer, cuda
from chainer_acvae.engines.kernels.portable import PortableKernels, Recording
from chainer_acvae.engines.kernels.portable.gpu.formulas import GpuFormula
from chainer_acvae.engines.kernels.portable.gpu.modules import LAYERS, launch

of, empty = GpuFormula.of, GpuFormula.empty


class Tiling(NamedTuple):
    """A block is `side` × `side` threads, and each has `each` × `each` results."""

    side: int
    each: int

    @property
    def source(self) -> str:
        return f"constexpr int SIDE = {self.side}, EACH = {self.each};\n{LAYERS}"

    def grid(self, height: int, width: int) -> tuple[int, int]:
        tile = self.side * self.each
        return -(-height // tile), -(-width // tile)


# Large tiles read less, but a narrow product has too few of them to occupy a card.
LARGE, SMALL, FEWEST_BLOCKS = Tiling(16, 2), Tiling(8, 1), 48


def _product(name: str, height: int, width: int, depth: int, *arguments: Array) -> None:
    tiling = LARGE if math.prod(LARGE.grid(height, width)) >= FEWEST_BLOCKS else SMALL
    grid, block = tiling.grid(height, width), (tiling.side, tiling.side)
    launch(tiling.source, name, grid, block, height, width, depth, *arguments)


def _matrix(x: Array) -> tuple[Array, int, int]:
    if x is None:
        return 0, 0, 0
    array = of(x).value
    return array, array.strides[0] // 4, array.strides[1] // 4


class GpuKernels(PortableKernels):
    Formula = GpuFormula

    def linear(self, x: Array, layer: chainer.Link, tanh: bool) -> GpuFormula:
        return self._forward(x, layer.W.raw_array, layer.b.raw_array, tanh)

    def _forward(self, x: Array, W: Array, b: Array, tanh: bool) -> GpuFormula:
        if x.shape[1] != W.shape[1]:
            raise ValueError(f"a layer of {W.shape[1]} inputs is given {x.shape[1]}")
        y = empty((len(x), len(W)))
        _product("forward", len(x), *W.shape, *_matrix(x), *_matrix(W), b, int(tanh), y)
        return of(y)

    def linear_backward(self, gradient: Array, layer: chainer.Link, tanh: Array) -> GpuFormula:
        W = layer.W.raw_array
        out = empty((len(gradient), W.shape[1]))
        _product(
            "backward", *out.shape, len(W), *_matrix(gradient), *_matrix(W), *_matrix(tanh), out
        )
        return of(out)

    def learn(
        self, x: Array, layer: chainer.Link, gradient: Array, step: tuple[Array, ...]
    ) -> None:
        state = []
        for parameter in layer.W, layer.b:
            moments = parameter.update_rule.state
            state += [parameter.raw_array, moments["m"], moments["v"]]
        if not all(array.flags.c_contiguous for array in state):
            raise ValueError("a layer's weights and moments must be contiguous")
        sizes = gradient.shape[1], x.shape[1] + 1, len(x)
        _product("learn", *sizes, *_matrix(gradient), *_matrix(x), *state, *step)

    def dot(self, a: Array, b: Array) -> GpuFormula:
        return self._forward(a, b.T, 0, False)

    matmul = dot

    def log_softmax(self, logits: Array) -> GpuFormula:
        shifted = of(logits) - of(logits).folded("peak", 1, True)
        return shifted - self.log(self.sum(self.exp(shifted), 1, True))

    def count_step(self, count: Array, *settings: float) -> Array:
        launch(SMALL.source, "count_step", (1,), (1,), count, size := empty(()), *settings)
        return size

    def player(self, recording: Recording) -> Callable[[int], None]:
        """Every array exists and every kernel is loaded, so the capture sees launches alone."""
        with cuda.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for kernel, *arguments in recording.calls:
                    kernel(*arguments)
            finally:
                graph = stream.end_capture()

        def play(times: int) -> None:
            for _ in range(times):
                graph.launch()

        return play
