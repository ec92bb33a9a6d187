"""A formula on a CPU becomes jobs, which are done at once or recorded."""

from types import ModuleType
from typing import ClassVar

import numpy as np

from chainer_acvae.engines.kernels.portable import jobs
from chainer_acvae.engines.kernels.portable.formulas import RECORDING, Formula
from chainer_acvae.engines.kernels.portable.jobs import Job, empty, steps
from chainer_acvae.engines.kernels.portable.memory import LINE

PIECE_VALUES = 10_000  # enough work to outweigh handing it to another thread
Cut = tuple[int, int, int, int, int, int]  # a job's kind, pieces, size, and each piece's size


def do(job: Job) -> None:
    if recording := RECORDING.get():
        jobs.record(recording, job)
    else:
        from chainer_acvae.engines.kernels.portable import team  # which fused need not compile

        team.alone(np.array([jobs.numbers(job)]))


def by_rows(kind: int, shape: tuple[int, ...], rows: int = 0) -> Cut:
    height, width = shape
    rows = rows or -(-PIECE_VALUES // max(1, width))
    return kind, -(-height // rows), height, width, rows, width


def in_rows(matrix: np.ndarray) -> np.ndarray:
    """With no gaps within a row."""
    if matrix.strides[1] == 4 or matrix.shape[1] == 1:
        return matrix
    return CpuFormula.of(matrix).take(np.arange(matrix.shape[1]), 1).value


def _as_matrix(array: np.ndarray) -> np.ndarray:
    return array if array.ndim > 1 else array.reshape(1, -1)


def _elementwise(kind: int, out: np.ndarray, *operands: np.ndarray) -> None:
    if out.ndim > 2:
        stacks = (np.broadcast_to(each, out.shape) for each in operands)
        for parts in zip(out, *stacks, strict=True):
            _elementwise(kind, *parts)
        return
    given = []
    for matrix in (in_rows(_as_matrix(each)) for each in operands[:2]):
        row = matrix.strides[0] // 4 if len(matrix) > 1 else 0  # a step of 0 repeats a value
        step = 1 if matrix.shape[1] > 1 else 0
        given.append((matrix, row, step))
    out = _as_matrix(out)
    cut = *by_rows(kind, out.shape), *given[0], *given[-1], *steps(out)[:2]
    do(Job(*cut, extra=operands[-1]))


def _sum(x: np.ndarray, axis: int, out: np.ndarray) -> None:
    if axis:  # each row's sum takes a lane
        sums = CpuFormula.of(x.T).sum(0).value
        return _elementwise(jobs.COPY, out, sums.reshape(out.shape))
    x = x if x.ndim == 3 else in_rows(x[:, None] if x.ndim == 1 else x)[:, None]
    if x.strides[2] != 4 and x.shape[2] > 1:
        x = CpuFormula.elementwise("copy", x).value
    cut = *by_rows(jobs.SUM, x.shape[1:]), x, x.strides[1] // 4
    out_row, apart = _as_matrix(out).strides[-2] // 4, x.strides[0] // 4
    do(Job(*cut, out=out, out_row=out_row, depth=len(x), extra_row=apart))


class CpuFormula(Formula):
    """Each operation is a job of its own, since its small result stays in the cache."""

    module: ClassVar[ModuleType] = np
    empty = staticmethod(jobs.empty)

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
            (table, line), cut = self.detail, by_rows(jobs.ROWS_OF, out.shape)
            job = Job(*cut, *steps(arrays[0]), line, extra=table)
        elif self.operation == "columns":
            job = Job(*by_rows(jobs.COLUMNS_OF, out.shape), *steps(arrays[0]), extra=self.detail)
        elif self.operation == "log_softmax":
            cut, room = by_rows(jobs.LOG_SOFTMAX, out.shape, len(out)), (out.shape[1], LINE)
            job = Job(*cut, *steps(in_rows(arrays[0])), extra=empty(room))
        else:
            return _elementwise(getattr(jobs, self.operation.upper()), out, *arrays)
        do(job._replace(out=out, out_row=out.strides[0] // 4))
