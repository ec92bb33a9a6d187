"""The portable kernels on a CPU: each call becomes jobs, which are done at once or recorded."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError
from chainer_acvae.engines.kernels.portable import (
    PortableKernels,
    Recording,
    jobs,
    keeps_denormals,
    team,
)
from chainer_acvae.engines.kernels.portable.formulas import RECORDING, Formula
from chainer_acvae.engines.kernels.portable.jobs import Job, empty, steps
from chainer_acvae.engines.kernels.portable.memory import LINE
from chainer_acvae.engines.kernels.portable.tiles import PANEL, ROWS, SPARSE_PANEL, WORD

# A piece is enough work to outweigh handing it to another thread.
PIECE_PRODUCTS, PIECE_VALUES, SHARING_ROWS = 800_000, 10_000, 100
WORTH_WAKING = 8  # pieces; with fewer, moving data between cores costs more than a helper saves
Cut = tuple[int, int, int, int, int, int]  # a job's kind, pieces, size, and each piece's size


def _do(job: Job) -> None:
    if recording := RECORDING.get():
        jobs.record(recording, job)
    else:
        team.alone(np.array([jobs.numbers(job)]))


def _by_rows(kind: int, shape: tuple[int, ...], rows: int = 0) -> Cut:
    height, width = shape
    rows = rows or -(-PIECE_VALUES // max(1, width))
    return kind, -(-height // rows), height, width, rows, width


def _by_panels(kind: int, height: int, width: int, depth: int) -> Cut:
    """For a product. Where the width gives several pieces, rows share a panel's weights."""
    panel = SPARSE_PANEL if kind in (jobs.SPARSE_FORWARD, jobs.SPARSE_LEARN) else PANEL
    least = ROWS if kind in (jobs.LEARN, jobs.SPARSE_LEARN) else SHARING_ROWS
    across = -(-width // panel)
    rows = max(PIECE_PRODUCTS // (depth * min(width + 8, panel)), least if across > 3 else ROWS)
    rows = max(1, -(-height // (max(1, height // rows) * ROWS))) * ROWS
    return kind, -(-height // rows) * across, height, width, rows, panel


def _in_rows(matrix: np.ndarray) -> np.ndarray:
    """With no gaps within a row."""
    if matrix.strides[1] == 4 or matrix.shape[1] == 1:
        return matrix
    return CpuFormula.of(matrix).take(np.arange(matrix.shape[1]), 1).value


def _in_lines(x: Any) -> np.ndarray:
    """Whole lines of it may be read, since a line never crosses a page."""
    matrix = _in_rows(CpuFormula.of(x).value)
    if matrix.shape[1] % LINE == 0 or (matrix.ctypes.data | matrix.strides[0]) % 64 == 0:
        return matrix
    return CpuFormula.elementwise("copy", matrix).value


def _as_matrix(array: np.ndarray) -> np.ndarray:
    return array if array.ndim > 1 else array.reshape(1, -1)


def _elementwise(kind: int, out: np.ndarray, *operands: np.ndarray) -> None:
    if out.ndim > 2:
        stacks = (np.broadcast_to(each, out.shape) for each in operands)
        for parts in zip(out, *stacks, strict=True):
            _elementwise(kind, *parts)
        return
    given = []
    for matrix in (_in_rows(_as_matrix(each)) for each in operands[:2]):
        given.append((matrix, matrix.strides[0] // 4 * (len(matrix) > 1), int(matrix.shape[1] > 1)))
    out = _as_matrix(out)
    first = *_by_rows(kind, out.shape), *given[0], *given[-1], *steps(out)[:2]
    _do(Job(*first, extra=operands[-1]))


def _sum(x: np.ndarray, axis: int, out: np.ndarray) -> None:
    if axis:  # each row's sum takes a lane
        sums = CpuFormula.of(x.T).sum(0).value
        return _elementwise(jobs.COPY, out, sums.reshape(out.shape))
    x = x if x.ndim == 3 else _in_rows(x[:, None] if x.ndim == 1 else x)[:, None]
    if x.strides[2] != 4 and x.shape[2] > 1:
        x = CpuFormula.elementwise("copy", x).value
    first = *_by_rows(jobs.SUM, x.shape[1:]), x, x.strides[1] // 4
    out_row, apart = _as_matrix(out).strides[-2] // 4, x.strides[0] // 4
    _do(Job(*first, out=out, out_row=out_row, depth=len(x), extra_row=apart))


class CpuFormula(Formula):
    """Each operation is a job of its own, since its small result stays in the cache."""

    module, empty = np, staticmethod(jobs.empty)

    @staticmethod
    def address(array: np.ndarray) -> int:
        return array.ctypes.data

    def write(self, out: np.ndarray) -> None:
        if self.operation == "join":
            for part, left, right in zip(self.operands, self.detail, self.detail[1:], strict=False):
                if part.operation == "array":
                    part = self.elementwise("copy", part)
                part.kept_in(out[:, left:right])
            return
        arrays = [x.detail if x.operation == "number" else x.value for x in self.operands]
        if self.operation == "sum":
            return _sum(arrays[0], self.detail[0], out)
        if self.operation == "rows":
            (table, line), first = self.detail, _by_rows(jobs.ROWS_OF, out.shape)
            job = Job(*first, *steps(arrays[0]), line, extra=table)
        elif self.operation == "columns":
            job = Job(*_by_rows(jobs.COLUMNS_OF, out.shape), *steps(arrays[0]), extra=self.detail)
        elif self.operation == "log_softmax":
            first, room = _by_rows(jobs.LOG_SOFTMAX, out.shape, len(out)), (out.shape[1], LINE)
            job = Job(*first, *steps(_in_rows(arrays[0])), extra=empty(room))
        else:
            return _elementwise(getattr(jobs, self.operation.upper()), out, *arrays)
        _do(job._replace(out=out, out_row=out.strides[0] // 4))


class _State:
    """Weights, bias and moments in the layout of `pieces`. Chainer holds views of them."""

    def __init__(self, inputs: int, outputs: int) -> None:
        rows, length = (inputs // LINE + 1) * LINE, jobs.row_length(outputs)
        planes = jobs.aligned_zeros(rows * 3 * length).reshape(rows, 3, length)
        self.W = [planes[:inputs, plane, :outputs].T for plane in range(3)]
        self.b = [planes[inputs, plane, :outputs] for plane in range(3)]
        self.fields: Any = {"weights": planes, "weights_row": 3 * length, "bias": self.b[0]}
        self.inputs, self.outputs, self._sparse = inputs, outputs, False

    def skips_zeros(self, x: np.ndarray) -> bool:
        """That changes no bit, so a guess from a few rows will do. A recording takes the last."""
        if self.outputs <= PANEL - LINE or x.strides[1] != 4:
            return False
        if not RECORDING.get():
            self._sparse = 3 * np.count_nonzero(x[:4]) < x[:4].size
        return self._sparse


def _masks(kind: int, x: np.ndarray) -> dict[str, Any]:
    """Words with a bit for each value that is not zero, along x's rows or down its columns."""
    length, count = x.shape[::-1] if kind == jobs.ROW_MASKS else x.shape
    words = empty((-(-length // WORD), 2 * count))
    first, row = _by_rows(kind, x.shape, WORD * (kind == jobs.COLUMN_MASKS)), words.strides[0] // 8
    _do(Job(*first, *steps(x), out=words, out_row=row))
    return {"extra": words, "extra_row": row}


class CpuKernels(PortableKernels):
    """They give NumPy's own arrays, unless a step is being recorded."""

    Formula = CpuFormula

    def __init__(self, threads: int) -> None:
        if not keeps_denormals():
            raise AcvaeError(
                "--engine portable needs denormal numbers, and a library in this process has "
                "set the processor to flush them"
            )
        self._threads, self._local = threads, threading.local()
        self._states: dict[Any, _State] = {}
        self._learning: dict[_State, Job] = {}  # recorded since the last WAIT
        self.spare: dict[tuple[int, int], list[Any]] = collections.defaultdict(list)

    def result(self, formula: Any) -> Any:
        return CpuFormula.of(formula) if RECORDING.get() else CpuFormula.of(formula).value

    def _share(self, calls: np.ndarray, worth_it: bool, times: int) -> None:
        if not hasattr(self._local, "team"):
            self._local.team = team.Team(self._threads)
        self._local.team.do(calls, times, worth_it)

    def _product(self, job: Job) -> None:
        if RECORDING.get() or job.pieces < WORTH_WAKING:
            return _do(job)
        self._share(np.array([jobs.numbers(job), Job(jobs.WAIT)]), True, 1)

    def _wait(self) -> None:
        _do(Job(jobs.WAIT))
        self._learning.clear()

    @contextlib.contextmanager
    def recording(self) -> Iterator[Recording]:
        with super().recording() as recording:
            try:
                yield recording
            finally:
                self._wait()

    def player(self, recording: Recording) -> Callable[[int], None]:
        calls = np.array(recording.calls)
        return functools.partial(self._share, calls, calls[:, 1].max() >= WORTH_WAKING)

    def _state(self, layer: Any) -> _State:
        W, b, state = layer.W, layer.b, self._states.get(layer)
        if not (state and W.raw_array is state.W[0] and b.raw_array is state.b[0]):
            state = _State(*W.shape[::-1])
            state.W[0][...], state.b[0][...] = W.array, b.array
            W.array, b.array, self._states[layer] = state.W[0], state.b[0], state
        if state in self._learning:
            self._wait()
        return state

    def linear(self, x: Any, layer: Any, tanh: bool) -> Any:
        x, state = CpuFormula.of(x).value, self._state(layer)
        masks = _masks(jobs.ROW_MASKS, x) if state.skips_zeros(x) else {}
        return self._forward(x, state.inputs, state.outputs, tanh, **state.fields, **masks)

    def dot(self, a: Any, b: Any) -> Any:
        b, bias = _in_lines(b), jobs.aligned_zeros(jobs.row_length(b.shape[1]))
        fields = {"weights": b, "weights_row": b.strides[0] // 4, "bias": bias}
        return self._forward(CpuFormula.of(a).value, len(b), b.shape[1], False, **fields)

    matmul = dot

    def _forward(self, x: np.ndarray, inputs: int, outputs: int, tanh: bool, **fields: Any) -> Any:
        if x.shape[1] != inputs:
            raise ValueError(f"a layer of {inputs} inputs is given {x.shape[1]}")
        kind = jobs.SPARSE_FORWARD if "extra" in fields else jobs.FORWARD
        first, y = _by_panels(kind, len(x), outputs, inputs + 8 * tanh), empty((len(x), outputs))
        self._product(Job(*first, *steps(x), *steps(y), depth=inputs, tanh=int(tanh), **fields))
        return self.result(y)

    def linear_backward(self, gradient: Any, layer: Any, tanh: Any) -> Any:
        y, state = _in_lines(gradient), self._state(layer)
        x, out = y if tanh is None else _in_lines(tanh), empty((len(y), state.inputs))
        first = _by_panels(jobs.BACKWARD, len(y), state.inputs, state.outputs + 2)
        given = *first, *steps(x), *steps(y), *steps(out)[:2]
        self._product(Job(*given, state.outputs, tanh=int(tanh is not None), **state.fields))
        return self.result(out)

    def learn(self, x: Any, layer: Any, gradient: Any, step: Any) -> None:
        x, y, state = CpuFormula.of(x).value, _in_lines(gradient), self._state(layer)
        for parameter, (_, m, v) in (layer.W, state.W), (layer.b, state.b):
            moments = parameter.update_rule.state
            if moments["m"] is not m or moments["v"] is not v:
                m[...], v[...] = moments["m"], moments["v"]
                moments.update(m=m, v=v)
        masks = _masks(jobs.COLUMN_MASKS, x) if state.skips_zeros(x) else {}
        kind = jobs.SPARSE_LEARN if masks else jobs.LEARN
        first = _by_panels(kind, state.inputs + 1, state.outputs, len(x))
        adam: Any = {"size": np.asarray(step[0], "f4"), "rates": np.array(step[1:], "f4")}
        job = Job(*first, *steps(x), *steps(y), depth=len(x), **state.fields, **masks, **adam)
        self._product(job)
        if RECORDING.get():
            self._learning[state] = job  # no other job may take its arrays

    def log_softmax(self, logits: Any) -> Any:
        return self.result(CpuFormula.elementwise("log_softmax", logits))

    def count_step(self, count: np.ndarray, *settings: float) -> np.ndarray:
        size = np.empty((), "float32")
        _do(Job(jobs.COUNT, x=count, out=size, rates=np.array(settings)))
        return size
