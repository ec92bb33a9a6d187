"""The fused kernels on a CPU, as jobs to be recorded. Each does as its namesake in `fused`."""

import collections
import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from threadpoolctl import threadpool_info

from chainer_acvae.core import Array, chainer
from chainer_acvae.engines.kernels import fused_jobs
from chainer_acvae.engines.kernels.portable import PortableKernels, Recording, jobs, keeps_denormals
from chainer_acvae.engines.kernels.portable.cpu_formulas import CpuFormula
from chainer_acvae.engines.kernels.portable.formulas import RECORDING
from chainer_acvae.engines.kernels.portable.jobs import Job, empty

LEAST_SHARE = 8_000  # of values, to be worth another thread
of = CpuFormula.of
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _inner_loop(ufunc: Any) -> tuple[int, object]:
    """The address of what NumPy knows of its loop for float32, and what keeps that alive."""
    capsule = ufunc._resolve_dtypes_and_context((np.dtype("f4"),) * ufunc.nargs)[1]
    ufunc._get_strided_loop(capsule)
    return _address_in(capsule, b"numpy_1.24_ufunc_call_info"), capsule


def _of_numpy(
    ufunc: np.ufunc, calls: Iterable[Sequence[np.ndarray]], sizes: list[int], strides: list[int]
) -> Job:
    table = np.array([[each.ctypes.data for each in (*call, call[0])[:3]] for call in calls])
    given: dict[str, Array] = {"x": table, "y": np.array(sizes), "out": np.array(strides)}
    return Job(fused_jobs.NUMPY, height=len(table), extra=_inner_loop(ufunc)[0], **given)


def _as_one_row(x: np.ndarray, out: np.ndarray) -> list[np.ndarray]:
    """Where their rows lie alike, one call serves them all, and passes over the gaps too."""
    if x.strides != out.strides:
        return [x, out]
    length = (len(x) - 1) * x.strides[0] // 4 + x.shape[1]
    return [as_strided(each, (1, length), each.strides) for each in (x, out)]


def _mapping(ufunc: np.ufunc, x: np.ndarray, out: np.ndarray) -> Job:
    x, out = _as_one_row(x, out)
    return _of_numpy(ufunc, zip(x, out, strict=True), [x.shape[1]], [x.strides[1], 4])


def _by_rows(kind: int, x: np.ndarray, out: np.ndarray, **fields: Array) -> Job:
    if kind != fused_jobs.PEAK:
        x, out = _as_one_row(x, out)
    fields |= {"x": x, "x_row": x.strides[0] // 4, "out": out, "out_row": out.strides[0] // 4}
    return Job(kind, height=len(x), width=x.shape[1], **fields)


class FusedRecorder(PortableKernels):
    engine, Formula = "fused", CpuFormula

    def __init__(self) -> None:
        # No more than OpenBLAS has started, or it would wait for the others for ever.
        counts = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
        shares = (
            fused_jobs.SHARE and keeps_denormals()
        )  # as those threads do, whatever this one does
        self._threads = min(counts, default=1) if shares else 1
        self._room = jobs.aligned_zeros(0)  # for one layer's gradient at a time
        self.spare: dict[tuple[int, int], list[memoryview]] = collections.defaultdict(list)

    def player(self, recording: Recording) -> Callable[[int], None]:
        return functools.partial(fused_jobs.play, np.array(recording.calls))

    def _shared(self, job_for: Callable[..., Job], *arrays: np.ndarray) -> None:
        """Each thread takes some rows of the arrays."""
        count = max(1, min(self._threads, len(arrays[0]), arrays[0].size // LEAST_SHARE))
        for parts in zip(*(np.array_split(array, count) for array in arrays), strict=True):
            jobs.record(RECORDING.get(), job_for(*parts)._replace(together=count), *parts)

    def _mapped(self, ufunc: np.ufunc, x: Array) -> CpuFormula:
        self._shared(functools.partial(_mapping, ufunc), of(x).value, out := empty(x.shape))
        return of(out)

    def exp(self, x: Array) -> CpuFormula:
        return self._mapped(np.exp, x)

    def log(self, x: Array) -> CpuFormula:
        return self._mapped(np.log, x)

    def sum(self, x: Array, axis: int, keepdims: bool = False) -> CpuFormula:
        """NumPy adds along a row pairwise, and down the columns in order."""
        if axis == 0:
            return super().sum(x, axis, keepdims)
        x, sums = of(x).value, CpuFormula("copy", (len(x), 1), [of(0)]).value
        job = _of_numpy(np.add, zip(sums, x, strict=True), [x.shape[1]], [0, x.strides[1], 0])
        jobs.record(RECORDING.get(), job, x, sums)
        return of(sums if keepdims else sums[:, 0])

    def log_softmax(self, logits: Array) -> CpuFormula:
        peak = of(empty((len(logits), 1)))
        self._shared(functools.partial(_by_rows, fused_jobs.PEAK), logits.value, peak.value)
        return logits - (peak + self.log(self.sum(self.exp(logits - peak), 1, keepdims=True)))

    def dot(self, a: Array, b: Array, out: np.ndarray | None = None) -> CpuFormula:
        a, b = of(a).value, of(b).value
        out = empty((len(a), b.shape[1])) if out is None else out
        strides = [0, 0, 0, *a.strides, *b.strides, *out.strides]
        job = _of_numpy(np.matmul, [(a, b, out)], [1, *a.shape, b.shape[1]], strides)
        jobs.record(RECORDING.get(), job, a, b, out)
        return of(out)

    matmul = dot

    def linear(self, x: Array, layer: chainer.Link, tanh: bool) -> CpuFormula:
        h = self.dot(x, layer.W.raw_array.T).value
        bias = np.broadcast_to(layer.b.raw_array, h.shape)
        self._shared(functools.partial(_by_rows, fused_jobs.BIAS), bias, h)
        if tanh:
            self._shared(functools.partial(_mapping, np.tanh), h, h)
        return of(h)

    def linear_backward(self, gradient: Array, layer: chainer.Link, tanh: Array) -> CpuFormula:
        out = self.dot(gradient, layer.W.raw_array).value
        if tanh is not None:
            self._shared(functools.partial(_by_rows, fused_jobs.THROUGH_TANH), tanh.value, out)
        return of(out)

    def sigmoid_error(self, x: Array, logits: Array, scale: np.floating) -> CpuFormula:
        odds = self.exp(logits).value
        job_for = functools.partial(_by_rows, fused_jobs.PIXEL_ERROR, size=np.array(scale))
        self._shared(job_for, of(x).value, odds)
        return of(odds)

    def learn(
        self, x: Array, layer: chainer.Link, gradient: Array, step: tuple[Array, ...]
    ) -> None:
        def adam(g: np.ndarray, weights: np.ndarray, m: np.ndarray, v: np.ndarray) -> Job:
            state: dict[str, Array] = {"x": g, "out": weights, "y": m, "extra": v}
            return Job(
                fused_jobs.ADAM, width=g.size, size=step[0], rates=np.array(step[1:]), **state
            )

        if len(self._room) < layer.W.size:
            self._room = jobs.aligned_zeros(layer.W.size)
        by_W = self.dot(gradient.T, x, self._room[: layer.W.size].reshape(layer.W.shape))
        for parameter, found in (layer.W, by_W), (layer.b, self.sum(gradient, 0)):
            moments = parameter.update_rule.state
            self._shared(adam, found.value, parameter.raw_array, moments["m"], moments["v"])

    def count_step(self, count: np.ndarray, *settings: float) -> np.ndarray:
        size = np.empty((), "float32")
        jobs.record(RECORDING.get(), Job(jobs.COUNT, x=count, out=size, rates=np.array(settings)))
        return size
