"""The inner loops of products.

Each element of a product is one chain of fused multiply-adds by rising index. Tiles only choose
which chains advance together, so their shapes change no bit.
"""

from typing import TypeAlias

import numpy as np

from chainer_acvae.engines.kernels.compiled import called, inlined
from chainer_acvae.engines.kernels.portable.memory import (
    LINE,
    REGISTER,
    Pointer,
    fenced,
    load,
    lowest_bit,
    prefetch,
    store,
    zeros,
)
from chainer_acvae.engines.kernels.portable.vectors import Lanes, fma

ROWS, PANEL, HALF_PANEL = 5, 4 * LINE, 2 * LINE  # of a tile
SPARSE_PANEL, WORD = 8 * REGISTER, 64
Strided: TypeAlias = tuple  # a pointer, and then its steps


@inlined
def _advance(sums: tuple, a: Pointer, offsets: tuple, b: Pointer) -> tuple:
    row = load(b, sums[0])
    return (
        fma(a[0], row, sums[0]),
        fma(a[offsets[0]], row, sums[1]),
        fma(a[offsets[1]], row, sums[2]),
        fma(a[offsets[2]], row, sums[3]),
        fma(a[offsets[3]], row, sums[4]),
    )


@called
def _tile(
    zero: Lanes,
    left: Strided,
    right: Strided,
    out: Strided,
    rows: int,
    depth: int,
    resumes: bool,
    next_rows: Strided,
) -> None:
    (a, a_row, a_step), (b, b_step), (c, c_row), (ahead, ahead_step) = left, right, out, next_rows
    # Past the last row, that row is computed again.
    r1, r2, r3, r4 = min(1, rows - 1), min(2, rows - 1), min(3, rows - 1), min(4, rows - 1)
    offsets = r1 * a_row, r2 * a_row, r3 * a_row, r4 * a_row
    c1, c2, c3, c4 = c + r1 * c_row, c + r2 * c_row, c + r3 * c_row, c + r4 * c_row
    sums = zero, zero, zero, zero, zero
    if resumes:
        sums = load(c, zero), load(c1, zero), load(c2, zero), load(c3, zero), load(c4, zero)
    for _ in range(depth >> 2):
        prefetch(ahead, zero)
        ahead = ahead + ahead_step
        for _ in range(4):
            sums = _advance(sums, a, offsets, b)
            a, b = fenced(a + a_step), fenced(b + b_step)
    for _ in range(depth & 3):
        sums = _advance(sums, a, offsets, b)
        a, b = fenced(a + a_step), fenced(b + b_step)
    store(c, sums[0])
    store(c1, sums[1])
    store(c2, sums[2])
    store(c3, sums[3])
    store(c4, sums[4])


@called
def tile(
    left: Strided,
    right: Strided,
    out: Strided,
    rows: int,
    width: int,
    depth: int,
    resumes: bool,
    next_rows: Strided,
) -> None:
    """out = left·right, for up to ROWS rows and `width` columns, rounded up to whole lines.

    `left` is a pointer with its steps between rows and along a row, and the others are pointers
    with their steps between rows. `resumes` goes on from the sums in `out`. Meanwhile, a quarter of
    `depth` rows are prefetched from `next_rows`.
    """
    j = 0
    while j < width:
        part = right[0] + j, right[1]
        place = out[0] + j, out[1]
        ahead = next_rows[0] + j, next_rows[1]
        # Narrower registers are too few for more than a line.
        if REGISTER < LINE or width - j <= LINE:
            _tile(zeros(LINE), left, part, place, rows, depth, resumes, ahead)
            j += LINE
        elif width - j <= 3 * LINE:
            _tile(zeros(HALF_PANEL), left, part, place, rows, depth, resumes, ahead)
            j += HALF_PANEL
        else:
            _tile(zeros(PANEL), left, part, place, rows, depth, resumes, ahead)
            j += PANEL


@inlined
def _sparse_row(
    zero: Lanes, left: Strided, word: np.uint64, right: Strided, c: Pointer, resumes: bool
) -> None:
    (a, a_step), (b, b_step) = left, right
    total = load(c, zero) if resumes else zero
    while word:
        k, word = lowest_bit(word), word & (word - np.uint64(1))
        total = fma(a[k * a_step], load(b + k * b_step, zero), total)
    store(c, total)


@called
def sparse_tile(
    left: Strided,
    right: Strided,
    out: Strided,
    rows: int,
    width: int,
    depth: int,
    masks: Strided,
    next_rows: Strided,
) -> None:
    """A `tile` of any height that skips the zeros of `left`.

    `masks` points to a word for each row, with a bit for each of its first WORD values that is not
    zero, and gives the step to the next WORD. So many rows of `right` stay in the nearest cache.
    For each row and word, two rows are prefetched from `next_rows`, up to its count.
    """
    (a, a_row, a_step), (b, b_step), (c, c_row) = left, right, out
    (words, words_step), (ahead, ahead_step, ahead_rows) = masks, next_rows
    for k in range(0, depth, WORD):
        for i in range(rows):
            for _ in range(min(2, ahead_rows)):
                prefetch(ahead, zeros(SPARSE_PANEL))
                ahead, ahead_rows = ahead + ahead_step, ahead_rows - 1
            row, sums = (a + (i * a_row + k * a_step), a_step), c + i * c_row
            if k and not words[i]:
                continue
            if width > SPARSE_PANEL - LINE:
                _sparse_row(zeros(SPARSE_PANEL), row, words[i], (b, b_step), sums, k > 0)
                continue
            for j in range(0, width, LINE):
                _sparse_row(zeros(LINE), row, words[i], (b + j, b_step), sums + j, k > 0)
        b, words = b + WORD * b_step, words + words_step
