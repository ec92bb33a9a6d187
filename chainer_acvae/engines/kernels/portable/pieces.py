"""A layer's three products, cut into pieces that any thread may take in any order.

A layer's state has a row for each input and a last one for the bias. Each row holds the weights
and then Adam's two moments, `plane` floats apart and padded with zeros to whole cache lines.
"""

from typing import Any

import numpy as np

from chainer_acvae.engines.kernels.compiled import called, inlined, inlined_by_numba
from chainer_acvae.engines.kernels.portable import elementary
from chainer_acvae.engines.kernels.portable.memory import (
    LINE,
    REGISTER,
    along,
    integers,
    load,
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
    sparse_tile,
    tile,
)

FORWARD, SPARSE_FORWARD, BACKWARD, LEARN, SPARSE_LEARN = range(5)
DEPTH = 96  # rows of a panel that stay in the first-level cache
PANEL_FLOATS, TILE_FLOATS = DEPTH * PANEL, ROWS * max(PANEL, SPARSE_PANEL)

# x is the layer's input, and y its output or that output's gradient. Steps are in floats.
JOB = np.dtype(
    [
        *((name, "i8") for name in ("kind", "tanh", "rows", "inputs", "outputs", "state", "plane")),
        *((name, "i8") for name in ("x", "x_row", "x_step", "y", "y_row", "extra", "extra_row")),
        *((name, "i8") for name in ("height", "width", "piece_height", "piece_width")),
        *((name, "f4") for name in ("size", "rate1", "rate2", "eps")),
    ]
)


@inlined_by_numba
def compute(job: Any, piece: int) -> None:
    """One piece of the job's `height` × `width` result, by columns. -1 is the last."""
    down, across = -(-job.height // job.piece_height), -(-job.width // job.piece_width)
    top, left = piece % down * job.piece_height, piece // down % across * job.piece_width
    height, width = min(job.piece_height, job.height - top), min(job.piece_width, job.width - left)
    if job.kind == FORWARD:
        _forward(job, top, height, left, width)
    elif job.kind == SPARSE_FORWARD:
        _sparse_forward(job, top, height, left, width)
    elif job.kind == BACKWARD:
        _backward(job, top, height, left, width)
    else:
        weights = min(height, job.inputs - top)
        if job.kind == LEARN:
            _learn(job, top, weights, left, width)
        else:
            _sparse_learn(job, top, weights, left, width)
        if weights < height:
            _learn_bias(job, left, width)


@called
def _forward(job: Any, top: int, height: int, left: int, width: int) -> None:
    x, y = pointer(job.x) + top * job.x_row, pointer(job.y) + (top * job.y_row + left)
    weights, step = pointer(job.state) + left, 3 * job.plane
    for k in range(0, job.inputs, DEPTH):
        for i in range(0, height, ROWS):
            a = x + (i * job.x_row + k * job.x_step), job.x_row, job.x_step
            b, c = (weights + k * step, step), (y + i * job.y_row, job.y_row)
            next_rows = weights + (k + DEPTH + i * (DEPTH - DEPTH // 8) // height) * step, step
            tile(a, b, c, height - i, width, min(DEPTH, job.inputs - k), k > 0, next_rows)
    _activate(job, y, height, left, width)


@called
def _sparse_forward(job: Any, top: int, height: int, left: int, width: int) -> None:
    """`extra` holds the masks of x's rows."""
    y, weights = pointer(job.y) + (top * job.y_row + left), pointer(job.state) + left
    a, step = (pointer(job.x) + top * job.x_row, job.x_row, 1), 3 * job.plane
    masks, next_rows = (integers(job.extra) + top, job.extra_row), (weights, step, job.inputs)
    sparse_tile(a, (weights, step), (y, job.y_row), height, width, job.inputs, masks, next_rows)
    _activate(job, y, height, left, width)


@called
def _activate(job: Any, y: Any, height: int, left: int, width: int) -> None:
    bias = pointer(job.state) + (job.inputs * 3 * job.plane + left)
    for i in range(height):
        along(width, _add_bias, (y + i * job.y_row, bias, job.tanh))


@inlined
def _add_bias(j: int, like: Any, arguments: Any) -> None:
    y, bias, tanh = arguments
    h = (load(y + j, like) + 0) + load(bias + j, like)
    store(y + j, elementary.tanh(h) if tanh else h)


@called
def _backward(job: Any, top: int, height: int, left: int, width: int) -> None:
    """Writes the gradient for x to `extra`."""
    panel, step, out_row = scratch(PANEL_FLOATS), 3 * job.plane, job.extra_row
    y, out = pointer(job.y) + top * job.y_row, pointer(job.extra) + (top * out_row + left)
    for k in range(0, job.outputs, DEPTH):
        weights, depth = pointer(job.state) + (left * step + k), min(DEPTH, job.outputs - k)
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
def _through_tanh(j: int, like: Any, arguments: Any) -> None:
    out, x, tanh = arguments
    gradient = load(out + j, like) + 0
    if tanh:
        gradient = gradient * (1 - load(x + j, like) * load(x + j, like))
    store(out + j, gradient)


@called
def _learn(job: Any, top: int, height: int, left: int, width: int) -> None:
    """Adam takes each tile of the gradient while it is in cache."""
    found, step = scratch(TILE_FLOATS), 3 * job.plane
    b = pointer(job.y) + left, job.y_row
    for i in range(top, top + height, ROWS):
        a, rows = (pointer(job.x) + i * job.x_step, job.x_step, job.x_row), top + height - i
        state = pointer(job.state) + (i * step + left)
        tile(a, b, (found, PANEL), rows, width, job.rows, False, (state, job.plane))
        for row in range(min(ROWS, rows)):
            _adam(job, found + row * PANEL, state + row * step, width)


@called
def _sparse_learn(job: Any, top: int, height: int, left: int, width: int) -> None:
    """`extra` holds the masks of x's columns."""
    found, step = scratch(TILE_FLOATS), 3 * job.plane
    b, c = (pointer(job.y) + left, job.y_row), (found, SPARSE_PANEL)
    for i in range(top, top + height, ROWS):
        a, rows = (pointer(job.x) + i, 1, job.x_row), min(ROWS, top + height - i)
        state = pointer(job.state) + (i * step + left)
        masks, next_rows = (integers(job.extra) + i, job.extra_row), state + ROWS * step
        sparse_tile(a, b, c, rows, width, job.rows, masks, (next_rows, job.plane, 3 * ROWS))
        for row in range(rows):
            _adam(job, found + row * SPARSE_PANEL, state + row * step, width)


@called
def _learn_bias(job: Any, left: int, width: int) -> None:
    found, bias = scratch(LINE), pointer(job.state) + job.inputs * 3 * job.plane
    for j in range(left, left + width, LINE):
        total = zeros(LINE)
        for i in range(job.rows):
            total = total + load(pointer(job.y) + (i * job.y_row + j), total)
        store(found, total)
        _adam(job, found, bias + j, LINE)


@called
def _adam(job: Any, gradient: Any, w: Any, width: int) -> None:
    step = job.size, job.rate1, job.rate2, job.eps
    along(width, _move, (gradient, w, w + job.plane, w + 2 * job.plane, step))


@inlined
def _move(j: int, like: Any, arguments: Any) -> None:
    gradient, w, m, v, step = arguments
    before = load(w + j, like), load(m + j, like), load(v + j, like)
    after = elementary.adam(load(gradient + j, like), before[0], before[1], before[2], step)
    store(w + j, after[0])
    store(m + j, after[1])
    store(v + j, after[2])
