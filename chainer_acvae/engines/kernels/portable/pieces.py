"""Computes a piece of a job. A layer's three products are here, and the other jobs in `arrays`.

A layer's state has a row for each input and a last one for the bias. Each row holds the weights
and then Adam's two moments, each a third of the row and padded with zeros to whole cache lines.
"""

import numpy as np

from chainer_acvae.engines.kernels.compiled import called, inlined, inlined_by_numba
from chainer_acvae.engines.kernels.portable import arrays, elementary, jobs
from chainer_acvae.engines.kernels.portable.jobs import Job
from chainer_acvae.engines.kernels.portable.memory import (
    LINE,
    REGISTER,
    Pointer,
    along,
    integers,
    load,
    load_first,
    pointer,
    scratch,
    store,
    transpose,
    zeros,
)
from chainer_acvae.engines.kernels.portable.tiles import (
    PANEL,
    ROWS,
    SPARSE_PANEL,
    WORD,
    sparse_tile,
    tile,
)
from chainer_acvae.engines.kernels.portable.vectors import Lanes, nonzero_bits

DEPTH = 96  # rows of a panel that stay in the first-level cache
PANEL_FLOATS, TILE_FLOATS = DEPTH * PANEL, ROWS * max(PANEL, SPARSE_PANEL)


@inlined_by_numba
def compute(job: Job, piece: int) -> None:
    """One piece of a job. They are numbered down each column."""
    kind, down = job.kind, -(-job.height // job.piece_height)
    top, left = piece % down * job.piece_height, piece // down * job.piece_width
    height, width = min(job.piece_height, job.height - top), min(job.piece_width, job.width - left)
    if kind >= jobs.ROWS_OF:
        arrays.compute(job, top, height)
    elif kind == jobs.FORWARD:
        _forward(job, top, height, left, width)
    elif kind == jobs.SPARSE_FORWARD:
        _sparse_forward(job, top, height, left, width)
    elif kind == jobs.BACKWARD:
        _backward(job, top, height, left, width)
    elif kind <= jobs.SPARSE_LEARN:
        weights = min(height, job.height - 1 - top)
        if kind == jobs.LEARN:
            _learn(job, top, weights, left, width)
        else:
            _sparse_learn(job, top, weights, left, width)
        if weights < height:
            _learn_bias(job, left, width)
    elif kind == jobs.ROW_MASKS:
        _row_masks(job, top, height)
    elif kind == jobs.COLUMN_MASKS:
        _column_masks(job, top, height)
    elif kind == jobs.LOG_SOFTMAX:
        arrays.log_softmax(job)
    else:
        arrays.count_step(job)


@called
def _row_masks(job: Job, top: int, height: int) -> None:
    for i in range(top, top + height):
        x = pointer(job.x) + i * job.x_row
        for start in range(0, job.width, WORD):
            word = 0
            for j in range(start, min(start + WORD, job.width), LINE):
                line = load_first(x + j, min(LINE, job.width - j), zeros(LINE))
                word |= nonzero_bits(line) << j - start
            integers(job.out)[start // WORD * job.out_row + i] = word


@called
def _column_masks(job: Job, top: int, height: int) -> None:
    """A piece is WORD rows."""
    words, width = integers(job.out) + top // WORD * job.out_row, job.width
    for i in range(height):
        row, bit = pointer(job.x) + (top + i) * job.x_row, np.uint64(1 << i)
        for k in range(width):
            words[k] = words[k] & (bit - np.uint64(1)) | (bit if row[k] != 0 else np.uint64(0))


@called
def _forward(job: Job, top: int, height: int, left: int, width: int) -> None:
    x, y = pointer(job.x) + top * job.x_row, pointer(job.y) + (top * job.y_row + left)
    weights, step = pointer(job.weights) + left, job.weights_row
    for k in range(0, job.depth, DEPTH):
        for i in range(0, height, ROWS):
            a = x + (i * job.x_row + k * job.x_step), job.x_row, job.x_step
            b, c = (weights + k * step, step), (y + i * job.y_row, job.y_row)
            next_rows = weights + (k + DEPTH + i * (DEPTH - DEPTH // 8) // height) * step, step
            tile(a, b, c, height - i, width, min(DEPTH, job.depth - k), k > 0, next_rows)
    _activate(job, y, height, left, width)


@called
def _sparse_forward(job: Job, top: int, height: int, left: int, width: int) -> None:
    """`extra` holds the masks of x's rows."""
    y, weights = pointer(job.y) + (top * job.y_row + left), pointer(job.weights) + left
    a, step = (pointer(job.x) + top * job.x_row, job.x_row, 1), job.weights_row
    masks, next_rows = (integers(job.extra) + top, job.extra_row), (weights, step, job.depth)
    sparse_tile(a, (weights, step), (y, job.y_row), height, width, job.depth, masks, next_rows)
    _activate(job, y, height, left, width)


@called
def _activate(job: Job, y: Pointer, height: int, left: int, width: int) -> None:
    bias = pointer(job.bias) + left
    for i in range(height):
        along(width, _add_bias, (y + i * job.y_row, bias, job.tanh))


@inlined
def _add_bias(j: int, like: Lanes, arguments: tuple) -> None:
    y, bias, tanh = arguments
    h = (load(y + j, like) + 0) + load(bias + j, like)
    store(y + j, elementary.tanh(h) if tanh else h)


@called
def _backward(job: Job, top: int, height: int, left: int, width: int) -> None:
    """Writes the gradient for x to `out`."""
    panel, step, out_row = scratch(PANEL_FLOATS), job.weights_row, job.out_row
    y, out = pointer(job.y) + top * job.y_row, pointer(job.out) + (top * out_row + left)
    for k in range(0, job.depth, DEPTH):
        weights, depth = pointer(job.weights) + (left * step + k), min(DEPTH, job.depth - k)
        for j in range(0, -(-width // LINE) * LINE, REGISTER):
            for d in range(0, depth, REGISTER):
                transpose(weights + (j * step + d), step, panel + (d * PANEL + j), PANEL)
        for i in range(0, height, ROWS):
            a, c = (y + (i * job.y_row + k), job.y_row, 1), (out + i * out_row, out_row)
            next_rows = (
                weights + (DEPTH + (i & 1) * 2 * LINE + i * (PANEL - LINE) // height * step),
                step,
            )
            tile(a, (panel, PANEL), c, height - i, width, depth, k > 0, next_rows)
    x = pointer(job.x) + (top * job.x_row + left)
    for i in range(height):
        along(width, _through_tanh, (out + i * out_row, x + i * job.x_row, job.tanh))


@inlined
def _through_tanh(j: int, like: Lanes, arguments: tuple) -> None:
    out, x, tanh = arguments
    gradient = load(out + j, like) + 0
    if tanh:
        gradient = gradient * (1 - load(x + j, like) * load(x + j, like))
    store(out + j, gradient)


@called
def _learn(job: Job, top: int, height: int, left: int, width: int) -> None:
    """Adam takes each tile of the gradient while it is in cache."""
    found, step = scratch(TILE_FLOATS), job.weights_row
    b = pointer(job.y) + left, job.y_row
    for i in range(top, top + height, ROWS):
        a, rows = (pointer(job.x) + i * job.x_step, job.x_step, job.x_row), top + height - i
        state = pointer(job.weights) + (i * step + left)
        tile(a, b, (found, PANEL), rows, width, job.depth, False, (state, step // 3))
        for row in range(min(ROWS, rows)):
            _adam(job, found + row * PANEL, state + row * step, width)


@called
def _sparse_learn(job: Job, top: int, height: int, left: int, width: int) -> None:
    """`extra` holds the masks of x's columns."""
    found, step = scratch(TILE_FLOATS), job.weights_row
    b, c = (pointer(job.y) + left, job.y_row), (found, SPARSE_PANEL)
    for i in range(top, top + height, ROWS):
        a, rows = (pointer(job.x) + i, 1, job.x_row), min(ROWS, top + height - i)
        state = pointer(job.weights) + (i * step + left)
        masks, next_rows = (integers(job.extra) + i, job.extra_row), state + ROWS * step
        sparse_tile(a, b, c, rows, width, job.depth, masks, (next_rows, step // 3, 3 * ROWS))
        for row in range(rows):
            _adam(job, found + row * SPARSE_PANEL, state + row * step, width)


@called
def _learn_bias(job: Job, left: int, width: int) -> None:
    found, bias = scratch(LINE), pointer(job.bias)
    for j in range(left, left + width, LINE):
        total = zeros(LINE)
        for i in range(job.depth):
            total = total + load(pointer(job.y) + (i * job.y_row + j), total)
        store(found, total)
        _adam(job, found, bias + j, LINE)


@called
def _adam(job: Job, gradient: Pointer, w: Pointer, width: int) -> None:
    rates, third = pointer(job.rates), job.weights_row // 3
    step = pointer(job.size)[0], rates[0], rates[1], rates[2]
    along(width, _move, (gradient, w, w + third, w + 2 * third, step))


@inlined
def _move(j: int, like: Lanes, arguments: tuple) -> None:
    gradient, w, m, v, step = arguments
    before = load(w + j, like), load(m + j, like), load(v + j, like)
    after = elementary.adam(load(gradient + j, like), before[0], before[1], before[2], step)
    store(w + j, after[0])
    store(m + j, after[1])
    store(v + j, after[2])
