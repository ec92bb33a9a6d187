"""What a step does to an array, on any device."""

from typing import Any, TypeAlias

import numpy as np

from chainer_acvae.core.compat import cuda

Array: TypeAlias = Any  # a NumPy or a CuPy array, or a stand-in that names its module `xp`


def array_module(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else getattr(array, "xp", cuda.cupy)


def halves(array: Array) -> tuple[Array, Array]:
    middle = array.shape[1] // 2
    return array[:, :middle], array[:, middle:]


def side_by_side(first: Array, *others: Array) -> Array:
    return array_module(first).concatenate([first, *others], axis=1) if others else first


def to_host(array: Array) -> np.ndarray:
    return np.asarray(array.get() if hasattr(array, "get") else array)
