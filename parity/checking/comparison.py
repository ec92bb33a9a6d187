"""Compare tensors with what a case expects, element by element."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parity.reference.operations import Array, Tensors

SLIGHT_CAUSES = (
    "Look for a small constant, such as 1e-8 added to a variance, or a value in a lower precision."
)


@dataclass(frozen=True)
class Difference:
    """A tensor that is out of tolerance, at its worst element."""

    tensor: str
    step: int | None
    index: tuple[int, ...]
    got: float
    expected: float
    tolerance: float
    elements_wrong: int
    elements: int


def errors(got: Array, expected: Array) -> Array:
    """Absolute errors, infinite wherever either side is NaN or infinite."""
    with np.errstate(all="ignore"):
        error = np.abs(np.subtract(got, expected, dtype=np.float64))
    return np.where(np.isnan(error), np.inf, error)


def excess(got: Array, expected: Array, tolerance: float) -> float:
    """The worst error as a multiple of the tolerance. Above 1 fails."""
    error = float(errors(got, expected).max())
    return error / tolerance if tolerance else (np.inf if error else 0.0)


def factor_between(got: Array, expected: Array, tolerance: float) -> float | None:
    """If one is a multiple of the other."""
    wide = expected.astype(float)
    factor = float((got * wide).sum() / ((wide**2).sum() or np.nan))
    return factor if errors(got, factor * wide).max() <= tolerance else None


def worst_excess(answer: Tensors, expected: Tensors, tolerances: dict[str, float]) -> float:
    shared = [name for name in expected if name in answer]
    return max((excess(answer[n], expected[n], tolerances[n]) for n in shared), default=0.0)


def differences(
    answer: Tensors, expected: Tensors, tolerances: dict[str, float]
) -> Iterator[Difference]:
    """The supplied tensors that are out of tolerance, in the order of `expected`."""
    for name, value in expected.items():
        if name not in answer:
            continue
        error = errors(answer[name], value)
        if error.max() <= tolerances[name]:
            continue
        index = tuple(int(i) for i in np.unravel_index(error.argmax(), error.shape))
        step = name.partition("/")[0].removeprefix("step")
        yield Difference(
            tensor=name,
            step=int(step) if step.isdigit() else None,
            index=index,
            got=float(answer[name][index]),
            expected=float(value[index]),
            tolerance=tolerances[name],
            elements_wrong=int((error > tolerances[name]).sum()),
            elements=error.size,
        )
