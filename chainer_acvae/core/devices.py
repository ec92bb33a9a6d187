"""Chooses the CPU or a GPU, and moves arrays between them."""

import itertools
from typing import Any, TypeAlias

import numpy as np

from chainer_acvae.core.compat import chainer, cuda
from chainer_acvae.core.errors import AcvaeError

Array: TypeAlias = Any  # a NumPy or a CuPy array
NO_CUPY = "CuPy is not installed (install the cuda12 or cuda13 extra)"


def array_module(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else cuda.cupy


def halves(array: Array) -> tuple[Array, Array]:
    middle = array.shape[1] // 2
    return array[:, :middle], array[:, middle:]


def side_by_side(first: Array, *others: Array) -> Array:
    return array_module(first).concatenate([first, *others], axis=1) if others else first


def to_host(array: Array) -> np.ndarray:
    return np.asarray(cuda.to_cpu(array))


def gpu_problem(index: int) -> str | None:
    """Why GPU `index` cannot be used, or None if it can."""
    if not cuda.available:
        cause = cuda._resolution_error
        if isinstance(cause, ModuleNotFoundError) and cause.name == "cupy":
            return NO_CUPY
        return f"CuPy did not load: {cause}"
    try:
        count = cuda.cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            return f"this machine has {count} GPU(s), numbered from 0"
        with cuda.cupy.cuda.Device(index):
            # A kernel and a product: the driver, the compiler and cuBLAS all have to work.
            probe = cuda.cupy.ones((2, 2), "float32")
            (probe + probe).dot(probe).get()
    except Exception as error:  # CuPy's errors share no base class
        return f"{type(error).__name__}: {error}"
    return None


def usable_gpus() -> list[str]:
    working = itertools.takewhile(lambda index: not gpu_problem(index), itertools.count())
    return [str(index) for index in working]


def resolve_device(choice: str) -> str:
    """Turn "auto", "cpu" or a GPU's number into "cpu" or the number of a working GPU."""
    if choice == "auto":
        return "cpu" if gpu_problem(0) else "0"
    if choice != "cpu" and (problem := gpu_problem(int(choice))):
        raise AcvaeError(f"GPU {choice} is unusable: {' '.join(problem.split())}")
    return choice


def chainer_device(device: str) -> Any:
    return chainer.get_device("@numpy" if device == "cpu" else f"@cupy:{device}")
