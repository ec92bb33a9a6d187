"""How finely a column is recorded. A shifted value with more digits would show that it moved."""

import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np

ENOUGH_VALUES = 20  # fewer may all be round by chance
SINGLE_DIGITS, DOUBLE_DIGITS = 7, 15  # from these on, a number has all that its type holds


class Precision(NamedTuple):
    decimals: int | None = None
    multiple: int = 1  # of the last decimal place, as 5 is where values go in halves
    digits: int | None = None  # significant ones, in place of decimals
    stored_single: bool = False  # as float32
    printed_single: bool = False  # as the shortest text of a float32

    @classmethod
    def of(cls, values: np.ndarray, deviation: float) -> "Precision":
        """`deviation` is the column's in training."""
        if not len(values):
            return cls()
        single = values.astype("float32")
        stored = len(values) >= ENOUGH_VALUES and bool((single == values).all())
        numbers = [Decimal(text).normalize() for text in (single if stored else values).astype(str)]
        digits = np.array([len(number.as_tuple().digits) for number in numbers])
        decimals = digits - 1 - [number.adjusted() for number in numbers]
        if digits.max() >= DOUBLE_DIGITS:
            return cls()
        if len(values) < ENOUGH_VALUES:
            return cls(max(int(decimals.max()), -math.floor(math.log10(deviation))))
        most = int(decimals.max())
        by_digits, by_decimals = np.mean(digits == digits.max()), np.mean(decimals == most)
        printed = bool((single.astype(str).astype(float) == values).all())
        if digits.max() > SINGLE_DIGITS and (stored or printed):
            return cls(stored_single=stored, printed_single=printed)
        if by_digits > by_decimals + 0.1:
            return cls(digits=int(digits.max()), stored_single=stored)
        units = {int(number.scaleb(most)) for number in numbers}
        return cls(most, math.gcd(*units) if len(units) > 4 else 1, stored_single=stored)

    def rounded(self, values: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
        """Up or down by `chance`, from 0 to 1, so that a shift under half a step is not lost."""
        decimals: np.ndarray | int | None = self.decimals
        if self.digits:
            sizes = np.abs(np.where(values != 0, values, 1))
            decimals = self.digits - 1 - np.floor(np.log10(sizes))
        if decimals is not None:
            # Only whole powers of ten are exact.
            up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
            steps = np.floor(values * up / down / self.multiple + chance)
            values = steps * self.multiple * down / up
        if self.stored_single:
            return values.astype("float32").astype(float)
        if self.printed_single:
            return values.astype("float32").astype(str).astype(float)
        return values
