"""A formula on a GPU becomes one kernel, with our rounding.

Sizes and numbers are that kernel's arguments, so it serves every batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_acvae.core import Array
from chainer_acvae.core.compat import cuda
from chainer_acvae.engines.kernels.portable.formulas import Formula
from chainer_acvae.engines.kernels.portable.gpu.modules import launch

Index = tuple[str, ...]
THREADS = 128
MOST_TERMS = 48  # a kernel's arguments must fit in 4 kB
SHORT = 16  # so short a sum is done again by each thread that needs it, which saves a launch
TEMPLATES = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "less": "({} < {} ? 1.0f : 0.0f)",
    "equal": "({} == {} ? 1.0f : 0.0f)",
    "larger": "larger({}, {})",
    "copy": "{}",
    "magnitude": "fabsf({})",
    "exp": "our_exp({})",
    "log": "our_log({})",
    "sigmoid_error": "((1 / (1 + our_exp(0 - {1})) - {0}) * {2})",
}


class _Source:
    """A kernel's parameters, and the arguments for them."""

    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.arguments: list[Array] = []

    def given(self, value: Array, kind: str = "Size") -> str:
        self.parameters.append(f"{kind} p{len(self.arguments)}")
        self.arguments.append(value)
        return f"p{len(self.arguments) - 1}"

    def element(self, x: Formula, index: Index) -> str:
        """The C expression for x at an index."""
        operands, detail = x.operands, x.detail
        match x.operation:
            case "number":
                return self.given(detail[()], "float")
            case "array":
                steps = zip(index, detail.strides, strict=True)
                offsets = (f"{i} * {self.given(step // 4)}" for i, step in steps if i != "0")
                return f"{self.given(detail, 'const float *')}[{' + '.join(offsets) or 0}]"
            case "sum" | "peak":
                (axis, keepdims), count = detail, self.given(operands[0].shape[detail[0]])
                inner = *index[:axis], f"{count}_n", *index[axis + keepdims :]
                term = self.element(operands[0], inner)
                return f"{x.operation}_of({count}, [&](Size {count}_n) {{ return {term}; }})"
            case "reshape":
                moving = (i for i, size in zip(index, x.shape, strict=True) if size > 1)
                inner = tuple(next(moving) if size > 1 else "0" for size in operands[0].shape)
                return self.element(operands[0], inner)
            case "rows":
                table, line = (self.given(each, "const Size *") for each in detail)
                row = f"{table}[*{line} * {self.given(len(x))} + {index[0]}]"
                return self.element(operands[0], (row, index[1]))
            case "columns":
                column = f"{self.given(detail, 'const Size *')}[{index[1]}]"
                return self.element(operands[0], (index[0], column))
            case "join":
                (i, j), width = index, self.given(detail[1])
                left = self.element(operands[0], index)
                right = self.element(operands[1], (i, f"({j} - {width})"))
                return f"({j} < {width} ? {left} : {right})"
        return TEMPLATES[x.operation].format(*(self._broadcast(each, index) for each in operands))

    def _broadcast(self, x: Formula, index: Index) -> str:
        own = zip(index[len(index) - x.ndim :], x.shape, strict=True)
        return self.element(x, tuple(i if size > 1 else "0" for i, size in own))


def _terms(x: Formula) -> int:
    return sum(map(_terms, x.operands)) + (x.detail is not None)


class GpuFormula(Formula):
    module = cuda.cupy

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        while _terms(self) > MOST_TERMS:
            _ = max(self.operands, key=_terms).value

    @staticmethod
    def empty(shape: tuple[int, ...]) -> Array:
        return cuda.cupy.empty(shape, "float32")

    @staticmethod
    def address(array: Array) -> int:
        return array.data.ptr

    def write(self, out: Array) -> None:
        source, index, unravel = _Source(), tuple(f"i{axis}" for axis in range(self.ndim)), ""
        for i, size in zip(index[:0:-1], self.shape[:0:-1], strict=True):
            length = source.given(size)
            unravel += f"Size {i} = i0 % {length}; i0 /= {length}; "
        body = f"{unravel}{source.given(out, 'float *')}[n] = {source.element(self, index)};"
        count = source.given(out.size)
        text = (
            f'extern "C" __global__ void formula({", ".join(source.parameters)}) {{\n'
            "    Size n = (Size)blockIdx.x * blockDim.x + threadIdx.x, i0 = n;\n"
            f"    if (n < {count}) {{ {body} }}\n}}\n"
        )
        launch(text, "formula", (-(-out.size // THREADS),), (THREADS,), *source.arguments)

    def reshape(self, *sizes: Any) -> "GpuFormula":
        shape = np.broadcast_to(0, self.shape).reshape(*sizes).shape
        only_ones_change = [n for n in shape if n > 1] == [n for n in self.shape if n > 1]
        if self.operation != "array" and only_ones_change:
            return GpuFormula("reshape", shape, [self])
        return super().reshape(shape)

    def folded(self, operation: str, axis: int, keepdims: bool) -> "GpuFormula":
        if self.shape[axis] <= SHORT:
            return super().folded(operation, axis, keepdims)
        # Each term gets a thread first. The few threads that add them, in order, then only read.
        terms = self.of(self.value)
        return self.of(Formula.folded(terms, operation, axis, keepdims).value)

    @classmethod
    def concatenate(cls, parts: Sequence[Array], axis: int) -> "GpuFormula":
        """By halves, so that a thread finds its part in few comparisons."""
        if len(parts) == 1:
            return cls.of(parts[0])
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return super().concatenate([cls.concatenate(half, axis) for half in halves], axis)
