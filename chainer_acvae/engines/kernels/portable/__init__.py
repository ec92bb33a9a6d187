"""The arithmetic of docs/portable.md, which gives the same bits on every machine."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from chainer_acvae.core import Array, chainer
from chainer_acvae.engines.kernels.portable.formulas import RECORDING, Formula


@dataclass
class Recording:
    """The kernels' calls in one step, with the arrays that they use."""

    kernels: "PortableKernels"
    calls: list[Sequence] = field(default_factory=list)
    kept: list[object] = field(default_factory=list)  # memory that the calls know by its address
    counts: dict[chainer.Optimizer, Array] = field(default_factory=dict)  # of each one's steps


class PortableKernels:
    """What the devices share. Each adds a layer's three products, `dot` and `log_softmax`."""

    engine = "portable"
    Formula: ClassVar[type[Formula]]

    def result(self, formula: Array) -> Array:
        return formula

    def adopt(self, layer: chainer.Link) -> None:
        """Moves the layer's weights to where the kernels want them, if that is elsewhere."""

    def count_step(self, count: Array, alpha: float, beta1: float, beta2: float) -> Array:
        """Adds one to `count`, and gives the size of Adam's step of that number."""
        raise NotImplementedError

    def player(self, recording: Recording) -> Callable[[int], None]:
        """What makes the recorded calls, any number of times."""
        raise NotImplementedError

    def exp(self, x: Array) -> Array:
        return self.result(self.Formula.elementwise("exp", x))

    def log(self, x: Array) -> Array:
        return self.result(self.Formula.elementwise("log", x))

    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        """Over the first axis, or along a matrix's rows."""
        return self.result(self.Formula.of(x).sum(axis, keepdims))

    def sigmoid_error(self, x: Array, logits: Array, scale: np.floating) -> Array:
        return self.result(self.Formula.elementwise("sigmoid_error", x, logits, scale))

    def step_size(self, optimizer: chainer.Optimizer, real: type[np.floating]) -> Array:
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


def portable_kernels(xp: ModuleType, threads: int) -> PortableKernels:
    """Imported late: one needs CuPy, and the other Numba, which is slow to load."""
    if xp is not np:
        from chainer_acvae.engines.kernels.portable.gpu import GpuKernels

        return GpuKernels()
    from chainer_acvae.engines.kernels.portable.cpu import CpuKernels

    return CpuKernels(threads)
