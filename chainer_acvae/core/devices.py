"""Chooses the CPU or a GPU."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from chainer_acvae.core.compat import chainer, cuda
from chainer_acvae.core.errors import AcvaeError

NO_CUPY = (
    'CuPy is not installed. In the project\'s folder, run pip install ".[cuda13]", '
    "or cuda12 for a Pascal or Volta card, or if nvidia-smi shows CUDA 12"
)
# How CUDA 13 fails on a card that it dropped, and on a driver that is older than itself.
NEED_CUDA_12 = ("invalid value for --gpu-architecture", "cudaErrorInsufficientDriver")
USE_CUDA_12 = (
    "CUDA 13 needs a Turing or later card, and a driver for CUDA 13. For older ones, run "
    'pip install ".[cuda12]" in a new virtual environment'
)
NO_DRIVER = "this machine has no NVIDIA driver. If it has an NVIDIA card, install one"


def gpu_problem(index: int) -> str | None:
    """Why GPU `index` cannot be used, or None if it can."""
    if not cuda.available:
        cause = cuda._resolution_error
        if isinstance(cause, ModuleNotFoundError) and cause.name == "cupy":
            return NO_CUPY
        return _explained(f"CuPy did not load: {cause}")
    try:
        if not cuda.cupy.cuda.runtime.driverGetVersion():  # all else would call it too old
            return NO_DRIVER
        count = cuda.cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            return f"this machine has {count} GPU(s), numbered from 0"
        with cuda.cupy.cuda.Device(index):
            # A kernel and a product: the driver, the compiler and cuBLAS all have to work.
            probe = cuda.cupy.ones((2, 2), "float32")
            (probe + probe).dot(probe).get()
    except Exception as error:  # CuPy's errors share no base class
        return _explained(f"{type(error).__name__}: {error}")
    return None


def _explained(problem: str) -> str:
    problem = " ".join(problem.split())
    if any(sign in problem for sign in NEED_CUDA_12):
        return f"{problem.rstrip('.')}. {USE_CUDA_12}"
    return problem


def gpu_problems() -> Iterator[str | None]:
    """`gpu_problem` of each GPU in turn. There is none unless CuPy or NVIDIA's driver is here."""
    first = gpu_problem(0)
    if first != NO_CUPY or shutil.which("nvidia-smi"):
        yield first
    if cuda.available:
        with contextlib.suppress(cuda.cupy.cuda.runtime.CUDARuntimeError):  # `first` has the cause
            yield from map(gpu_problem, range(1, cuda.cupy.cuda.runtime.getDeviceCount()))


def unusable(index: int | str, problem: str) -> str:
    return f"GPU {index} is unusable: {problem}"


def resolve_device(choice: str, note: Callable[[str], object] = str) -> str:
    """Turn "auto", "cpu" or a GPU's number into "cpu" or the number of a working GPU."""
    if choice == "auto":
        for index, problem in enumerate(gpu_problems()):
            if not problem:
                return str(index)
            note(unusable(index, problem))
        return "cpu"
    if choice != "cpu" and (problem := gpu_problem(int(choice))):
        raise AcvaeError(unusable(choice, problem))
    return choice


def chainer_device(device: str) -> Any:
    return chainer.get_device("@numpy" if device == "cpu" else f"@cupy:{device}")
