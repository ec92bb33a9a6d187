"""Arrays of float32 that are computed only when they must be, and only by our kernels.

The tape's arithmetic on them builds an expression. A subclass says how its device computes one.
"""

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from chainer_acvae.core import Array

# While this holds a `Recording`, the kernels add their work to it and compute nothing.
RECORDING: ContextVar[Any] = ContextVar("recording", default=None)


def _operator(operation: str, reflected: bool = False) -> Callable:
    if reflected:
        return lambda x, y: x.elementwise(operation, y, x)
    return lambda x, *y: x.elementwise(operation, x, *y)


class Formula:
    __array_ufunc__ = None  # so that an array or a NumPy scalar on the left leaves the work to us
    dtype = np.dtype("float32")
    module: ClassVar[ModuleType]  # NumPy or CuPy

    def __init__(
        self,
        operation: str,
        shape: tuple[int, ...],
        operands: Sequence["Formula"],
        detail: Any = None,
    ) -> None:
        self.operation, self.operands, self.detail = operation, operands, detail
        self.shape, self.ndim = shape, len(shape)

    @classmethod
    def of(cls, value: Array) -> Self:
        """From a formula, an array or a number."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, cls.module.ndarray):
            return cls("number", (), (), np.array(value, cls.dtype))
        if value.dtype != cls.dtype:
            raise TypeError(f"the portable kernels take float32, not {value.dtype}")
        return cls("array", value.shape, (), value)

    @staticmethod
    def empty(shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    @staticmethod
    def address(array: Array) -> int:
        raise NotImplementedError

    def write(self, out: Array) -> None:
        raise NotImplementedError

    def kept_in(self, out: Array) -> Array:
        """Computes it. From now on it is that array, and its operands may be freed."""
        self.write(out)
        self.operation, self.operands, self.detail = "array", (), out
        return out

    @property
    def value(self) -> Array:
        """As an array, which holds nothing yet if a step is being recorded."""
        return self.detail if self.operation == "array" else self.kept_in(self.empty(self.shape))

    def _read(self) -> Array:
        if RECORDING.get():
            raise TypeError("it reads an array's values in Python")
        return self.value

    def __getattr__(self, name: str) -> Any:
        """What rounds nothing, such as `argmax` and `get`, is left to the array."""
        getattr(self.module.ndarray, name)
        return getattr(self._read(), name)

    def __float__(self) -> float:
        return float(self._read())

    def __bool__(self) -> bool:
        return bool(self._read())

    def __len__(self) -> int:
        return self.shape[0]

    def astype(self, dtype: DTypeLike) -> Array:
        return self if dtype == self.dtype else self._read().astype(dtype)

    @property
    def device(self) -> object:
        return self.value.device

    @property
    def T(self) -> Self:
        return self.of(self.value.T)

    def __getitem__(self, key: object) -> Self:
        parts = key if isinstance(key, tuple) else (key,)
        is_view = all(isinstance(part, slice | int | None) for part in parts)
        return self.of((self.value if is_view else self._read())[key])

    def reshape(self, *sizes: int | tuple[int, ...]) -> Self:
        view = self.value.reshape(*sizes)
        if self.address(view) != self.address(self.value):  # a copy, which no recording would see
            dense = self.module.empty(self.shape, self.dtype)
            view = self.elementwise("copy", self).kept_in(dense).reshape(*sizes)
        return self.of(view)

    @classmethod
    def elementwise(cls, operation: str, *values: Array) -> Self:
        operands = list(map(cls.of, values))
        shapes = {each.shape for each in operands if each.shape} or {()}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return cls(operation, shape, operands)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    # A comparison gives ones and zeros.
    __lt__, __gt__, __eq__ = _operator("less"), _operator("less", True), _operator("equal")
    __and__, __abs__, maximum = __mul__, _operator("magnitude"), _operator("larger")

    def __neg__(self) -> Self:
        return self * -1

    def folded(self, operation: str, axis: int, keepdims: bool) -> Self:
        kept = (1,) if keepdims else ()
        shape = *self.shape[:axis], *kept, *self.shape[axis + 1 :]
        return type(self)(operation, shape, [self], (axis, keepdims))

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Self:
        if axis is None:
            return self.sum(0).sum() if self.ndim else self
        return self.folded("sum", axis, keepdims)

    def take(self, indices: Array, axis: int) -> Self:
        """Of a matrix's columns."""
        if (self.ndim, axis, indices.dtype) != (2, 1, "int64"):
            return self.of(self._read().take(indices, axis))
        return type(self)("columns", (len(self), len(indices)), [self], indices)

    def rows(self, table: Array, line: Array) -> Self:
        """The rows of a matrix that `table[line]` names. `line` is read when this is computed."""
        return type(self)("rows", (table.shape[1], self.shape[1]), [self], (table, line))

    @property
    def xp(self) -> type[Self]:
        """The class stands in for an array's module, with `maximum` and the functions below."""
        return type(self)

    @classmethod
    def asarray(cls, *arguments: object) -> Array:
        return cls.module.asarray(*arguments)

    def tile(self, repeats: tuple[int, int]) -> Self:
        if repeats == (1, 1):
            return self
        stacked = type(self)("copy", (repeats[0], *self.shape), [self])
        return stacked.reshape(len(self) * repeats[0], self.shape[1] * repeats[1])

    def split(self, cuts: int | list[int], axis: int) -> list[Self]:
        return list(map(self.of, self.module.split(self.value, cuts, axis)))

    @classmethod
    def concatenate(cls, parts: Sequence[Array], axis: int) -> Self:
        """Side by side. `detail` has the column at which each part begins, and the last ends."""
        edges = [0, *itertools.accumulate(part.shape[1] for part in parts)]
        return cls("join", (len(parts[0]), edges[-1]), list(map(cls.of, parts)), edges)
