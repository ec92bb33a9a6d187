"""The arithmetic of docs/portable.md, which gives the same bits on every machine."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from chainer_acvae.core import Array
from chainer_acvae.engines.kernels.portable.formulas import RECORDING, Formula


@dataclass
class Recording:
    """The kernels' calls in one step, with the arrays that they use."""

    kernels: "PortableKernels"
    calls: list[Any] = field(default_factory=list)
    kept: list[Any] = field(default_factory=list)  # memory that the calls know by its address
    counts: dict[Any, Array] = field(default_factory=dict)  # of each optimiser's steps


class PortableKernels:
    """What the devices share. Each adds a layer's three products, `dot` and `log_softmax`."""

    engine = "portable"
    Formula: ClassVar[type[Formula]]

    def result(self, formula: Formula) -> Any:
        return formula

    def count_step(self, count: Array, alpha: float, beta1: float, beta2: float) -> Array:
        """Adds one to `count`, and gives the size of Adam's step of that number."""
        raise NotImplementedError

    def player(self, recording: Recording) -> Callable[[int], None]:
        """What makes the recorded calls, any number of times."""
        raise NotImplementedError

    def exp(self, x: Any) -> Any:
        return self.result(self.Formula.elementwise("exp", x))

    def log(self, x: Any) -> Any:
        return self.result(self.Formula.elementwise("log", x))

    def sum(self, x: Any, axis: int, keepdims: bool = False) -> Any:
        """Over the first axis, or along a matrix's rows."""
        return self.result(self.Formula.of(x).sum(axis, keepdims))

    def sigmoid_error(self, x: Any, logits: Any, scale: np.floating) -> Any:
        return self.result(self.Formula.elementwise("sigmoid_error", x, logits, scale))

    def step_size(self, optimizer: Any, real: type[np.floating]) -> Array:
        adam, count = optimizer.hyperparam, self.Formula.module.full((), optimizer.t - 1, "int64")
        if recording := RECORDING.get():
            count = recording.counts.setdefault(optimizer, count)
        return self.count_step(count, float(adam.alpha), float(adam.beta1), float(adam.beta2))

    @contextlib.contextmanager
    def recording(self) -> Iterator[Recording]:
        before = RECORDING.set(recording := Recording(self))
        try:
            yield recording
        finally:
            RECORDING.reset(before)


def keeps_denormals() -> bool:
    return bool(np.finfo("float32").smallest_normal * np.float32(0.5))


def portable_kernels(xp: Any, threads: int) -> Any:
    """Imported late: one needs CuPy, and the other Numba, which is slow to load."""
    if xp is not np:
        from chainer_acvae.engines.kernels.portable.gpu import GpuKernels

        return GpuKernels()
    from chainer_acvae.engines.kernels.portable.cpu import CpuKernels

    return CpuKernels(threads)
