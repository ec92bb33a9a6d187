"""A column's mean and variance, with the same bits under every NumPy.

NumPy adds up to 8,192 numbers in the same order in every version. Since 2.3 it halves a longer
array until the parts are that short, and we do so too. Before, it added block after block.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

BLOCK = 8192
_block_by_block = ContextVar("block_by_block", default=False)


def mean_and_variance(values: np.ndarray) -> tuple[float, float]:
    mean = _sum(values) / len(values)
    return mean, _sum(np.square(values - mean)) / len(values)


@contextlib.contextmanager
def as_before_numpy_2_3() -> Iterator[None]:
    """For the runs that were stored when we left these sums to NumPy."""
    token = _block_by_block.set(True)
    try:
        yield
    finally:
        _block_by_block.reset(token)


def _sum(values: np.ndarray) -> float:
    if len(values) <= BLOCK:
        return values.sum()
    cut = (len(values) - 1) // BLOCK * BLOCK if _block_by_block.get() else len(values) // 16 * 8
    return _sum(values[:cut]) + _sum(values[cut:])
