"""A column's mean and variance, with the same bits under every NumPy.

NumPy adds up to 8,192 numbers in the same order in every version. Since 2.3 it halves a longer
array until the parts are that short, and we do so too. Before, it added block after block.
"""

import numpy as np

from chainer_acvae.data import former

BLOCK = 8192


def mean_and_variance(values: np.ndarray) -> tuple[float, float]:
    mean = _sum(values) / len(values)
    return mean, _sum(np.square(values - mean)) / len(values)


def _sum(values: np.ndarray) -> float:
    if len(values) <= BLOCK:
        return values.sum()
    cut = (len(values) - 1) // BLOCK * BLOCK if former.SUMS.get() else len(values) // 16 * 8
    return _sum(values[:cut]) + _sum(values[cut:])
