"""Does a recorded step of the fused engine, with no Python between its jobs.

Products and elementary functions are NumPy's own inner loops, called by their addresses, so they
have NumPy's bits. Large jobs are shared among OpenBLAS's threads, as ours would fight with those.
"""

import ctypes
import math
import sys

import numpy as np
from llvmlite import ir
from numba import carray, from_dtype, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.experimental.function_type import _get_wrapper_address

from chainer_acvae.engines.kernels import cpu
from chainer_acvae.engines.kernels.compiled import called, intrinsic, loop_for
from chainer_acvae.engines.kernels.portable import arrays, jobs
from chainer_acvae.engines.kernels.portable.jobs import Job
from chainer_acvae.engines.kernels.portable.memory import at_address, doubles, integers, pointer
from chainer_acvae.engines.kernels.portable.vectors import Intrinsic

NUMPY, BIAS, THROUGH_TANH, PIXEL_ERROR, PEAK, ADAM = range(-6, 0)  # beside the kinds in `jobs`
# OpenBLAS's way to run a function on its threads. Other libraries, and Windows' builds, lack it.
_numpys_library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
_share = getattr(_numpys_library, "gotoblas_pthread", None)
SHARE = _share and ctypes.cast(_share, ctypes.c_void_p).value
_job_at = at_address(from_dtype(jobs.JOB))


@intrinsic
def _call(typing: object, address: types.Type, arguments: types.UniTuple) -> Intrinsic:
    """A C function of whole numbers and addresses."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> None:
        given = [builder.extract_value(values[1], place) for place in range(arguments.count)]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.void(types.int64, types.UniTuple(types.int64, arguments.count)), code


@called
def _numpy(job: Job) -> None:
    """x has a line of three addresses for each call, y the sizes, and `out` the strides."""
    loop = integers(job.extra)
    context, data = np.int64(loop[1]), np.int64(loop[2])
    for i in range(job.height):
        _call(loop[0], (context, job.x + 24 * i, job.y, job.out, data))


@called
def _row(job: Job, i: int) -> None:
    x = carray(pointer(job.x) + i * job.x_row, job.width)
    out = carray(pointer(job.out) + i * job.out_row, (1, job.width))
    if job.kind == BIAS:
        cpu.add_bias(x, out)
    elif job.kind == THROUGH_TANH:
        cpu.tanh_backward(x, out)
    elif job.kind == PIXEL_ERROR:
        cpu.finish_sigmoid_error(x, out, pointer(job.size)[0])
    elif job.kind == PEAK:
        peak = x[0]
        for value in x:
            peak = max(peak, value)
        out[0, 0] = peak
    else:
        m, v = carray(pointer(job.y), job.width), carray(pointer(job.extra), job.width)
        rates = pointer(job.rates)
        cpu.adam(x, pointer(job.size)[0], rates[0], rates[1], rates[2], out, m, v)


@called
def _count_step(job: Job) -> None:
    """As portable's, but with the `pow` that Chainer calls."""
    integers(job.x)[0] = t = np.int64(integers(job.x)[0]) + 1
    adam = doubles(job.rates)
    first, second = 1 - math.pow(adam[1], float(t)), 1 - math.pow(adam[2], float(t))
    pointer(job.out)[0] = adam[0] * math.sqrt(second) / first


@loop_for(types.int64)
def _do(address: int) -> None:
    job = _job_at(address)
    if job.kind == NUMPY:
        _numpy(job)
    elif job.kind < 0:
        for i in range(job.height):
            _row(job, i)
    elif job.kind == jobs.COUNT:
        _count_step(job)
    else:
        arrays.compute(job, 0, job.height)


@loop_for(types.int64[:, ::1], types.int64, types.int64, types.int64)
def _play(calls: np.ndarray, do: int, share: int, times: int) -> None:
    for _ in range(times):
        number = 0
        while number < len(calls):
            address = np.int64(calls.ctypes.data) + number * calls.strides[0]
            together = max(1, _job_at(address).together)
            if together > 1:
                _call(share, (together, do, address, calls.strides[0]))
            else:
                _call(do, (address,))
            number += together


def play(calls: np.ndarray, times: int) -> None:
    _play(calls, _get_wrapper_address(_do, types.void(types.int64)), SHARE or 0, times)
