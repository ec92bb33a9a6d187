"""NumPy's `exp`, which `verify` can have rounded as on the system that a run came from.

NumPy's AVX2 `exp` first rounds x / ln 2 to an integer. Its Windows build fuses that multiplication
with the rounding, and its Linux build does not. So they can differ where the product rounds to a
half, which is so for a few hundred numbers. The paper's run meets one in its second epoch.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FUSES = {"Linux x86_64": False, "Windows AMD64": True}
LOG2_E, MINUS_LN_2 = np.float32(1.4426950408889634), np.array([-0.693145752, -1.42860677e-6], "f4")
# NumPy's rational approximation, from the highest power down.
NUMERATOR = np.array([5.08276253e-4, 6.757897e-3, 0.051145121, 0.24736154, 0.72576646, 1], "f4")
DENOMINATOR = np.array([0.021595094, -0.27423354, 1], "f4")
LARGEST = 87  # beyond it, results overflow or lose digits

_fused: ContextVar[bool | None] = ContextVar("fused", default=None)


def exp(x: np.ndarray) -> np.ndarray:
    y = np.exp(x)
    if (fused := _fused.get()) is not None and x.dtype == "f4" and (ties := is_tie(x)).any():
        y[ties] = exp_of_ties(x[ties], fused)
    return y


def is_numpys_own() -> bool:
    return _fused.get() is None


@contextlib.contextmanager
def as_recorded(recorded: dict[str, Any], now: dict[str, Any]) -> Iterator[bool]:
    """Takes two environments, and gives whether `exp` is meanwhile not this system's own."""
    differs = {_fuses(recorded), _fuses(now)} == {True, False}
    before = _fused.set(_fuses(recorded) if differs else None)
    try:
        yield differs
    finally:
        _fused.reset(before)


def is_tie(x: np.ndarray) -> np.ndarray:
    product = np.where(abs(x) < LARGEST, x, 0) * LOG2_E
    return abs(product - np.rint(product)) == 0.5


def exp_of_ties(x: np.ndarray, fused: bool) -> np.ndarray:
    def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> np.ndarray:
        return (np.multiply(a, b, dtype="f8") + c).astype("f4")

    def polynomial(coefficients: np.ndarray) -> np.ndarray:
        total = np.zeros_like(x)
        for coefficient in coefficients:
            total = fma(total, rest, coefficient)
        return total

    power = np.rint(np.multiply(x, LOG2_E, dtype="f8" if fused else "f4"))
    rest = fma(power, MINUS_LN_2[1], fma(power, MINUS_LN_2[0], x))
    return np.ldexp(polynomial(NUMERATOR) / polynomial(DENOMINATOR), power.astype(int))


def _fuses(environment: dict[str, Any]) -> bool | None:
    """None if the run does not use that `exp`, or we do not know its system's build."""
    has_avx2 = {"X86_V3", "AVX2"} & set((environment.get("simd") or "").split())
    is_portable = environment.get("arithmetic") == "portable"
    if is_portable or not has_avx2 or environment.get("device") != "cpu":
        return None
    return FUSES.get(" ".join((environment.get("platform") or "").split()[:2]))
