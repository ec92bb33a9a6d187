"""A job is one call of a kernel on a CPU, written as whole numbers so that a list can hold it."""

import math
import weakref
from typing import NamedTuple

import numpy as np

from chainer_acvae.core import Array
from chainer_acvae.engines.kernels.portable import Recording
from chainer_acvae.engines.kernels.portable.formulas import RECORDING
from chainer_acvae.engines.kernels.portable.memory import LINE

WAIT, LEARN, SPARSE_LEARN = range(3)  # other jobs may pass one that learns, up to the next WAIT
FORWARD, SPARSE_FORWARD, BACKWARD, ROW_MASKS, COLUMN_MASKS = range(3, 8)
COUNT, LOG_SOFTMAX, ROWS_OF, COLUMNS_OF, SUM = range(8, 13)
ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, EQUAL, LARGER = range(13, 20)
COPY, MAGNITUDE, EXP, LOG, SIGMOID_ERROR = range(20, 25)


class Job(NamedTuple):
    """Its result is `height` × `width`, and is cut into pieces that any thread may take.

    An array stands for its address. `_row` and `_step` are its steps, in floats, between rows and
    along a row. In a layer's jobs, x is the input, and y the output or that output's gradient.
    """

    kind: int
    pieces: int = 1
    height: int = 1
    width: int = 1
    piece_height: int = 1
    piece_width: int = 1
    x: Array = 0
    x_row: int = 0
    x_step: int = 0
    y: Array = 0
    y_row: int = 0
    y_step: int = 0
    out: Array = 0
    out_row: int = 0
    depth: int = 0  # how many terms each result adds up
    extra: Array = 0
    extra_row: int = 0
    weights: Array = 0
    weights_row: int = 0
    bias: Array = 0
    tanh: int = 0
    size: Array = 0  # of Adam's step
    rates: Array = 0
    together: int = 0  # on the fused engine, so many jobs in a row are done at once


JOB = np.dtype([(name, "i8") for name in Job._fields])


def numbers(job: Job) -> list[int]:
    return [each.ctypes.data if isinstance(each, np.ndarray) else each for each in job]


def record(recording: Recording, job: Job, *also_used: np.ndarray) -> None:
    recording.calls.append(numbers(job))
    recording.kept += [_memory(each) for each in (*job, *also_used) if isinstance(each, np.ndarray)]


def _memory(array: np.ndarray) -> object:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if array.base is None else array.base


def steps(matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    return matrix, matrix.strides[0] // 4, matrix.strides[1] // 4


def row_length(columns: int) -> int:
    """An odd number of cache lines, so that a column does not crowd into a few cache sets."""
    return (-(-columns // LINE) | 1) * LINE


def aligned_zeros(count: int) -> np.ndarray:
    room = np.zeros(count + LINE, np.float32)
    start = -room.ctypes.data // 4 % LINE
    return room[start : start + count]


def empty(shape: tuple[int, ...]) -> np.ndarray:
    """Its rows start on cache lines, and may be read and written to the lines' ends.

    A recording uses the memory of a dead array again, which is likely to be in the cache.
    """
    rows, columns = math.prod(shape[:-1]), shape[-1] if shape else 1
    length = row_length(columns)
    if recording := RECORDING.get():
        spare = recording.kernels.spare[rows, columns]
        room = spare.pop() if spare else aligned_zeros(rows * length).data
        weakref.finalize(flat := np.frombuffer(room, np.float32), spare.append, room)
    else:
        flat = aligned_zeros(rows * length)
    return flat.reshape(rows, length)[:, :columns].reshape(shape)
