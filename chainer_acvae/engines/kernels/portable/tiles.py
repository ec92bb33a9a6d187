"""The inner loops of products.

Each element of a product is one chain of fused multiply-adds by rising index. Tiles only choose
which chains advance together, so their shapes change no bit.
"""

from typing import Any

import numpy as np

from chainer_acvae.engines.kernels.compiled import called, inlined
from chainer_acvae.engines.kernels.portable.memory import (
    LINE,
    REGISTER,
    fenced,
    load,
    lowest_bit,
    prefetch,
    store,
    zeros,
)
from chainer_acvae.engines.kernels.portable.vectors import fma

ROWS, PANEL = 5, 4 * LINE  # of a tile
SPARSE_PANEL, WORD = 8 * REGISTER, 64


def _tile_of(lanes: int) -> Any:
    @inlined
    def advance(sums: Any, a: Any, offsets: Any, b: Any) -> Any:
        row = load(b, lanes)
        return (
            fma(a[0], row, sums[0]),
            fma(a[offsets[0]], row, sums[1]),
            fma(a[offsets[1]], row, sums[2]),
            fma(a[offsets[2]], row, sums[3]),
            fma(a[offsets[3]], row, sums[4]),
        )

    @called
    def tile(
        left: Any, right: Any, out: Any, rows: int, depth: int, resumes: bool, soon: Any
    ) -> None:
        (a, a_row, a_step), (b, b_step), (c, c_row), (ahead, ahead_step) = left, right, out, soon
        # Past the last row, that row is computed again.
        r1, r2, r3, r4 = min(1, rows - 1), min(2, rows - 1), min(3, rows - 1), min(4, rows - 1)
        offsets = r1 * a_row, r2 * a_row, r3 * a_row, r4 * a_row
        c1, c2, c3, c4 = c + r1 * c_row, c + r2 * c_row, c + r3 * c_row, c + r4 * c_row
        sums = zeros(lanes), zeros(lanes), zeros(lanes), zeros(lanes), zeros(lanes)
        if resumes:
            sums = (
                load(c, lanes),
                load(c1, lanes),
                load(c2, lanes),
                load(c3, lanes),
                load(c4, lanes),
            )
        for _ in range(depth >> 2):
            for line in range(lanes // LINE):
                prefetch(ahead + line * LINE)
            ahead = ahead + ahead_step
            for _ in range(4):
                sums = advance(sums, a, offsets, b)
                a, b = fenced(a + a_step), fenced(b + b_step)
        for _ in range(depth & 3):
            sums = advance(sums, a, offsets, b)
            a, b = fenced(a + a_step), fenced(b + b_step)
        store(c, sums[0])
        store(c1, sums[1])
        store(c2, sums[2])
        store(c3, sums[3])
        store(c4, sums[4])

    return tile


_one_line, _two_lines, _four_lines = (
    _tile_of(LINE * (n if REGISTER == LINE else 1)) for n in (1, 2, 4)
)


@called
def tile(
    left: Any, right: Any, out: Any, rows: int, width: int, depth: int, resumes: bool, soon: Any
) -> None:
    """out = left·right, for up to ROWS rows and `width` columns, rounded up to whole lines.

    `left` is a pointer with its steps between rows and along a row, and the others are pointers
    with their steps between rows. `resumes` goes on from the sums in `out`. Meanwhile, a quarter of
    `depth` rows are fetched from `soon`.
    """
    j = 0
    while j < width:
        part, place, ahead = (right[0] + j, right[1]), (out[0] + j, out[1]), (soon[0] + j, soon[1])
        # Narrower registers are too few for more than a line.
        if REGISTER < LINE or width - j <= LINE:
            _one_line(left, part, place, rows, depth, resumes, ahead)
            j += LINE
        elif width - j <= 3 * LINE:
            _two_lines(left, part, place, rows, depth, resumes, ahead)
            j += 2 * LINE
        else:
            _four_lines(left, part, place, rows, depth, resumes, ahead)
            j += 4 * LINE


def _sparse_row_of(lanes: int) -> Any:
    @inlined
    def sparse_row(
        a: Any, a_step: int, word: Any, b: Any, b_step: int, c: Any, first: bool
    ) -> None:
        total = zeros(lanes) if first else load(c, lanes)
        while word:
            k, word = lowest_bit(word), word & (word - np.uint64(1))
            total = fma(a[k * a_step], load(b + k * b_step, lanes), total)
        store(c, total)

    return sparse_row


_sparse_line, _sparse_panel = _sparse_row_of(LINE), _sparse_row_of(SPARSE_PANEL)


@called
def sparse_tile(
    left: Any, right: Any, out: Any, rows: int, width: int, depth: int, masks: Any, soon: Any
) -> None:
    """A `tile` of any height that skips the zeros of `left`.

    `masks` points to a word for each row, with a bit for each of its first WORD values that is not
    zero, and gives the step to the next WORD. So many rows of `right` stay in the nearest cache.
    For each row and word, two rows are fetched from `soon`, up to its count.
    """
    (a, a_row, a_step), (b, b_step), (c, c_row) = left, right, out
    (words, words_step), (ahead, ahead_step, ahead_rows) = masks, soon
    for k in range(0, depth, WORD):
        for i in range(rows):
            for _ in range(min(2, ahead_rows)):
                for line in range(SPARSE_PANEL // LINE):
                    prefetch(ahead + line * LINE)
                ahead, ahead_rows = ahead + ahead_step, ahead_rows - 1
            row, sums = a + (i * a_row + k * a_step), c + i * c_row
            if k and not words[i]:
                continue
            if width > SPARSE_PANEL - LINE:
                _sparse_panel(row, a_step, words[i], b, b_step, sums, k == 0)
                continue
            for j in range(0, width, LINE):
                _sparse_line(row, a_step, words[i], b + j, b_step, sums + j, k == 0)
        b, words = b + WORD * b_step, words + words_step
