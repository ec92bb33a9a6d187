"""The portable kernels on a CPU: each call becomes jobs, which are done at once or recorded."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np

from chainer_acvae.core import AcvaeError, Array, chainer
from chainer_acvae.engines.kernels.portable import (
    PortableKernels,
    Recording,
    jobs,
    keeps_denormals,
    team,
)
from chainer_acvae.engines.kernels.portable.cpu_formulas import (
    CpuFormula,
    Cut,
    by_rows,
    do,
    in_rows,
)
from chainer_acvae.engines.kernels.portable.formulas import RECORDING
from chainer_acvae.engines.kernels.portable.jobs import Job, empty, steps
from chainer_acvae.engines.kernels.portable.memory import LINE
from chainer_acvae.engines.kernels.portable.tiles import PANEL, ROWS, SPARSE_PANEL, WORD

# A piece is enough work to outweigh handing it to another thread.
PIECE_PRODUCTS, SHARING_ROWS = 800_000, 100
TANH_PRODUCTS = 8  # a tanh costs about so many
WORTH_WAKING = 8  # pieces; with fewer, moving data between cores costs more than a helper saves


def _by_panels(kind: int, height: int, width: int, depth: int) -> Cut:
    """For a product. Where the width gives several pieces, rows share a panel's weights."""
    panel = SPARSE_PANEL if kind in (jobs.SPARSE_FORWARD, jobs.SPARSE_LEARN) else PANEL
    least = ROWS if kind in (jobs.LEARN, jobs.SPARSE_LEARN) else SHARING_ROWS
    across = -(-width // panel)
    rows = max(PIECE_PRODUCTS // (depth * min(width + 8, panel)), least if across > 3 else ROWS)
    rows = max(1, -(-height // (max(1, height // rows) * ROWS))) * ROWS
    return kind, -(-height // rows) * across, height, width, rows, panel


def _in_lines(x: Array) -> np.ndarray:
    """Whole lines of it may be read, since a line never crosses a page."""
    matrix = in_rows(CpuFormula.of(x).value)
    if matrix.shape[1] % LINE == 0 or (matrix.ctypes.data | matrix.strides[0]) % 64 == 0:
        return matrix
    return CpuFormula.elementwise("copy", matrix).value


class _State:
    """Weights, bias and moments in the layout of `pieces`. Chainer holds views of them."""

    def __init__(self, inputs: int, outputs: int) -> None:
        rows, length = (inputs // LINE + 1) * LINE, jobs.row_length(outputs)
        planes = jobs.aligned_zeros(rows * 3 * length).reshape(rows, 3, length)
        self.W = [planes[:inputs, plane, :outputs].T for plane in range(3)]
        self.b = [planes[inputs, plane, :outputs] for plane in range(3)]
        self.fields: dict[str, Array] = {
            "weights": planes,
            "weights_row": 3 * length,
            "bias": self.b[0],
        }
        self.inputs, self.outputs, self._sparse = inputs, outputs, False

    def skips_zeros(self, x: np.ndarray) -> bool:
        """That changes no bit, so a guess from a few rows will do. A recording takes the last."""
        if self.outputs <= PANEL - LINE or x.strides[1] != 4:
            return False
        if not RECORDING.get():
            self._sparse = bool(3 * np.count_nonzero(x[:4]) < x[:4].size)
        return self._sparse


def _masks(kind: int, x: np.ndarray) -> dict[str, Array]:
    """Words with a bit for each value that is not zero, along x's rows or down its columns."""
    along_rows = kind == jobs.ROW_MASKS
    length, count = x.shape[::-1] if along_rows else x.shape
    words = empty((-(-length // WORD), 2 * count))
    cut = by_rows(kind, x.shape) if along_rows else by_rows(kind, x.shape, WORD)
    row = words.strides[0] // 8
    do(Job(*cut, *steps(x), out=words, out_row=row))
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
        self._states: dict[chainer.Link, _State] = {}
        self._learning: dict[_State, Job] = {}  # recorded since the last WAIT
        self.spare: dict[tuple[int, int], list[memoryview]] = collections.defaultdict(list)

    def result(self, formula: Array) -> Array:
        return CpuFormula.of(formula) if RECORDING.get() else CpuFormula.of(formula).value

    def _share(self, calls: np.ndarray, worth_it: bool, times: int) -> None:
        if not hasattr(self._local, "team"):
            self._local.team = team.Team(self._threads)
        self._local.team.do(calls, times, worth_it)

    def _product(self, job: Job) -> None:
        if RECORDING.get() or job.pieces < WORTH_WAKING:
            return do(job)
        self._share(np.array([jobs.numbers(job), Job(jobs.WAIT)]), True, 1)

    def _wait(self) -> None:
        do(Job(jobs.WAIT))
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

    def adopt(self, layer: chainer.Link) -> None:
        self._state(layer)

    def _state(self, layer: chainer.Link) -> _State:
        W, b, state = layer.W, layer.b, self._states.get(layer)
        if not (state and W.raw_array is state.W[0] and b.raw_array is state.b[0]):
            state = _State(*W.shape[::-1])
            state.W[0][...], state.b[0][...] = W.array, b.array
            W.array, b.array, self._states[layer] = state.W[0], state.b[0], state
        if state in self._learning:
            self._wait()
        return state

    def linear(self, x: Array, layer: chainer.Link, tanh: bool) -> Array:
        x, state = CpuFormula.of(x).value, self._state(layer)
        masks = _masks(jobs.ROW_MASKS, x) if state.skips_zeros(x) else {}
        return self._forward(x, state.inputs, state.outputs, tanh, **state.fields, **masks)

    def dot(self, a: Array, b: Array) -> Array:
        b, bias = _in_lines(b), jobs.aligned_zeros(jobs.row_length(b.shape[1]))
        fields = {"weights": b, "weights_row": b.strides[0] // 4, "bias": bias}
        return self._forward(CpuFormula.of(a).value, len(b), b.shape[1], False, **fields)

    matmul = dot

    def _forward(
        self, x: np.ndarray, inputs: int, outputs: int, tanh: bool, **fields: Array
    ) -> Array:
        if x.shape[1] != inputs:
            raise ValueError(f"a layer of {inputs} inputs is given {x.shape[1]}")
        kind = jobs.SPARSE_FORWARD if "extra" in fields else jobs.FORWARD
        work = inputs + TANH_PRODUCTS if tanh else inputs
        cut, y = _by_panels(kind, len(x), outputs, work), empty((len(x), outputs))
        self._product(Job(*cut, *steps(x), *steps(y), depth=inputs, tanh=int(tanh), **fields))
        return self.result(y)

    def linear_backward(self, gradient: Array, layer: chainer.Link, tanh: Array) -> Array:
        y, state = _in_lines(gradient), self._state(layer)
        x, out = y if tanh is None else _in_lines(tanh), empty((len(y), state.inputs))
        cut = _by_panels(jobs.BACKWARD, len(y), state.inputs, state.outputs + 2)
        given = *cut, *steps(x), *steps(y), *steps(out)[:2]
        self._product(Job(*given, state.outputs, tanh=int(tanh is not None), **state.fields))
        return self.result(out)

    def learn(
        self, x: Array, layer: chainer.Link, gradient: Array, step: tuple[Array, ...]
    ) -> None:
        x, y, state = CpuFormula.of(x).value, _in_lines(gradient), self._state(layer)
        for parameter, (_, m, v) in (layer.W, state.W), (layer.b, state.b):
            moments = parameter.update_rule.state
            if moments["m"] is not m or moments["v"] is not v:
                m[...], v[...] = moments["m"], moments["v"]
                moments.update(m=m, v=v)
        masks = _masks(jobs.COLUMN_MASKS, x) if state.skips_zeros(x) else {}
        kind = jobs.SPARSE_LEARN if masks else jobs.LEARN
        cut = _by_panels(kind, state.inputs + 1, state.outputs, len(x))
        adam: dict[str, Array] = {
            "size": np.asarray(step[0], "f4"),
            "rates": np.array(step[1:], "f4"),
        }
        job = Job(*cut, *steps(x), *steps(y), depth=len(x), **state.fields | masks | adam)
        self._product(job)
        if RECORDING.get():
            self._learning[state] = job  # no other job may take its arrays

    def log_softmax(self, logits: Array) -> Array:
        return self.result(CpuFormula.elementwise("log_softmax", logits))

    def count_step(self, count: np.ndarray, *settings: float) -> np.ndarray:
        size = np.empty((), "float32")
        do(Job(jobs.COUNT, x=count, out=size, rates=np.array(settings)))
        return size
