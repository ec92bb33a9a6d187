"""Describes a layer's product as a job. Each function gives the number of its pieces first, and
then arrays that must live until it is done."""

from typing import Any

import numba
import numpy as np
from numba import boolean, float32, int64

from chainer_acvae.engines.kernels.compiled import called, loop_for
from chainer_acvae.engines.kernels.portable import pieces
from chainer_acvae.engines.kernels.portable.memory import LINE, pointer
from chainer_acvae.engines.kernels.portable.tiles import PANEL, ROWS, SPARSE_PANEL, WORD

MATRIX = numba.types.Array(float32, 2, "A", readonly=True)
JOBS, STATE = numba.from_dtype(pieces.JOB)[::1], float32[:, :, ::1]
PIECE = 800_000  # multiply-adds: enough to outweigh handing it to another thread


@called
def row_length(columns: int) -> int:
    """An odd number of cache lines, so that a column does not crowd into a few cache sets."""
    return (-(-columns // LINE) | 1) * LINE


@called
def empty_aligned(rows: int, columns: int) -> np.ndarray:
    """An empty matrix whose rows start on cache lines, and may be written to the lines' ends."""
    length = row_length(columns)
    room = np.empty(rows * length + LINE, np.float32)
    start = -np.int64(room.ctypes.data) // 4 % LINE
    return room[start : start + rows * length].reshape(rows, length)[:, :columns]


@called
def as_aligned(matrix: np.ndarray) -> np.ndarray:
    """Whole lines of it may be read, since a line never crosses a page."""
    (rows, columns), start = matrix.shape, np.int64(matrix.ctypes.data)
    if matrix.strides[1] == 4 and (columns % LINE == 0 or (start | matrix.strides[0]) % 64 == 0):
        return matrix
    copy = empty_aligned(rows, columns)
    for i in range(rows):
        row = pointer(copy.ctypes.data + i * copy.strides[0])
        for j in range(columns):
            row[j] = matrix[i, j]
        for j in range(columns, columns + -columns % LINE):
            row[j] = 0
    return copy


@called
def _is_sparse(x: np.ndarray, outputs: int) -> bool:
    """A guess from the first rows will do, since skipping zeros changes no bit."""
    rows, count = min(len(x), 4), 0
    for i in range(rows):
        for k in range(x.shape[1]):
            count += x[i, k] != 0
    return 3 * count < rows * x.shape[1] and outputs > PANEL - LINE and x.strides[1] == 4


@called
def row_of(matrix: np.ndarray, i: int) -> Any:
    return pointer(np.int64(matrix.ctypes.data) + i * matrix.strides[0])


@called
def _row_masks(x: np.ndarray) -> np.ndarray:
    rows, columns = x.shape
    masks = np.empty((-(-columns // WORD), rows), np.int64)
    for i in range(rows):
        for number in range(len(masks)):
            part, word = row_of(x, i) + number * WORD, np.int64(0)
            for k in range(min(WORD, columns - number * WORD)):
                word |= np.int64(part[k] != 0) << k
            masks[number, i] = word
    return masks


@called
def _column_masks(x: np.ndarray) -> np.ndarray:
    rows, columns = x.shape
    masks = np.zeros((-(-rows // WORD), columns), np.int64)
    for i in range(rows):
        row, words, bit = row_of(x, i), masks[i // WORD], 1 << i % WORD
        for k in range(columns):
            words[k] |= bit if row[k] != 0 else 0
    return masks


@called
def _describe(job: Any, kind: int, x: np.ndarray, y: np.ndarray, state: np.ndarray) -> None:
    job.kind, job.rows, job.inputs, job.outputs = kind, len(x), x.shape[1], y.shape[1]
    job.x, job.x_row, job.x_step = x.ctypes.data, x.strides[0] // 4, x.strides[1] // 4
    job.y, job.y_row = y.ctypes.data, y.strides[0] // 4
    job.state, job.plane = state.ctypes.data, state.shape[2]


@called
def _cut(job: Any, height: int, width: int, depth: int, piece_width: int, least: int) -> int:
    """Pieces of equal height, and at least `least` rows where the width gives several."""
    across = -(-width // piece_width)
    rows = max(PIECE // (depth * min(width + 8, piece_width)), least if across > 3 else ROWS)
    rows = -(-height // (max(1, height // rows) * ROWS)) * ROWS
    job.height, job.width, job.piece_height, job.piece_width = height, width, rows, piece_width
    return -(-height // max(1, rows)) * across


@loop_for(JOBS, MATRIX, STATE, int64, boolean)
def forward(jobs: np.ndarray, x: np.ndarray, state: np.ndarray, outputs: int, tanh: bool) -> Any:
    job, (rows, inputs), sparse = jobs[0], x.shape, _is_sparse(x, outputs)
    y, masks = empty_aligned(rows, outputs), _row_masks(x if sparse else x[:0])
    _describe(job, pieces.SPARSE_FORWARD if sparse else pieces.FORWARD, x, y, state)
    job.tanh, job.extra, job.extra_row = tanh, masks.ctypes.data, rows
    count = _cut(job, rows, outputs, inputs + 8 * tanh, SPARSE_PANEL if sparse else PANEL, 100)
    return count, y, masks


@loop_for(JOBS, MATRIX, MATRIX, STATE, int64, boolean)
def backward(
    jobs: np.ndarray, x: np.ndarray, y: np.ndarray, state: np.ndarray, inputs: int, tanh: bool
) -> Any:
    """`x` is read only if it is a `tanh`."""
    job, x, y, out = (
        jobs[0],
        as_aligned(x) if tanh else x,
        as_aligned(y),
        empty_aligned(len(y), inputs),
    )
    _describe(job, pieces.BACKWARD, x, y, state)
    job.tanh, job.extra, job.extra_row = tanh, out.ctypes.data, out.strides[0] // 4
    return _cut(job, len(y), inputs, job.outputs + 2, PANEL, 100), out, x, y


@loop_for(JOBS, MATRIX, MATRIX, STATE, numba.types.UniTuple(float32, 4))
def learn(jobs: np.ndarray, x: np.ndarray, y: np.ndarray, state: np.ndarray, step: Any) -> Any:
    job, y, sparse = jobs[0], as_aligned(y), _is_sparse(x, y.shape[1])
    _describe(job, pieces.SPARSE_LEARN if sparse else pieces.LEARN, x, y, state)
    job.size, job.rate1, job.rate2, job.eps = step
    masks = _column_masks(x if sparse else x[:0])
    job.extra, job.extra_row, width = (
        masks.ctypes.data,
        job.inputs,
        SPARSE_PANEL if sparse else PANEL,
    )
    return _cut(job, job.inputs + 1, job.outputs, job.rows, width, ROWS), y, masks
