"""Importing this, before CuPy, replaces CUDA's runtime, driver and cuBLAS."""

import collections
import contextlib
import ctypes
import fcntl
import functools
import itertools
import os
import threading
from pathlib import Path

os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions come compiled
os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # or our kernels would land in a real GPU's cache

import numpy as np
from cupy_backends.cuda.api import driver, runtime

from . import building

ATTRIBUTES = {16: 132, 75: 9, 76: 0}  # multiprocessors, and compute capability 9.0
OUT_OF_MEMORY, DEVICE_BUSY, CAPTURE_INVALIDATED = 2, 46, 901
LIBC = ctypes.CDLL(None)
LIBC.aligned_alloc.restype = ctypes.c_ssize_t

counts = collections.Counter()  # of "launches", "graphs" launched, "products" and "waits"
_captures = {}  # for each stream that is capturing, its work so far; None where a rule was broken
graphs = {}  # the work of each
_handles, _modules, _kernels, _thread = itertools.count(1), {}, {}, threading.local()


def _replace(module, **functions):
    """Both for Python, and for Cython, which reads the module's capsules."""
    for name, function in functions.items():
        capsule = ctypes.py_object(module.__pyx_capi__[name])
        ctypes.pythonapi.PyCapsule_GetName.restype = ctypes.c_char_p
        result, arguments = ctypes.pythonapi.PyCapsule_GetName(capsule).decode()[:-1].split("(", 1)
        kinds = [result, *([] if arguments == "void" else arguments.split(","))]
        callback = ctypes.PYFUNCTYPE(*map(_c_type, kinds))(function)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # CuPy calls some as Python exits
        ctypes.pythonapi.PyCapsule_SetPointer(capsule, ctypes.cast(callback, ctypes.c_void_p))
        setattr(module, name, function)


def _c_type(declared):
    declared = declared.removesuffix("__pyx_skip_dispatch").strip()
    if declared.startswith("PyObject"):
        return ctypes.py_object
    return ctypes.c_int if declared in ("int", "unsigned int") else ctypes.c_ssize_t


def _gives(value):
    return lambda *_: value


def _handle(*_):
    return next(_handles)


def _forbidden_in_capture(*_, captures=_captures):
    """By CUDA's strictest mode. No error can pass through a capsule, so `end_capture` raises it."""
    for work in captures.values():
        work.append(None)


def _wait(*_):
    _forbidden_in_capture()
    counts["waits"] += 1


def _allocate(size, *_):
    _forbidden_in_capture()
    address = LIBC.aligned_alloc(512, ctypes.c_size_t((size + 511) & ~511))
    ctypes.memset(address, 255, size)  # NaN, so that reading what was never written shows
    return address


def _copy(target, source, size, kind, stream, *_):
    if kind in (runtime.memcpyHostToDevice, runtime.memcpyDeviceToHost):
        _wait()
    _enqueue(stream, lambda: ctypes.memmove(target, source, size))


def _fill(target, value, size, stream, *_):
    _enqueue(stream, lambda: ctypes.memset(target, value, size))


def _enqueue(stream, work):
    """A capturing stream runs nothing, and meanwhile the default stream may not be used."""
    if stream in _captures:
        return _captures[stream].append(work)
    if not stream:
        _forbidden_in_capture()
    work()


def _begin_capture(stream, *_):
    _captures[stream] = []


def _end_capture(stream, *_):
    graphs[handle := _handle()] = _captures.pop(stream)
    return handle


def _launch_graph(graph, stream, *_):
    counts["graphs"] += 1
    for work in graphs[graph]:
        _enqueue(stream, work)


def _load(path, *_):
    _forbidden_in_capture()
    _modules[handle := _handle()] = ctypes.PyDLL(path.decode())
    return handle


def _find(module, name, *_):
    _kernels[handle := _handle()] = (
        _modules[module][f"launch_{name}"],
        _modules[module][f"copy_{name}"],
    )
    return handle


def _launch(handle, *arguments):
    """As on a device, the arguments are copied at once."""
    (launch, copy), sizes = _kernels[handle], (ctypes.c_uint * 6)(*arguments[:6])
    copy(ctypes.c_void_p(arguments[8]), given := ctypes.create_string_buffer(4096))
    counts["launches"] += 1
    _enqueue(arguments[7], lambda: launch(sizes, given))


def _matrix(address, kind, rows, columns, leading, transposed):
    """Of cuBLAS's, which lie by columns."""
    dtype = np.dtype({runtime.CUDA_R_32F: "f4", runtime.CUDA_R_64F: "f8"}[kind])
    rows, columns = (columns, rows) if transposed else (rows, columns)
    if leading < max(1, rows):
        raise ValueError("CUBLAS_STATUS_INVALID_VALUE")
    memory = (ctypes.c_char * (((columns - 1) * leading + rows) * dtype.itemsize)).from_address(
        address
    )
    matrix = np.ndarray(
        (rows, columns), dtype, memory, 0, (dtype.itemsize, leading * dtype.itemsize)
    )
    return matrix.T if transposed else matrix


def _gemm(_, a_transposed, b_transposed, m, n, k, __, *operands):
    """CuPy always asks for 1·AB + 0·C."""
    a = _matrix(*operands[0:2], m, k, operands[2], a_transposed)
    b = _matrix(*operands[3:5], k, n, operands[5], b_transposed)
    _forbidden_in_capture()  # CuPy's own rule
    counts["products"] += 1
    np.matmul(b.T, a.T, out=_matrix(*operands[7:9], m, n, operands[9], False).T)


def _current(*_, thread=_thread):
    return getattr(thread, "device", 0)


@functools.cache
def _open(device):
    """Stands for making a context. It lasts as long as the process."""
    if str(device) in os.environ.get("CPU_CUDA_FULL", "").split(","):
        raise runtime.CUDARuntimeError(OUT_OF_MEMORY)
    if folder := os.environ.get("CPU_CUDA_EXCLUSIVE"):
        lock = os.open(Path(folder, f"device{device}"), os.O_CREAT)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise runtime.CUDARuntimeError(DEVICE_BUSY) from None


def _use(device, *_, thread=_thread):
    """Since CUDA 12, this alone makes a context. An error cannot pass through a capsule."""
    thread.device = device
    with contextlib.suppress(runtime.CUDARuntimeError):
        _open(device)


_nothing = _gives(None)
_replace(
    runtime,
    getDevice=_current,
    setDevice=_use,
    getDeviceCount=_gives(int(os.environ.get("CPU_CUDA_DEVICES", 1))),
    deviceGetAttribute=lambda key, *_: ATTRIBUTES.get(key, 1024),
    **dict.fromkeys(["driverGetVersion", "runtimeGetVersion"], _gives(13000)),
    **dict.fromkeys(["malloc", "hostAlloc"], _allocate),
    memcpy=lambda *arguments: _copy(*arguments[:4], 0),
    memset=lambda *arguments: _fill(*arguments[:3], 0),
    memcpyAsync=_copy,
    memsetAsync=_fill,
    streamBeginCapture=_begin_capture,
    streamEndCapture=_end_capture,
    streamIsCapturing=lambda stream, *_, captures=_captures: stream in captures,
    graphInstantiate=lambda graph, *_: graph,
    graphLaunch=_launch_graph,
    **dict.fromkeys(["deviceSynchronize", "streamSynchronize", "eventSynchronize"], _wait),
    **dict.fromkeys(["eventCreate", "eventCreateWithFlags", "streamCreate"], _handle),
    **dict.fromkeys(["streamCreateWithFlags", "streamCreateWithPriority"], _handle),
    **dict.fromkeys(["free", "freeHost"], _forbidden_in_capture),
    **dict.fromkeys(["_ensure_context", "eventRecord", "eventDestroy", "streamDestroy"], _nothing),
    **dict.fromkeys(["graphDestroy", "graphExecDestroy"], _nothing),
    **dict.fromkeys(["pointerGetMemoryType", "eventQuery"], _gives(0)),
    deviceCanAccessPeer=_gives(0),
)
_replace(
    driver,
    moduleLoadData=_load,
    moduleGetFunction=_find,
    launchKernel=_launch,
    moduleUnload=_nothing,
    funcGetAttribute=_gives(1024),
    ctxGetCurrent=_gives(1),
)

# Only now, since Cython copies the capsules at import.
from cupy.cuda import Stream, compiler  # noqa: E402
from cupy_backends.cuda.libs import cublas, curand  # noqa: E402

cublas.create, cublas.destroy, cublas.gemmEx = _handle, _nothing, _gemm
cublas.getVersion = _gives(130000)


def _draw(*_):
    raise NotImplementedError("the emulator's cuRAND can be seeded, but draws nothing")


curand.createGenerator, curand.destroyGenerator = _handle, _nothing
curand.setPseudoRandomGeneratorSeed = curand.setGeneratorOffset = curand.setStream = _nothing
vars(curand).update({name: _draw for name in dir(curand) if name.startswith("generate")})


def _checked_end(stream, end=Stream.end_capture):
    broken, graph = None in _captures[stream.ptr], end(stream)
    if broken:
        raise runtime.CUDARuntimeError(CAPTURE_INVALIDATED)
    return graph


Stream.end_capture = _checked_end

_nvrtc = compiler._compile_using_nvrtc_no_warning


def _compile(source, options=(), *_):
    _open(_current())
    if os.environ.get("CPU_CUDA_NVRTC"):
        building.once(source, options, ".cubin", lambda: _nvrtc(source, options, "90")[0])
    return str(building.library(source, options)).encode(), None


compiler._compile_using_nvrtc_no_warning = _compile
