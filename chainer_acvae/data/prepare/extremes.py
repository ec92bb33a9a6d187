"""Numbers that lie far from the rest of their column: codes for "missing", and slips."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainer_acvae.core import counted, flag, quoted, warning
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.schema import Column

SENTINEL = re.compile(
    r"-(1|9)|-?(9{2,}(\.9+)?|9{2,}[678]|8{3,}|7{3,}|6{3,})|-?3276[78]|65535|-?214748364[78]"
)
OUTLYING = 25  # widths of the middle nine tenths of a column's different values
STRAY = 50  # standard deviations of the training rows


@dataclass(slots=True)
class End:
    """The top of a column, or with `sign` −1 its bottom. Larger is further out."""

    sign: int
    furthest: float = -np.inf
    row: int = 0
    next_in: float = -np.inf
    bulk: float = -np.inf  # the furthest that is not among the outer twentieth

    def add(self, distinct: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> None:
        """`distinct` are the numbers' different values, in order."""
        outward, count = distinct if self.sign > 0 else -distinct[::-1], len(distinct)
        outer = {self.furthest, self.next_in, *outward[-2:].tolist()}
        if outward[-1] > self.furthest:
            self.row = int(rows[numbers.argmax() if self.sign > 0 else numbers.argmin()])
        *_, self.next_in, self.furthest = sorted(outer)
        self.bulk = max(self.bulk, outward[-1 - (max(1, count // 20) if count > 2 else 0)])

    @property
    def value(self) -> str:
        return f"{self.sign * self.furthest:.12g}"

    def is_sentinel(self, other: "End") -> bool:
        if not SENTINEL.fullmatch(self.value) or self.next_in == -np.inf:
            return False
        rest_reach = -other.next_in if SENTINEL.fullmatch(other.value) else -other.furthest
        gap, width = self.furthest - self.next_in, self.next_in - rest_reach
        lone_negative = self.sign < 0 < self.furthest and self.next_in <= 0 and width >= 5
        return lone_negative or (abs(self.furthest) > 1 and gap >= max(width, 5))

    def is_outlier(self, other: "End") -> bool:
        width = self.bulk + other.bulk
        if width <= 0:  # three different values, or fewer
            width = self.next_in + other.furthest
        return width > 0 and self.furthest - self.bulk > OUTLYING * width


class Strays:
    """Watches rows that were not surveyed with the training rows."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._measured = np.array([c.continuous and not c.constant for c in columns], bool)
        self._first, self._count = "", 0

    def look(self, stored: np.ndarray, chunk: Mapping[str, Cells]) -> None:
        rows, places = np.nonzero(((stored > STRAY) | (stored < -STRAY)) & self._measured)
        if len(rows) and not self._count:
            cells = chunk[self._columns[places[0]].name]
            self._first = (
                f"{cells.source}, row {cells.rows[rows[0]]}: {quoted(cells.column)} is "
                f"{cells.finite_numbers()[rows[0]]:.12g}"
            )
        self._count += len(rows)

    def notes(self) -> Iterator[str]:
        if self._count:
            others = f", like {counted(self._count - 1, 'other value')}" * (self._count > 1)
            yield warning(
                f"{self._first}, over {STRAY} standard deviations from the training "
                f"rows{others}. If it stands for a missing one, name it with {flag('na_values')}."
            )
