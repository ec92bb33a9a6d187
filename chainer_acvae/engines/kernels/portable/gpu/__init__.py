"""The portable kernels on a GPU. A step waits for nothing, and a recorded one is a CUDA graph."""

from collections.abc import Callable
from typing import Any

from chainer_acvae.core.compat import cuda
from chainer_acvae.engines.kernels.portable import PortableKernels, Recording
from chainer_acvae.engines.kernels.portable.gpu.formulas import GpuFormula
from chainer_acvae.engines.kernels.portable.gpu.modules import LAYERS, launch

SIDE, TILE = 16, 32  # as in layers.cu
of, empty = GpuFormula.of, GpuFormula.empty


def _product(name: str, height: int, width: int, depth: int, *arguments: Any) -> None:
    grid = -(-height // TILE), -(-width // TILE)
    launch(LAYERS, name, grid, (SIDE, SIDE), height, width, depth, *arguments)


def _matrix(x: Any) -> tuple[Any, ...]:
    if x is None:
        return 0, 0, 0
    array = of(x).value
    return array, array.strides[0] // 4, array.strides[1] // 4


class GpuKernels(PortableKernels):
    Formula = GpuFormula

    def linear(self, x: Any, layer: Any, tanh: bool) -> GpuFormula:
        return self._forward(x, layer.W.raw_array, layer.b.raw_array, tanh)

    def _forward(self, x: Any, W: Any, b: Any, tanh: bool) -> GpuFormula:
        if x.shape[1] != W.shape[1]:
            raise ValueError(f"a layer of {W.shape[1]} inputs is given {x.shape[1]}")
        y = empty((len(x), len(W)))
        _product("forward", len(x), *W.shape, *_matrix(x), *_matrix(W), b, int(tanh), y)
        return of(y)

    def linear_backward(self, gradient: Any, layer: Any, tanh: Any) -> GpuFormula:
        W = layer.W.raw_array
        out = empty((len(gradient), W.shape[1]))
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

    def dot(self, a: Any, b: Any) -> GpuFormula:
        return self._forward(a, b.T, 0, False)

    matmul = dot

    def log_softmax(self, logits: Any) -> GpuFormula:
        shifted = of(logits) - of(logits).folded("peak", 1, True)
        return shifted - self.log(self.sum(self.exp(shifted), 1, True))

    def count_step(self, count: Any, *settings: float) -> Any:
        launch(LAYERS, "count_step", (1,), (1,), count, size := empty(()), *settings)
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
