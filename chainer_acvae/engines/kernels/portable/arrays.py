"""The jobs between the layers: elementwise functions, sums, and the choice of rows and columns."""

import math

import numpy as np

from chainer_acvae.engines.kernels.compiled import called, inlined, inlined_by_numba
from chainer_acvae.engines.kernels.portable import elementary, jobs
from chainer_acvae.engines.kernels.portable.jobs import Job
from chainer_acvae.engines.kernels.portable.memory import (
    LINE,
    Pointer,
    doubles,
    integers,
    load,
    load_first,
    pointer,
    prefetch,
    store,
    store_first,
    zeros,
)
from chainer_acvae.engines.kernels.portable.vectors import (
    Lanes,
    if_equal,
    if_less,
    magnitude,
    spread,
)

ROWS_AHEAD = 4  # a batch's rows lie anywhere in memory, so each is asked for early
FLOATS_AHEAD = 2 * LINE


@inlined
def _fetch(place: Pointer, step: int, count: int) -> Lanes:
    """A line of values or, with no step between them, one value in every lane."""
    return load_first(place, count, zeros(LINE)) if step else spread(place[0], zeros(LINE))


@inlined
def _apply(kind: int, x: Lanes, y: Lanes, scale: Pointer) -> Lanes:
    if kind == jobs.ADD:
        return x + y
    if kind == jobs.SUBTRACT:
        return x - y
    if kind == jobs.MULTIPLY:
        return x * y
    if kind == jobs.DIVIDE:
        return x / y
    if kind == jobs.LESS:
        return if_less(x, y, 1, 0)
    if kind == jobs.EQUAL:
        return if_equal(x, y, 1, 0)
    if kind == jobs.LARGER:
        return if_less(x, y, y, x)
    if kind == jobs.MAGNITUDE:
        return magnitude(x)
    if kind == jobs.EXP:
        return elementary.exp(x)
    if kind == jobs.LOG:
        return elementary.log(x)
    if kind == jobs.SIGMOID_ERROR:
        return elementary.sigmoid_error(x, y, scale[0])
    return x


@called
def elementwise(job: Job, top: int, height: int) -> None:
    kind, scale, out_row = job.kind, pointer(job.extra), job.out_row
    x_row, x_step, y_row, y_step = job.x_row, job.x_step, job.y_row, job.y_step
    for j in range(0, job.width, LINE):
        x = pointer(job.x) + (top * x_row + j * x_step)
        y = pointer(job.y) + (top * y_row + j * y_step)
        out, count = pointer(job.out) + (top * out_row + j), min(LINE, job.width - j)
        is_wide = job.width - j > FLOATS_AHEAD
        for _ in range(height):
            if is_wide:  # the layers have pushed it out of the cache
                for place in x, y, out:
                    prefetch(place + FLOATS_AHEAD, zeros(LINE))
            line = _apply(kind, _fetch(x, x_step, count), _fetch(y, y_step, count), scale)
            store_first(out, count, line)
            x, y, out = x + x_row, y + y_row, out + out_row


@called
def total(job: Job, top: int, height: int) -> None:
    """Of `depth` matrices, which begin `extra_row` apart."""
    for i in range(top, top + height):
        for j in range(0, job.width, LINE):
            x, count = pointer(job.x) + (i * job.x_row + j), min(LINE, job.width - j)
            line = zeros(LINE)
            for n in range(job.depth):
                line = line + load_first(x + n * job.extra_row, count, line)
            store_first(pointer(job.out) + (i * job.out_row + j), count, line)


@called
def rows_of(job: Job, top: int, height: int) -> None:
    """`extra` is a table of rows' numbers, and y says which of its lines to take."""
    chosen, width = integers(job.extra) + np.int64(integers(job.y)[0]) * job.height, job.width
    for i in range(top, top + height):
        x = pointer(job.x) + np.int64(chosen[i]) * job.x_row
        out = pointer(job.out) + i * job.out_row
        ahead = pointer(job.x) + np.int64(chosen[min(i + ROWS_AHEAD, job.height - 1)]) * job.x_row
        if job.x_step != 1:
            for j in range(width):
                out[j] = x[j * job.x_step]
            continue
        for j in range(0, width, LINE):
            prefetch(ahead + j, zeros(LINE))
            prefetch(out + (job.out_row + j), zeros(LINE))
            count = min(LINE, width - j)
            store_first(out + j, count, load_first(x + j, count, zeros(LINE)))


@called
def columns_of(job: Job, top: int, height: int) -> None:
    """`extra` has their numbers. x may have any steps."""
    x_row, out_row = job.x_row, job.out_row
    for j in range(job.width):
        x = pointer(job.x) + np.int64(integers(job.extra)[j]) * job.x_step
        out = pointer(job.out) + j
        for i in range(top, top + height):
            out[i * out_row] = x[i * x_row]


@called
def log_softmax(job: Job) -> None:
    """Rows are short, so each takes a lane. `extra` has a line of room for each column."""
    room, width, x_row, out_row = pointer(job.extra), job.width, job.x_row, job.out_row
    for top in range(0, job.height, LINE):
        x, out = pointer(job.x) + top * x_row, pointer(job.out) + top * out_row
        rows, odds = min(LINE, job.height - top), zeros(LINE)
        for j in range(width):
            for i in range(rows):
                room[j * LINE + i] = x[i * x_row + j]
        peak = load(room, odds)
        for j in range(1, width):
            peak = if_less(peak, load(room + j * LINE, peak), load(room + j * LINE, peak), peak)
        for j in range(width):
            odds = odds + elementary.exp(load(room + j * LINE, peak) - peak)
        log = elementary.log(odds)
        for j in range(width):
            store(room + j * LINE, load(room + j * LINE, peak) - peak - log)
        for j in range(width):
            for i in range(rows):
                out[i * out_row + j] = room[j * LINE + i]


@called
def power(base: float, exponent: int) -> float:
    """By squaring, since `pow` is the platform's own."""
    result = 1.0
    while exponent:
        result = result * base if exponent & 1 else result
        base, exponent = base * base, exponent >> 1
    return result


@called
def count_step(job: Job) -> None:
    """x is the count, and `rates` are α, β1 and β2."""
    integers(job.x)[0] = t = np.int64(integers(job.x)[0]) + 1
    adam = doubles(job.rates)
    pointer(job.out)[0] = adam[0] * math.sqrt(1 - power(adam[2], t)) / (1 - power(adam[1], t))


@inlined_by_numba
def compute(job: Job, top: int, height: int) -> None:
    """Some rows of a job from `ROWS_OF` on."""
    if job.kind >= jobs.ADD:
        elementwise(job, top, height)
    elif job.kind == jobs.ROWS_OF:
        rows_of(job, top, height)
    elif job.kind == jobs.COLUMNS_OF:
        columns_of(job, top, height)
    else:
        total(job, top, height)
