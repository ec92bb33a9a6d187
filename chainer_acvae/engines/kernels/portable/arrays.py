"""Elementwise functions and sums of whole matrices."""

from typing import Any

import numpy as np
from numba import float32, int64

from chainer_acvae.engines.kernels.compiled import inlined, loop_for
from chainer_acvae.engines.kernels.portable import elementary
from chainer_acvae.engines.kernels.portable.jobs import MATRIX, as_aligned, empty_aligned, row_of
from chainer_acvae.engines.kernels.portable.memory import LINE, along, load, pointer, store, zeros

EXP, LOG = range(2)


@loop_for(int64, MATRIX)
def apply(function: int, x: np.ndarray) -> np.ndarray:
    rows, columns = x.shape
    room = np.ones(x.size + LINE, np.float32)
    out, values = room[: x.size].reshape(rows, columns), pointer(room.ctypes.data)
    for i in range(rows):
        for j in range(columns):
            out[i, j] = x[i, j]
    for j in range(0, x.size, LINE):
        line = load(values + j, zeros(LINE))
        store(values + j, elementary.exp(line) if function == EXP else elementary.log(line))
    return out


@inlined
def _sigmoid_error(j: int, like: Any, arguments: Any) -> None:
    x, logits, out, scale = arguments
    store(out + j, elementary.sigmoid_error(load(x + j, like), load(logits + j, like), scale))


@loop_for(MATRIX, MATRIX, float32)
def sigmoid_error(x: np.ndarray, logits: np.ndarray, scale: np.floating) -> Any:
    (rows, columns), x, logits = x.shape, as_aligned(x), as_aligned(logits)
    out = empty_aligned(rows, columns)
    for i in range(rows):
        row = row_of(out, i)
        along(columns, _sigmoid_error, (row_of(x, i), row_of(logits, i), row, scale))
        for j in range(columns, columns + -columns % LINE):
            row[j] = 0
    return out, x, logits  # Numba would free the copies after their last use by name


@loop_for(MATRIX)
def column_sums(x: np.ndarray) -> np.ndarray:
    total = np.zeros(x.shape[1], np.float32)
    for i in range(len(x)):
        for j in range(len(total)):
            total[j] += x[i, j]
    return total


@loop_for(MATRIX)
def log_softmax(logits: np.ndarray) -> np.ndarray:
    rows, columns = logits.shape
    shifted, totals = np.empty((rows, columns), np.float32), np.zeros((rows, 1), np.float32)
    for i in range(rows):
        peak = logits[i, 0]
        for j in range(1, columns):
            peak = max(peak, logits[i, j])
        for j in range(columns):
            shifted[i, j] = logits[i, j] - peak
    odds = apply(EXP, shifted)
    for i in range(rows):
        for j in range(columns):
            totals[i, 0] += odds[i, j]
    logs = apply(LOG, totals)
    for i in range(rows):
        for j in range(columns):
            shifted[i, j] -= logs[i, 0]
    return shifted
