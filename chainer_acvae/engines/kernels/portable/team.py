"""Threads that share out a job's pieces.

The caller works too, and never waits for a helper to arrive: only for a piece that one has taken.
"""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from chainer_acvae.engines.kernels.compiled import inlined_by_numba, intrinsic, loop_for
from chainer_acvae.engines.kernels.portable import pieces
from chainer_acvae.engines.kernels.portable.crowding import Crowding
from chainer_acvae.engines.kernels.portable.jobs import JOBS
from chainer_acvae.engines.kernels.portable.vectors import INT32, call

SLOTS = 8  # the first holds the job that the caller needs now; the others can wait
# The board has a cache line of counts for each slot, and then one for the helpers.
UNTAKEN, UNFINISHED, FRONT, BACK = range(4)
DEPARTED, DISMISSED = 8 * SLOTS, 8 * SLOTS + 1
MOST_THREADS = 8  # a layer has too few pieces for more
WORTH_WAKING = 8  # pieces; with fewer, moving data between cores costs more than a helper saves
HELPER_PATIENCE, CALLER_PATIENCE = 40_000, 10_000  # looks at the board, of some 30 ns each


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    board = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(board.data, [values[1]])


@intrinsic
def _read(typing: Any, board: Any, place: Any) -> Any:
    return types.int64(board, types.int64), lambda *a: a[1].load_atomic(_cell(*a), "acquire", 8)


@intrinsic
def _add(typing: Any, board: Any, place: Any, amount: Any) -> Any:
    """Gives what was there before."""
    signature = types.int64(board, types.int64, types.int64)
    return signature, lambda *a: a[1].atomic_rmw("add", _cell(*a), a[3][2], "acq_rel")


@intrinsic
def _write(typing: Any, board: Any, place: Any, value: Any) -> Any:
    signature = types.int64(board, types.int64, types.int64)
    return signature, lambda *a: a[1].atomic_rmw("xchg", _cell(*a), a[3][2], "acq_rel")


@intrinsic
def _pause(typing: Any) -> Any:
    def code(context: Any, builder: Any, *_: Any) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif platform.machine().lower() in ("aarch64", "arm64"):
            call(builder, "llvm.aarch64.isb", ir.VoidType(), INT32(15))

    return types.void(), code


_sleep: Any = types.ExternalFunction(
    "Sleep" if sys.platform == "win32" else "usleep", types.int32(types.int32)
)


@inlined_by_numba
def _take(board: np.ndarray, jobs: np.ndarray, slots: int, end: int) -> bool:
    """Computes a piece of the job that has most left.

    The caller works from the FRONT and helpers from the BACK, so weights stay in one core's cache.
    """
    slot, most = 0, 0
    for other in range(slots):
        untaken = _read(board, UNTAKEN + 8 * other)
        if untaken > most:
            slot, most = other, untaken
    if most and _add(board, UNTAKEN + 8 * slot, -1) > 0:
        taken = _add(board, end + 8 * slot, 1)
        pieces.compute(jobs[slot], taken if end == FRONT else -1 - taken)
        _add(board, UNFINISHED + 8 * slot, -1)
    return most > 0


@loop_for(types.int64[::1], JOBS, types.int64, types.int64, types.int64)
def _work(board: np.ndarray, jobs: np.ndarray, slot: int, count: int, awaited: int) -> None:
    """Offers `count` pieces of a job, and works until the first `awaited` slots are done.

    A helper awaits -1, and stays until no work comes.
    """
    if count:
        board[FRONT + 8 * slot] = board[BACK + 8 * slot] = 0
        _write(board, UNFINISHED + 8 * slot, count)
        _write(board, UNTAKEN + 8 * slot, count)
    looks, done, helps = 0, 0, awaited < 0
    while done != awaited:
        if helps and (looks > HELPER_PATIENCE or _read(board, DISMISSED)):
            _add(board, DEPARTED, 1)
            break
        if _take(board, jobs, SLOTS if helps else awaited, BACK if helps else FRONT):
            looks = 0
        elif not helps and not _read(board, UNFINISHED + 8 * done):
            done += 1
        elif not helps and looks > CALLER_PATIENCE:
            _sleep(np.int32(0))  # the helper has lost its core, and may have this one
        else:
            _pause()
            looks += 1


class Team:
    """For one calling thread."""

    def __init__(self, threads: int) -> None:
        self._jobs, self._board = np.zeros(SLOTS, pieces.JOB), np.zeros(DEPARTED + 8, np.int64)
        self._slots = [self._jobs[slot:] for slot in range(SLOTS)]
        self._helpers, self._called = min(threads, MOST_THREADS) - 1, 0
        self._pool, self._crowding = ThreadPoolExecutor(MOST_THREADS, "acvae"), Crowding()
        self._begun: list[Any] = []

    def do(self, describe: Any, *arguments: Any) -> np.ndarray:
        """The result of one of `jobs`."""
        job = describe(self._jobs, *arguments)
        if self._helpers and job[0] >= WORTH_WAKING:
            self._call_helpers()
        _work(self._board, self._jobs, 0, job[0], 1)
        return job[1]

    def begin(self, describe: Any, *arguments: Any) -> None:
        """Leaves a job to the helpers until `finish`."""
        if self._called == self._board[DEPARTED]:
            self.do(describe, *arguments)
            return
        if len(self._begun) == SLOTS - 1:
            self.finish()
        slot = len(self._begun) + 1
        job = describe(self._slots[slot], *arguments)
        self._begun.append((job, arguments))
        _work(self._board, self._jobs, slot, job[0], 0)

    def finish(self) -> None:
        if self._begun:
            _work(self._board, self._jobs, 0, 0, len(self._begun) + 1)
            self._begun.clear()

    def _call_helpers(self) -> None:
        crowded = self._board[DISMISSED] = self._crowding.is_crowded()
        while not crowded and self._called - self._board[DEPARTED] < self._helpers:
            self._called += 1
            self._pool.submit(_work, self._board, self._jobs, 0, 0, -1)
