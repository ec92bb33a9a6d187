"""What a column holds, and so which likelihood fits it."""

import re

import numpy as np

from chainer_acvae.datasets.cells import NUMBER, Cells
from chainer_acvae.datasets.limits import MAX_CATEGORIES
from chainer_acvae.datasets.schema import Column
from chainer_acvae.datasets.wording import listed, quoted
from chainer_acvae.errors import AcvaeError

# A nuisance or target of whole numbers is a set of classes up to this many values.
MAX_NUMBERED_CLASSES = 20
NUMBERS_REMEMBERED = 16  # of a feature: enough to tell two values from many
MIN_IDENTIFIERS = 20  # fewer values may all differ by chance
NUMBER_LIKE = re.compile(  # also with a currency, a short unit, thousands or an accountant's sign
    r"[-+−(']?[$€£]?\s?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?([-%$€£)]|\s[^\d\s]{1,3})?"
)
WITH_UNIT = re.compile(r"[\d.,]+[^\d\s]{1,3}")  # 75kg; but a few such, as 1st and 2nd, are labels
IDENTIFIER_NAME = re.compile(r"((^|[\W_])(?i:id)|[a-z]I[dD])$")


class Survey:
    """Is shown a column chunk by chunk, and then says what it is."""

    def __init__(self, name: str, role: str, kind: str | None, measured: bool) -> None:
        """`role` is feature, nuisance or target; `kind` is the user's choice, if any."""
        self.name, self.role, self.kind, self._measured = name, role, kind, measured
        self.first_rows: dict[str, int] = {}  # where each label first occurs
        self._too_many = False  # for labels, which are then no longer collected
        self._not_numbers: Cells | None = None
        self._count, self._low, self._high, self._whole = 0, np.inf, -np.inf, True
        self._distinct = self._rising = self._coded = False

    def add(self, cells: Cells, places: np.ndarray) -> None:
        """`places` numbers the cells' rows among all that are used."""
        present = ~cells.missing
        cells, places = cells.only(present), places[present]
        if not len(cells):
            return
        self._source = cells.source
        if self.kind == "gaussian" or (self.kind != "categorical" and cells.numbers is not None):
            self._add_numbers(cells.finite_numbers())
        elif self._not_numbers is None:
            self._not_numbers = cells
        if not self._too_many:
            self._add_labels(cells, places)
        self._count += len(cells)
        if self._too_many and (self._is_text() or self.kind == "categorical"):
            self._check_text()  # which refuses now, not at the end of a long file

    def column(self) -> Column:
        """The kind and the categories. Means, scales and fills are fitted later."""
        labels = sorted(self.first_rows, key=_natural_order)
        if len(labels) == 1 and self.role != "feature":
            raise self._error(
                f"has one value, {quoted(labels[0])}; a {self.role} needs two or more"
            )
        if self._is_text():
            self._check_text()
        elif not self.kind and self._is_numbering():
            raise self._identifiers(f", or keep it with --kind {quoted(self.name + '=gaussian')}")
        kind = self.kind or self._fitting_kind(labels)
        if kind == "gaussian":
            return Column(self.name, kind)
        if self.role != "feature":
            if kind == "bernoulli" and len(labels) != 2:
                raise self._error("cannot be bernoulli: it has more than two values")
            kind = "categorical"
        if kind == "bernoulli":
            in_unit_range = not self._is_text() and self._low >= 0 and self._high <= 1
            if self.kind and in_unit_range:
                return Column(self.name, kind)
            if len(labels) != 2:
                raise self._error("cannot be bernoulli: that takes two values, or numbers in 0..1")
        return Column(self.name, kind, tuple(labels))

    def may_be_classes(self) -> bool:
        return not self.kind and self._whole and not self._too_many

    def _fitting_kind(self, labels: list[str]) -> str:
        if self._is_text():
            return "bernoulli" if len(labels) == 2 else "categorical"
        if self._measured:
            return "bernoulli" if labels == ["0", "1"] else "gaussian"
        if self._whole and len(labels) == 2:
            return "bernoulli"
        if self._whole and self.role != "feature" and len(labels) <= MAX_NUMBERED_CLASSES:
            return "categorical"
        return "gaussian"

    def _add_numbers(self, numbers: np.ndarray) -> None:
        self._low, self._high = min(self._low, numbers.min()), max(self._high, numbers.max())
        self._whole = self._whole and bool((numbers == np.rint(numbers)).all())
        if not self._count:
            self._rising = bool((np.diff(numbers) > 0).all())

    def _add_labels(self, cells: Cells, places: np.ndarray) -> None:
        self._coded = self._coded or cells.are_codes()
        are_labels = self._is_text() or self.kind == "categorical"
        most = MAX_CATEGORIES if are_labels or self.role != "feature" else NUMBERS_REMEMBERED
        codes, labels = cells.labels(3 * most)  # with room for 1 and 1.0, which are one label
        firsts = np.unique(codes, return_index=True)[1]
        for label, first in zip(labels, firsts, strict=False):
            self.first_rows.setdefault(label, int(places[first]))
        self._too_many = len(self.first_rows) > most or len(firsts) > len(labels)
        self._distinct = not self._count and MIN_IDENTIFIERS <= len(firsts) == len(cells)

    def _is_text(self) -> bool:
        return self.kind != "gaussian" and (self._not_numbers is not None or self._coded)

    def _is_numbering(self) -> bool:
        dense = self._high - self._low < 2 * self._count
        telling = dense or self._rising or bool(IDENTIFIER_NAME.search(self.name))
        return self._distinct and self._whole and telling and not self._measured

    def _check_text(self) -> None:
        labels = list(self.first_rows)
        number_like = sum(bool(NUMBER_LIKE.fullmatch(label)) for label in labels)
        if len(labels) > MAX_NUMBERED_CLASSES:
            number_like = max(number_like, sum(bool(WITH_UNIT.fullmatch(x)) for x in labels))
        if self._not_numbers is not None and not self.kind and 2 * number_like > len(labels):
            option = quoted(self.name + "=categorical")
            self._not_numbers.finite_numbers(f"; if these are labels, give --kind {option}")
        if self._distinct and not self.kind:
            raise self._identifiers("")
        if self._too_many:
            raise self._error(
                f"has more than {MAX_CATEGORIES:,} categories, which is the limit "
                f"({listed(labels[:3])}, ...): group them, or leave it out with --ignore"
            )

    def _identifiers(self, advice: str) -> AcvaeError:
        return self._error(
            "has a different value in every row, as identifiers do: "
            + ("leave it out with --ignore" if self.role == "feature" else "name another column")
            + advice
        )

    def _error(self, problem: str) -> AcvaeError:
        role = "column" if self.role == "feature" else f"the {self.role}"
        return AcvaeError(f"{self._source}: {role} {quoted(self.name)} {problem}")


def _natural_order(label: str) -> tuple[float, str]:
    is_number = re.match(NUMBER, label) and not label[-1].isalpha()
    return (float(label) if is_number else np.inf, label)
