"""Find the value of a wrong constant that gives a port's tensor."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from parity.checking.comparison import errors
from parity.mistakes.constants import Grid
from parity.reference.operations import Array

MOST_ITERATIONS = 40
MOST_DIGITS = 4
CLOSE = 0.25  # of the port's error: a candidate that leaves more is given up


def root(shortfall: Callable[[float], float], a: float, b: float, precision: float) -> float:
    """The Illinois method, between two values at which `shortfall` has opposite signs."""
    at_a, at_b = shortfall(a), shortfall(b)
    for _ in range(MOST_ITERATIONS):
        if abs(at_b) <= precision or at_a == at_b:
            break
        c = b - at_b * (b - a) / (at_b - at_a)
        at_c = shortfall(c)
        a, at_a = (b, at_b) if at_c * at_b < 0 else (a, at_a / 2)
        b, at_b = c, at_c
    return b


def fit(tensor: Callable[[float], Array], grid: Grid, got: Array, right: Array) -> float | None:
    """The value, if any, that moves `tensor` from `right` to `got`."""
    error = np.subtract(got, right, dtype=float).ravel()

    def effect(value: float) -> Array:
        return np.subtract(tensor(value), right, dtype=float).ravel()

    def shortfall(value: float) -> float:
        return 1 - float(effect(value) @ error / (error @ error))

    if not np.isfinite(error).all() or not effect(grid[-1]).any():
        return None
    intervals = list(pairwise(grid))
    near, far = next((pair for pair in intervals if shortfall(pair[1]) < 0), intervals[-1])
    if not effect(far) @ error > CLOSE * np.linalg.norm(effect(far)) * np.linalg.norm(error):
        return None
    rounding = np.finfo(right.dtype).eps * np.abs(got).max() / np.abs(error).max()
    # The last point may be the value itself, which rounding can leave a little short.
    best = root(shortfall, near, far, rounding) if shortfall(far) < 0 < shortfall(near) else far
    return best if errors(tensor(best), got).max() < CLOSE * np.abs(error).max() else None


def roundings(value: float, grid: Grid) -> list[float]:
    """People choose round numbers, and float32 leaves the last digits of a fit to chance."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, MOST_DIGITS + 1))
    return [v for v in dict.fromkeys([*rounded, value]) if min(grid) <= v <= max(grid)]
