"""Arrays on a GPU that are computed only when they must be.

The tape's arithmetic on them builds an expression, which becomes one kernel with our rounding.
Sizes and numbers are that kernel's arguments, so it serves every batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_acvae.core.compat import cuda
from chainer_acvae.engines.kernels.portable.gpu.modules import kernel

Index = tuple[str, ...]
THREADS = 128
MOST_TERMS = 48  # a kernel's arguments must fit in 4 kB
SHORT = 16  # so short a sum is done again by each thread that needs it, which saves a launch


class _Launch:
    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.arguments: list[Any] = []

    def given(self, kind: str, value: Any) -> str:
        self.parameters.append(f"{kind} p{len(self.arguments)}")
        self.arguments.append(value)
        return f"p{len(self.arguments) - 1}"

    def element(self, array: Any, index: Index) -> str:
        steps = zip(index, array.strides, strict=True)
        offsets = (f"{i} * {self.given('Size', step // 4)}" for i, step in steps if i != "0")
        return f"{self.given('const float *', array)}[{' + '.join(offsets) or 0}]"


def _operator(template: str) -> Callable[..., "Formula"]:
    return lambda *operands: elementwise(template, *operands)


class Formula:
    __array_ufunc__ = None  # so that an array or a NumPy scalar on the left leaves the work to us
    dtype = np.dtype("float32")

    def __init__(
        self, shape: tuple[int, ...], write: Callable[[_Launch, Index], str], terms: int
    ) -> None:
        """`write` gives the C expression for the element at an index."""
        self.shape, self.ndim, self.write, self.terms = shape, len(shape), write, terms
        self._value: Any = None

    def _hold(self, array: Any) -> "Formula":
        self._value, self.terms = array, 1
        self.write = lambda launch, index: launch.element(array, index)
        return self

    @property
    def value(self) -> Any:
        """As a CuPy array."""
        if self._value is None:
            self._hold(self._computed())
        return self._value

    def _computed(self) -> Any:
        out, launch = cuda.cupy.empty(self.shape, self.dtype), _Launch()
        index = tuple(f"i{axis}" for axis in range(self.ndim))
        unravel = ""
        for i, size in zip(index[:0:-1], self.shape[:0:-1], strict=True):
            length = launch.given("Size", size)
            unravel += f"Size {i} = i0 % {length}; i0 /= {length}; "
        body = f"{unravel}{launch.given('float *', out)}[n] = {self.write(launch, index)};"
        count = launch.given("Size", out.size)
        source = (
            f'extern "C" __global__ void formula({", ".join(launch.parameters)}) {{\n'
            "    Size n = (Size)blockIdx.x * blockDim.x + threadIdx.x, i0 = n;\n"
            f"    if (n < {count}) {{ {body} }}\n}}\n"
        )
        kernel(source, "formula")((-(-out.size // THREADS),), (THREADS,), tuple(launch.arguments))
        return out

    def reshape(self, *sizes: Any) -> "Formula":
        shape = np.broadcast_to(0, self.shape).reshape(*sizes).shape
        only_ones_change = [n for n in shape if n > 1] == [n for n in self.shape if n > 1]
        if self._value is not None or not only_ones_change:
            return of(self.value.reshape(shape))

        def write(launch: _Launch, index: Index) -> str:
            moving = (i for i, size in zip(index, shape, strict=True) if size > 1)
            return self.write(launch, tuple(next(moving) if n > 1 else "0" for n in self.shape))

        return Formula(shape, write, self.terms)

    @property
    def T(self) -> "Formula":
        return of(self.value.T)

    def __getitem__(self, key: Any) -> "Formula":
        return of(self.value[key])

    def __getattr__(self, name: str) -> Any:
        """What rounds nothing, such as `argmax` and `get`, is left to CuPy."""
        return getattr(self.value, name)

    def __len__(self) -> int:
        return self.shape[0]

    def __float__(self) -> float:
        return float(self.value)

    __add__, __radd__ = _operator("({0} + {1})"), _operator("({1} + {0})")
    __sub__, __rsub__ = _operator("({0} - {1})"), _operator("({1} - {0})")
    __mul__, __rmul__ = _operator("({0} * {1})"), _operator("({1} * {0})")
    __truediv__, __rtruediv__ = _operator("({0} / {1})"), _operator("({1} / {0})")
    __neg__, __abs__ = _operator("(-{0})"), _operator("fabsf({0})")

    class xp:
        """What the tape asks of an array's module."""

        maximum = _operator("larger({0}, {1})")

        @staticmethod
        def tile(x: Any, repeats: tuple[int, int]) -> "Formula":
            return of(x if repeats == (1, 1) else cuda.cupy.tile(of(x).value, repeats))

        @staticmethod
        def split(x: "Formula", cuts: Any, axis: int) -> list["Formula"]:
            return list(map(of, cuda.cupy.split(x.value, cuts, axis)))

        @staticmethod
        def concatenate(parts: Sequence[Any], axis: int) -> "Formula":
            return _side_by_side(list(map(of, parts)))


def of(value: Any) -> Formula:
    """From a formula, a CuPy array of float32, or a number."""
    if isinstance(value, Formula):
        return value
    if isinstance(value, cuda.cupy.ndarray):
        return Formula(value.shape, lambda *_: "", 1)._hold(value)
    return Formula((), lambda launch, _: launch.given("float", np.float32(value)), 1)


def _built(shape: tuple[int, ...], write: Any, operands: Sequence[Formula]) -> Formula:
    while sum(each.terms for each in operands) > MOST_TERMS:
        _ = max(operands, key=lambda each: each.terms).value
    return Formula(shape, write, sum(each.terms for each in operands))


def elementwise(template: str, *values: Any) -> Formula:
    """The template's C expression, on operands that broadcast."""
    operands = list(map(of, values))

    def written(launch: _Launch, index: Index, operand: Formula) -> str:
        own = zip(index[len(index) - operand.ndim :], operand.shape, strict=True)
        return operand.write(launch, tuple(i if size > 1 else "0" for i, size in own))

    def write(launch: _Launch, index: Index) -> str:
        return template.format(*(written(launch, index, each) for each in operands))

    return _built(np.broadcast_shapes(*(each.shape for each in operands)), write, operands)


def folded(function: str, x: Formula, axis: int, keepdims: bool) -> Formula:
    """`sum_of` or `peak_of` along an axis."""
    length = x.shape[axis]

    def write(launch: _Launch, index: Index) -> str:
        count = launch.given("Size", length)
        term = x.write(launch, (*index[:axis], f"{count}_n", *index[axis + keepdims :]))
        return f"{function}({count}, [&](Size {count}_n) {{ return {term}; }})"

    result = Formula((*x.shape[:axis], *(1,) * keepdims, *x.shape[axis + 1 :]), write, x.terms + 1)
    return result if length <= SHORT else of(result.value)


def _side_by_side(parts: list[Formula]) -> Formula:
    if len(parts) == 1:
        return parts[0]
    left, right = _side_by_side(parts[: len(parts) // 2]), _side_by_side(parts[len(parts) // 2 :])

    def write(launch: _Launch, index: Index) -> str:
        (i, j), width = index, launch.given("Size", left.shape[1])
        sides = left.write(launch, index), right.write(launch, (i, f"({j} - {width})"))
        return f"({j} < {width} ? {sides[0]} : {sides[1]})"

    return _built((len(left), left.shape[1] + right.shape[1]), write, [left, right])
