"""Threads that go through a list of jobs, and share out the pieces of each.

The caller works too, and never waits for a helper to arrive: only for a piece that one has taken.
"""

import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.base import BaseContext
from numba.core.typing import Signature

from chainer_acvae.engines.kernels.compiled import inlined_by_numba, intrinsic, loop_for
from chainer_acvae.engines.kernels.portable import jobs, pieces
from chainer_acvae.engines.kernels.portable.memory import at_address
from chainer_acvae.engines.kernels.portable.vectors import INT32, Intrinsic, call

SLOTS = 8  # the first holds the job that the caller needs now; the others can wait
# The board has a cache line of counts for each slot, and then one for the helpers.
UNTAKEN, UNFINISHED, FRONT, BACK, ADDRESS = range(5)
DEPARTED, DISMISSED, CALLED = range(8 * SLOTS, 8 * SLOTS + 3)
MOST_THREADS = 8  # a layer has too few pieces for more
HELPER_PATIENCE, CALLER_PATIENCE = 40_000, 10_000  # looks at the board, of some 30 ns each
# If the caller runs for less than this share of a window, the helpers rest. Times are in seconds.
LEAST_SHARE, WINDOW, REST = 0.75, 0.06, 1.0


def _cell(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    board = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(board.data, [values[1]])


@intrinsic
def _read(typing: object, board: types.Type, place: types.Type) -> Intrinsic:
    return types.int64(board, types.int64), lambda *a: a[1].load_atomic(_cell(*a), "acquire", 8)


@intrinsic
def _add(typing: object, board: types.Type, place: types.Type, amount: types.Type) -> Intrinsic:
    """Gives what was there before."""
    signature = types.int64(board, types.int64, types.int64)
    return signature, lambda *a: a[1].atomic_rmw("add", _cell(*a), a[3][2], "acq_rel")


@intrinsic
def _write(typing: object, board: types.Type, place: types.Type, value: types.Type) -> Intrinsic:
    signature = types.int64(board, types.int64, types.int64)
    return signature, lambda *a: a[1].atomic_rmw("xchg", _cell(*a), a[3][2], "acq_rel")


@intrinsic
def _pause(typing: object) -> Intrinsic:
    def code(context: BaseContext, builder: ir.IRBuilder, *_: object) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif platform.machine().lower() in ("aarch64", "arm64"):
            call(builder, "llvm.aarch64.isb", ir.VoidType(), INT32(15))

    return types.void(), code


_sleep: Any = types.ExternalFunction(
    "Sleep" if sys.platform == "win32" else "usleep", types.int32(types.int32)
)


_job_at = at_address(from_dtype(jobs.JOB))


@inlined_by_numba
def _claim(board: np.ndarray, slots: int, end: int) -> tuple[int, int]:
    """A slot and a piece of its job, or -1. The first slot goes first, and then the fullest.

    The caller works from the FRONT and helpers from the BACK, so weights stay in one core's cache.
    """
    slot, most = 0, _read(board, UNTAKEN)
    for other in range(1, slots if most <= 0 else 0):
        untaken = _read(board, UNTAKEN + 8 * other)
        if untaken > most:
            slot, most = other, untaken
    if most <= 0 or _add(board, UNTAKEN + 8 * slot, -1) <= 0:
        return slot, -1
    taken = _add(board, end + 8 * slot, 1)
    return slot, taken if end == FRONT else _job_at(board[ADDRESS + 8 * slot]).pieces - 1 - taken


@loop_for(types.int64[::1], types.int64[:, ::1], types.int64)
def _work(board: np.ndarray, calls: np.ndarray, times: int) -> None:
    """Does a list of jobs so many times. A helper has no list, and stays until no work comes."""
    helps, left, number = not len(calls), times * len(calls), 0
    used, awaited, done, looks = 1, 0, 0, 0  # the first `awaited` slots must be done
    while helps or left or done < awaited:
        if not helps and done == awaited:
            address = np.int64(calls.ctypes.data) + number * calls.strides[0]
            job, left, number = _job_at(address), left - 1, (number + 1) % len(calls)
            can_wait = job.kind <= jobs.SPARSE_LEARN and used < SLOTS
            if job.kind == jobs.WAIT:
                used, awaited, done = 1, used, 1
            elif board[CALLED] == board[DEPARTED] or (job.pieces == 1 and not can_wait):
                for piece in range(job.pieces):
                    pieces.compute(job, piece)
            else:
                at = 8 * used if can_wait else 0
                board[ADDRESS + at], board[FRONT + at], board[BACK + at] = address, 0, 0
                _write(board, UNFINISHED + at, job.pieces)
                _write(board, UNTAKEN + at, job.pieces)
                used, awaited, done = used + can_wait, 1 - can_wait, 0
            continue
        slot, piece = _claim(board, SLOTS if helps else awaited, BACK if helps else FRONT)
        if piece >= 0:
            pieces.compute(_job_at(board[ADDRESS + 8 * slot]), piece)
            _add(board, UNFINISHED + 8 * slot, -1)
            looks = 0
        elif helps and (looks > HELPER_PATIENCE or _read(board, DISMISSED)):
            _add(board, DEPARTED, 1)
            break
        elif not helps and not _read(board, UNFINISHED + 8 * done):
            done += 1
        elif not helps and looks > CALLER_PATIENCE:
            _sleep(np.int32(0))  # the helper has lost its core, and may have this one
        else:
            _pause()
            looks += 1


_NOBODY = np.zeros(DEPARTED + 8, np.int64)


def alone(calls: np.ndarray) -> None:
    _work(_NOBODY, calls, 1)


class Team:
    """For one calling thread. While other work has the cores, it calls no helpers."""

    def __init__(self, threads: int) -> None:
        self._helpers, self._board = min(threads, MOST_THREADS) - 1, _NOBODY.copy()
        self._pool = ThreadPoolExecutor(MOST_THREADS, "acvae")
        self._passed = self._ran = self._rest_until = 0.0

    def do(self, calls: np.ndarray, times: int, worth_sharing: bool) -> None:
        """A list with jobs that learn must end in a WAIT."""
        board, began, ran = self._board, time.perf_counter(), time.thread_time()
        if not (self._helpers and worth_sharing) or began < self._rest_until:
            return _work(_NOBODY, calls, times)
        board[DISMISSED] = False
        while board[CALLED] - board[DEPARTED] < self._helpers:
            board[CALLED] += 1
            self._pool.submit(_work, board, calls[:0], 0)
        _work(board, calls, times)
        self._passed += time.perf_counter() - began
        self._ran += time.thread_time() - ran
        if self._passed > WINDOW:
            if self._ran < LEAST_SHARE * self._passed:
                board[DISMISSED], self._rest_until = True, time.perf_counter() + REST
            self._passed = self._ran = 0.0
