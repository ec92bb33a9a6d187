"""The few statistics behind the logged metrics: NumPy's, or the same on every machine."""

import decimal
import math

import numpy as np

from chainer_acvae.core.arrays import Array, to_host


class Statistics:
    def mean(self, values: Array) -> Array:
        return values.mean()

    def total(self, values: list[float]) -> float:
        return sum(values)

    def variance(self, values: np.ndarray) -> float:
        return float(values.var(dtype="float64"))

    def log(self, value: float) -> float:
        return math.log(value)

    def entropy(self, shares: np.ndarray) -> float:
        return float(-(shares * np.log(shares)).sum())


class ExactStatistics(Statistics):
    """Each sum and logarithm is correctly rounded, so it has no order and needs no library."""

    def mean(self, values: Array) -> Array:
        return np.float64(math.fsum(to_host(values).ravel().tolist()) / values.size)

    def total(self, values: list[float]) -> float:
        """Python's own `sum` rounds differently from 3.12 on."""
        return math.fsum(values) if all(map(math.isfinite, values)) else math.nan

    def variance(self, values: np.ndarray) -> float:
        gaps = values.astype("float64") - self.mean(values)
        return float(self.mean(gaps * gaps))

    def log(self, value: float) -> float:
        return float(decimal.Context(prec=40).ln(decimal.Decimal(value)))

    def entropy(self, shares: np.ndarray) -> float:
        return -math.fsum(share * self.log(share) for share in shares.tolist())


STATISTICS = {"chainer": Statistics(), "portable": ExactStatistics()}  # by arithmetic
