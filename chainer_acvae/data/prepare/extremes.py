"""Values that lie apart from their column: codes for "missing", slips, and new labels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainer_acvae.core import ambiguity, counted, flag, listed, quoted, warning, worded
from chainer_acvae.data.readers.cells import Cells, Missing
from chainer_acvae.data.schema import Column

SENTINEL = re.compile(
    r"-(1|9)|-?(9{2,}(\.9+)?|9{2,}[678]|8{3,}|7{3,}|6{3,})|-?3276[78]|65535|-?214748364[78]"
)
OUTLYING = 25  # widths of the middle nine tenths of a column's different values
MOST_NAMED = 8  # columns in a flag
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
        is_negative = self.sign < 0 and self.furthest > 0
        lone_negative = is_negative and self.next_in <= 0 and width >= 5
        return lone_negative or (abs(self.furthest) > 1 and gap >= max(width, 5))

    def is_outlier(self, other: "End") -> bool:
        width = self.bulk + other.bulk
        if width <= 0:  # three different values, or fewer
            width = self.next_in + other.furthest
        return width > 0 and self.furthest - self.bulk > OUTLYING * width


def about_code(
    code: str, columns: Sequence[str], where: str, missing: Missing, is_real_elsewhere: bool
) -> str:
    option = missing.option(dict.fromkeys(columns, [code]), is_real_elsewhere)
    if_missing = worded(option, f"{option} to training, or NaN")
    if_real = flag("not_missing", dict.fromkeys(["*"] if columns[MOST_NAMED:] else columns, code))
    return (
        f"{listed(columns)} {'hold' if columns[1:] else 'holds'} {code}, {where}. If that stands "
        f"for a missing value, give {if_missing}. If it is a real one, give {if_real}."
    )


class Strays:
    """Watches rows that were not surveyed with the training rows."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._measured = np.array([c.continuous and not c.constant for c in columns], bool)
        self._first, self._count, self._missing = "", 0, Missing()
        self._codes: dict[str, dict[str, str]] = {}  # the columns that have each, and where
        self._unseen: dict[Column, Counter[str]] = {}

    def known(self, chunk: Mapping[str, Cells]) -> dict[str, Cells]:
        """A label that training did not see counts as missing."""
        chunk = dict(chunk)
        for column in filter(lambda column: column.categories, self._columns):
            new: dict[str, int] = {}
            cells, count = chunk[column.name], len(column.categories)
            numbers = cells.category_numbers(column.categories, new)
            if new:
                rows = np.bincount(numbers[numbers >= count].astype(int) - count)
                unseen = self._unseen.setdefault(column, Counter())
                unseen.update(dict(zip(new, rows.tolist(), strict=True)))
                chunk[column.name] = cells.blanked(numbers >= count)
        return chunk

    def look(self, stored: np.ndarray, chunk: Mapping[str, Cells]) -> None:
        rows, places = np.nonzero(((stored > STRAY) | (stored < -STRAY)) & self._measured)
        if len(rows) and not self._count:
            cells = chunk[self._columns[places[0]].name]
            self._first = (
                f"{cells.source}, row {cells.rows[rows[0]]}: {quoted(cells.column)} is "
                f"{cells.finite_numbers()[rows[0]]:.12g}"
            )
        self._count += len(rows)
        for place in np.unique(places):
            cells = chunk[self._columns[place].name]
            far, self._missing = rows[places == place], cells.origin.missing
            values, firsts = np.unique(cells.finite_numbers()[far], return_index=True)
            for value, first in zip(values, firsts, strict=True):
                text = f"{value:.12g}"
                if SENTINEL.fullmatch(text) and (cells.column, text) not in self._missing.real:
                    where = f"first in row {cells.rows[far[first]]} of {cells.source}"
                    self._codes.setdefault(text, {}).setdefault(cells.column, where)

    def notes(self) -> Iterator[str]:
        for column, labels in self._unseen.items():
            commonest = column.categories[int(column.fill)]
            text = (
                f"{quoted(column.name)} is {listed(list(labels))} in "
                f"{counted(labels.total(), 'row')}, and training saw {listed(column.categories)}. "
                f"Those rows are read as its commonest, {quoted(commonest)}."
            )
            if all(label.isdecimal() for label in (*labels, *column.categories)):
                text += f" For counts, train with {flag('kinds', {column.name: 'gaussian'})}."
            yield warning(text)
        for code, columns in self._codes.items():
            where = f"far from the training rows, {next(iter(columns.values()))}"
            is_near = (abs(float(code) - c.mean) <= STRAY * c.scale for c in self._columns)
            yield ambiguity(about_code(code, list(columns), where, self._missing, any(is_near)))
        if self._count and not self._codes:
            others = f", like {counted(self._count - 1, 'other value')}" if self._count > 1 else ""
            yield warning(
                f"{self._first}, over {STRAY} standard deviations from the training "
                f"rows{others}. If it stands for a missing one, name it with {flag('na_values')}."
            )
