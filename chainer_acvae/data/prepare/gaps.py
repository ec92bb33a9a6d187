"""Missing cells. A filled value marks a group that lacks a column far more often than another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from chainer_acvae.core import AcvaeError, Notice, counted, flag, leave_out, listed, quoted, warning
from chainer_acvae.core.notes import MOST_FLAGS, Ambiguity
from chainer_acvae.data.limits import MAX_CATEGORIES
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Table

LEAST_GROUP, SPELT_OUT = 5, 3
LEAST_EXCESS = 0.3  # of a group's rows, beyond three standard errors


class GroupGaps:
    """How many rows each group of a nuisance has, and how many of them lack each column."""

    def __init__(self) -> None:
        self._sizes: Counter[str] = Counter()
        self._missing: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, nuisance: Cells, gaps: Mapping[str, np.ndarray]) -> None:
        if nuisance.are_fractions():  # a quantity has no groups
            return
        codes, labels = nuisance.labels(MAX_CATEGORIES)
        names = np.array([*labels, ""], object)[np.minimum(codes, len(labels))]
        self._sizes.update(filter(None, names))
        for name, gap in gaps.items():
            self._missing[name].update(names[gap])

    def shares(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """For each column with gaps: the groups, their sizes, and the share that each lacks."""
        groups = [label for label, size in self._sizes.items() if size >= LEAST_GROUP]
        sizes = np.array([self._sizes[label] for label in groups])
        if not groups:
            return
        for column, counts in self._missing.items():
            yield column, np.array(groups), sizes, np.array([counts[g] for g in groups]) / sizes


class Gaps:
    """The missing cells of a table, counted chunk by chunk."""

    def __init__(self, required: Sequence[str] = (), nuisances: Iterable[str] = ()) -> None:
        self._required, self._masks = required, list[np.ndarray]()
        self.dropped: Counter[str] = Counter()  # by required column
        self.filled: Counter[str] = Counter()  # those of usable rows
        self._words: dict[str, str] = {}  # such as NA, where a column of labels has it for missing
        self.by_group = {name: GroupGaps() for name in nuisances}

    def add(self, chunk: Mapping[str, Cells], names: Sequence[str]) -> np.ndarray:
        """Gives its part of `usable`."""
        gaps = {name: chunk[name].missing for name in names if chunk[name].missing.any()}
        usable = np.ones(len(next(iter(chunk.values()))), bool)
        for name in filter(gaps.__contains__, self._required):
            usable &= ~gaps[name]
            self.dropped[name] += int(gaps[name].sum())
        self.filled += Counter({name: int(gap[usable].sum()) for name, gap in gaps.items()})
        for name in gaps:
            if chunk[name].numbers is None and (words := chunk[name].missing_words()):
                self._words.setdefault(name, words[0])
        for name, groups in self.by_group.items():
            groups.add(chunk[name], gaps)
        self._masks.append(usable)
        return usable

    @property
    def usable(self) -> np.ndarray:
        """Whether each row has a value in every required column."""
        return np.concatenate(self._masks)

    def notes(self, table: Table, features: Iterable[str] = ()) -> Iterator[str]:
        """On how the table was read."""
        source = table.name
        yield from table.notes
        if table.doubt:
            yield warning(f"the first row of {source} was taken for names. {table.doubt}.")
        if self.dropped:
            text = (
                f"Dropped {(~self.usable).sum():,} of the {len(self.usable):,} rows of {source} "
                f"for missing values ({_by_column(self.dropped)})"
            )
            if self.dropped.keys() & features:
                text += f"; {flag('missing', 'fill')} keeps more"
            yield Notice(f"{text}.")
        if self.filled:
            yield Notice(
                f"Filled {counted(self.filled.total(), 'missing value')} of {source} with the "
                f"training mean or the commonest category ({_by_column(self.filled)})."
            )
        if self._words:
            (name, word), *others = self._words.items()
            text = (
                f"The text {quoted(word)} in {quoted(name)} was taken for missing. If it is a "
                f"label, train with {flag('not_missing', {name: word})}."
            )
            if others:
                text += f" Likewise {listed([f'{word} in {name}' for name, word in others])}."
            yield Notice(text)


def _by_column(counts: Counter[str]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.most_common()])


def largest_shares(by_group: Mapping[str, GroupGaps]) -> dict[str, float]:
    """For each column with gaps, the most that any group lacks of it."""
    largest: dict[str, float] = {}
    for gaps in by_group.values():
        for column, _, _, shares in gaps.shares():
            largest[column] = max(largest.get(column, 0), round(float(shares.max()), 2))
    return largest


class Mark(Ambiguity):
    """It stops training, but not the audit of a file, which is there to measure such a leak."""


def marks(by_group: Mapping[str, GroupGaps], kinds: Mapping[str, str]) -> Iterator[str]:
    """`kinds` has the features whose kind the user did not give."""
    found: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for nuisance, gaps in by_group.items():
        for column, groups, sizes, shares in gaps.shares():
            fullest = np.lexsort([-sizes, shares])[0]
            marked = _exceed(shares - shares[fullest], 1 / sizes + 1 / sizes[fullest])
            if column in kinds and marked.any():
                found[nuisance, tuple(sorted(groups[marked]))].append(column)
    texts = [
        f"{_lacking(columns, nuisance, labels)} If a column was not measured there, "
        f"{leave_out(*columns)}. To keep it all the same, give "
        f"{flag('kinds', {name: kinds[name] for name in columns[:MOST_FLAGS]})}."
        for (nuisance, labels), columns in found.items()
    ]
    if others := [column for columns in list(found.values())[SPELT_OUT:] for column in columns]:
        texts[SPELT_OUT - 1] += f" Likewise {listed(others)}, in other groups."
    yield from (Mark(warning(text)) for text in texts[:SPELT_OUT])


def refuse_new_marks(
    source: str, by_group: Mapping[str, GroupGaps], in_training: Mapping[str, float] | None
) -> None:
    """An audit has scored gaps like those of the training file, and no others."""
    if in_training is None:
        return
    for nuisance, gaps in by_group.items():
        for column, groups, sizes, shares in gaps.shares():
            if (marked := _exceed(shares - in_training.get(column, 0), 1 / sizes)).any():
                raise AcvaeError(
                    f"{source}: {_lacking([column], nuisance, tuple(groups[marked]))} The "
                    f"training data had no such gap: train again, and {leave_out(column)}"
                )


def _exceed(excess: np.ndarray, inverse_sizes: np.ndarray) -> np.ndarray:
    return excess >= np.minimum(LEAST_EXCESS + 1.5 * np.sqrt(inverse_sizes), 1)


def _lacking(columns: list[str], nuisance: str, labels: tuple[str, ...]) -> str:
    return (
        f"{listed(columns)} {'are' if columns[1:] else 'is'} missing from all or most rows whose "
        f"{quoted(nuisance)} is {listed(labels)}, so a filled value would give those rows away."
    )
