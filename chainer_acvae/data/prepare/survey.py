"""The one pass that looks at a table: which rows are complete, and what each column holds."""

from collections.abc import Callable, Sequence

import numpy as np

from chainer_acvae.core import AcvaeError, Config, flag, listed, quoted
from chainer_acvae.data.limits import MAX_CATEGORIES
from chainer_acvae.data.prepare.extremes import End
from chainer_acvae.data.prepare.gaps import Gaps
from chainer_acvae.data.readers.arrays import in_255ths
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Parsed, Rows, Table
from chainer_acvae.nn import KINDS

NUMBERS_REMEMBERED = 16  # of a feature: enough to tell two values from many
PIXEL = "pixel"  # a kind that the user can give: Bernoulli, in 0..255 or 0..1
NUMERIC = ("gaussian", PIXEL)
MIN_IDENTIFIERS = 20  # fewer values may all differ by chance


class Survey:
    """Facts about a column, gathered chunk by chunk."""

    def __init__(self, name: str, role: str, kind: str | None, measured: bool) -> None:
        """`role` is feature, nuisance or target; `kind` is the user's choice, if any."""
        self.name, self.role, self.kind, self.measured = name, role, kind, measured
        self.first_rows: dict[str, int] = {}  # where each label first occurs
        self.too_many = False  # for labels, which are then no longer collected
        self.not_numbers: Cells | None = None
        self.count, self.low, self.high, self.whole = 0, np.inf, -np.inf, True
        self.grey = True  # whether all are bytes divided by 255
        self.distinct = self.rising = self._coded = False
        self.ends = End(-1), End(1)
        self.variety = 0.0  # the share of different values, among the first rows
        self.in_dropped_rows: dict[str, None] = {}  # labels

    @property
    def is_text(self) -> bool:
        return self.kind not in NUMERIC and (self.not_numbers is not None or self._coded)

    @property
    def holds_labels(self) -> bool:
        return self.is_text or self.kind == "categorical"

    def add(self, cells: Cells, places: np.ndarray) -> None:
        """`places` numbers the cells' rows among all that are used."""
        present, distinct = ~cells.missing, np.empty(0)
        cells, places = cells.only(present), places[present]
        if not len(cells):
            return
        self.source = cells.source
        if self.kind in NUMERIC or (self.kind != "categorical" and cells.numbers is not None):
            distinct = self._add_numbers(cells.finite_numbers(), cells.rows)
        elif self.not_numbers is None:
            self.not_numbers = cells
        if not self.too_many:
            self._add_labels(cells, places, distinct)
        self.count += len(cells)

    def add_dropped(self, cells: Cells) -> None:
        if not self.too_many and len(self.in_dropped_rows) <= MAX_CATEGORIES:
            self.in_dropped_rows |= dict.fromkeys(cells.labels(MAX_CATEGORIES)[1])

    @property
    def lost(self) -> tuple[str, ...]:
        """The labels that only dropped rows have."""
        return tuple(label for label in self.in_dropped_rows if label not in self.first_rows)

    def _add_numbers(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        ordered = np.sort(numbers)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        self.low, self.high = min(self.low, distinct[0]), max(self.high, distinct[-1])
        self.whole = self.whole and bool((distinct == np.rint(distinct)).all())
        self.grey = self.grey and self.low >= 0 and self.high <= 1 and in_255ths(distinct)
        if not self.count:
            self.rising = bool((numbers[1:] > numbers[:-1]).all())
        for end in self.ends:
            end.add(distinct, numbers, rows)
        return distinct

    def _add_labels(self, cells: Cells, places: np.ndarray, numbers: np.ndarray) -> None:
        """`numbers` are the different values, if the cells hold numbers."""
        self._coded = self._coded or cells.are_codes()
        most = MAX_CATEGORIES if self.holds_labels or self.role != "feature" else NUMBERS_REMEMBERED
        if most == NUMBERS_REMEMBERED and len(numbers) > most:  # how they are written is moot
            self.first_rows |= dict.fromkeys(map(str, numbers[: most + 1].tolist()), 0)
            self.too_many, different = True, len(numbers)
        else:
            codes, labels = cells.labels(3 * most)  # with room for 1 and 1.0, which are one label
            firsts = np.unique(codes, return_index=True)[1]
            for label, first in zip(labels, firsts, strict=False):
                self.first_rows.setdefault(label, int(places[first]))
            self.too_many = len(self.first_rows) > most or len(firsts) > len(labels)
            different = len(firsts)
        self.distinct = not self.count and MIN_IDENTIFIERS <= different == len(cells)
        if not self.count and len(cells) >= MIN_IDENTIFIERS:
            self.variety = different / len(cells)


def surveys_for(table: Table, config: Config) -> list[Survey]:
    """One for each column in use, with its role and the kind that the user asked for."""
    if config.nuisance is None:
        raise AcvaeError(
            f"name the column to hide with {flag('nuisance')}; {table.name} has "
            f"{listed(table.columns)}. {table.doubt}".removesuffix(". ")
        )
    if config.target in config.nuisances:
        raise AcvaeError(f"{quoted(config.target)} cannot be both the nuisance and the target")
    if len(set(config.nuisances)) < len(config.nuisances):
        raise AcvaeError(f"{flag('nuisance')} names a column twice: {listed(config.nuisances)}")
    roles = dict.fromkeys(config.nuisances, "nuisance")
    if config.target is not None:
        roles[config.target] = "target"
    for name, role in roles.items():
        table.require([name], f" for {flag(role)}")
    ignored = {name for given in config.ignore for name in table.matching(given, flag("ignore"))}
    ignored |= table.annotations
    if both := [name for name in roles if name in config.ignore]:
        raise AcvaeError(f"{quoted(both[0])} is the {roles[both[0]]}, so it cannot be ignored")
    if config.split_by:
        ignored.add(config.split_by)
    kinds: dict[str, str] = {}
    for pattern, kind in table.assignments(config.kinds):
        if not pattern or kind.lower() not in (*KINDS, PIXEL):
            choices = ", ".join([*KINDS, PIXEL])
            raise AcvaeError(f"{flag('kinds')} takes COLUMN=KIND ({choices}), not {quoted(kind)}")
        names = table.matching(pattern, flag("kinds"))
        if kind.lower() == PIXEL:  # so that * will do
            names = [name for name in names if name not in roles]
        kinds |= dict.fromkeys(names, kind.lower())
    return [
        Survey(name, roles.get(name, "feature"), kinds.get(name), name in table.measured)
        for name in table.columns
        if name in roles or name not in ignored
    ]


def survey(
    parsed: Parsed,
    required: list[str],
    surveys: Sequence[Survey] = (),
    enough: Callable[[Survey], bool] = lambda seen: False,
) -> Gaps:
    """Stops early if a column has too many labels, so that a long file is refused quickly."""
    gaps, used = Gaps(required, [each.name for each in surveys if each.role == "nuisance"]), 0
    for chunk in parsed:
        usable = gaps.add(chunk, [*parsed.names, *required])
        places = used + np.arange(usable.sum())
        for each in surveys:
            each.add(chunk[each.name].only(usable), places)
            if len(places) < len(usable):
                each.add_dropped(chunk[each.name].only(~usable))
        used += len(places)
        if any((each.too_many and each.holds_labels) or enough(each) for each in surveys):
            break
    return gaps


def rows_to_test(parsed: Parsed, required: list[str]) -> tuple[Rows, list[str]]:
    """With what to tell of their file."""
    gaps = survey(parsed, required)
    told = list(gaps.notes(parsed.table))
    if not gaps.usable.any():
        raise AcvaeError(f"{parsed.table.name} has no usable rows. {' '.join(told)}")
    return Rows(parsed, gaps.usable), told
