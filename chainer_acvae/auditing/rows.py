"""Which rows an adversary learns from, stops on, and is scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from chainer_acvae.core import AcvaeError, stream
from chainer_acvae.data import Column, Dataset
from chainer_acvae.inference.posteriors import Posteriors

MIN_TRAINING_ROWS, MIN_TEST_ROWS = 20, 10
VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.15, 5_000
MOST_HALVED_TRAINING_ROWS = 10_000  # a model learns more rows than that less by heart
TEST_DRAWS, MOST_REPEATS = 10_000, 20
MOST_COMBINATIONS = 100
ROWS_TO_HALVE = 2_000  # half of fewer test rows would give too rough a score
# After standardising, a direction with less variance than this is float32's rounding.
ROUNDING_VARIANCE = 1e-12


class Pair(NamedTuple):
    """Arrays, or `Posteriors`."""

    train: Any
    test: Any


@dataclass(frozen=True)
class Task:
    """All that an adversary is given. The test rows' nuisance is not in it."""

    fit: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    fit_c: np.ndarray  # numbers of categories, each of which occurs; or standardised values
    validation_c: np.ndarray
    classes: int  # 0 for a continuous nuisance
    # Where codes have noise: new ones for some rows, numbered through `fit` and then `validation`.
    redraw: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None

    def standardised(self) -> "Task":
        scaler = StandardScaler().fit(self.fit.astype(float))
        return self._mapped(lambda rows: (rows - scaler.mean_) / scaler.scale_)

    def whitened(self) -> "Task":
        """Also magnifies a faint leak that lies across the columns, not along one."""
        task = self.standardised()
        variances, axes = np.linalg.eigh(task.fit.T @ task.fit / len(task.fit))
        real = variances > ROUNDING_VARIANCE
        matrix = axes[:, real] / np.sqrt(variances[real]) @ axes[:, real].T
        return task._mapped(lambda rows: rows @ matrix)

    def _mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Task":
        redraw = self.redraw
        return replace(
            self,
            fit=change(self.fit),
            validation=change(self.validation),
            test=change(self.test),
            redraw=redraw and (lambda rows, rng: change(redraw(rows, rng))),
        )


class Labels:
    """A column to be learnt, and the training rows that are kept for stopping early."""

    def __init__(
        self, c: Pair, continuous: bool, name: str, seed: int, subjects: Pair | None = None
    ) -> None:
        self.held = validation_rows(c.train, continuous, seed, subjects and subjects.train)
        self.classes, self.subjects = 0, subjects and subjects.test
        if continuous:
            middle, scale = c.train.mean(dtype=float), c.train.std(dtype=float)
            self.known, self.test = (c.train - middle) / scale, (c.test - middle) / scale
            return
        seen, self.known = np.unique(c.train, return_inverse=True)
        self._seen = seen.astype(int)
        # Categories that only the test rows have share one more number, which is never guessed.
        self.classes = len(seen)
        self.test = np.where(np.isin(c.test, seen), np.searchsorted(seen, c.test), self.classes)
        if self.test.min() == self.classes:
            raise AcvaeError(f"no value of {name!r} in the test rows occurs in the training rows")

    def category(self, number: int) -> int | None:
        """From an adversary's numbering to the column's. None stands for all unseen ones."""
        return int(self._seen[number]) if number < self.classes else None

    def task(self, rows: Pair, posteriors: Pair | None = None) -> Task:
        train, held, known = rows.train, self.held, self.known
        task = Task(train[~held], train[held], rows.test, known[~held], known[held], self.classes)
        if posteriors is None:
            return task
        ordered = posteriors.train[np.argsort(held, kind="stable")]
        return replace(task, redraw=lambda rows, rng: ordered[rows].sample(rng))


@dataclass(frozen=True)
class Exposure:
    """One nuisance's values, and what an adversary has to go on."""

    c: Pair
    codes: dict[str, Pair]  # of each kind
    posteriors: Pair | None = None  # that the sampled codes were drawn from
    subjects: Pair | None = None
    continuous: bool = False
    name: str = "the nuisance"
    groups: Sequence[str] = ()  # their names
    repeats: int = 1  # how often the test rows are all there, each time with new noise
    # Where the model is known: `invented_outputs`, with the model and its rows filled in.
    by_inventing: Callable[..., np.ndarray | None] | None = None

    def labels(self, seed: int) -> Labels:
        return Labels(self.c, self.continuous, self.name, seed, self.subjects)

    def meeting_new_groups(self, seed: int) -> "Exposure":
        """No adversary can name a group that it has not met, so it learns from half of the test
        rows, and from their groups' training rows."""
        if self.subjects is None:
            return self._shown(self._half(seed), np.isin(self.c.train, self.c.test))
        groups = np.unique(self.c.test)
        if np.isin(groups, self.c.train).sum() > 1:
            return self  # a subject on both sides would give its group away
        if len(np.unique(self.subjects.test)) < 2 * len(groups):  # the subjects are the groups
            return replace(self, subjects=None).meeting_new_groups(seed)
        return self._shown(self._half(seed), np.isin(self.c.train, groups))

    def among_test_rows(self, seed: int) -> "Exposure | None":
        """For an adversary that learns from half of them, and from no training row."""
        if len(self.c.test) < ROWS_TO_HALVE:
            return None
        return self._halved(seed)

    def among_training_rows(self, seed: int) -> "Exposure | None":
        """People release these too. An adversary learns from half, and is scored on the others."""
        order = stream(seed, "audit training rows").permutation(len(self.c.train))
        some = np.sort(order[:MOST_HALVED_TRAINING_ROWS])
        return self.changed(lambda rows: Pair(rows.train[some[:0]], rows.train[some]))._halved(seed)

    def redrawn(self, seed: int) -> "Exposure":
        """With several codes of each test row, so that less of a small group's score is luck."""
        rows = len(self.c.test)
        repeats = min(MOST_REPEATS, TEST_DRAWS // rows)
        if not self.posteriors or self.repeats > 1 or repeats < 2:
            return self
        order = np.tile(np.arange(rows), repeats)
        again = self.changed(lambda pair: Pair(pair.train, pair.test[order]))
        drawn = self.posteriors.test[order].sample(stream(seed, "audit redraws"))
        codes = {"sampled": Pair(self.codes["sampled"].train, drawn)}
        return replace(again, codes=codes, repeats=repeats, by_inventing=self.by_inventing)

    def _halved(self, seed: int) -> "Exposure | None":
        half = self._shown(self._half(seed), np.zeros(len(self.c.train), bool))
        try:
            check_nuisance(half.c, self.continuous, self.name)
            half.labels(seed)
        except AcvaeError:  # as when the rows are those of a few subjects
            return None
        return half

    def _half(self, seed: int) -> np.ndarray:
        """A mask of every other test row, or subject, within each group."""
        units = np.arange(len(self.c.test)) if self.subjects is None else self.subjects.test
        _, first_rows, unit = np.unique(units, return_index=True, return_inverse=True)
        order = stream(seed, "audit halves").permutation(len(first_rows))
        return np.isin(unit, order[np.argsort(self.c.test[first_rows][order], kind="stable")][::2])

    def _shown(self, shown: np.ndarray, familiar: np.ndarray) -> "Exposure":
        def divided(rows: Pair) -> Pair:
            old, new = rows.train[familiar], rows.test[shown]
            both = old.joined(new) if isinstance(old, Posteriors) else np.concatenate([old, new])
            return Pair(both, rows.test[~shown])

        return self.changed(divided)

    def changed(self, change: Callable[[Pair], Pair]) -> "Exposure":
        return replace(
            self,
            c=change(self.c),
            codes={kind: change(rows) for kind, rows in self.codes.items()},
            posteriors=self.posteriors and change(self.posteriors),
            subjects=self.subjects and change(self.subjects),
            repeats=1,
            by_inventing=None,  # which knows the rows as they were
        )


def check_nuisance(c: Pair, continuous: bool, name: str, held: str = "test") -> None:
    for split, values, least in (
        ("training", c.train, MIN_TRAINING_ROWS),
        (held, c.test, MIN_TEST_ROWS),
    ):
        if len(values) < least:
            raise AcvaeError(f"an audit needs {least} {split} rows or more, not {len(values)}")
        if values.min() == values.max():
            raise AcvaeError(f"{name!r} has only one value in the {split} rows: nothing to audit")
    if not continuous and np.bincount(c.train.astype(int)).max() < 2:
        raise AcvaeError(f"no value of {name!r} occurs twice in the training rows")


def validation_rows(
    c: np.ndarray, continuous: bool, seed: int, subjects: np.ndarray | None = None
) -> np.ndarray:
    """A mask over the training rows, stratified by c, that leaves a row of every category.

    It takes whole subjects, unless they are too few to spare one.
    """
    if subjects is not None:
        _, first_rows, subject = np.unique(subjects, return_index=True, return_inverse=True)
        mask = validation_rows(c[first_rows], continuous, seed)[subject]
        if not continuous:
            mask &= ~np.isin(subject, subject[~np.isin(c, c[~mask])])
        if mask.any():
            return mask
    order = stream(seed, "audit validation").permutation(len(c))
    order = order[np.argsort(c[order], kind="stable")]
    if not continuous:
        order = np.delete(order, np.unique(c[order], return_index=True)[1])
    count = min(round(VALIDATION_SHARE * len(c)), MAX_VALIDATION_ROWS, len(order))
    mask = np.zeros(len(c), bool)
    mask[order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(int)]] = True
    return mask


def nuisances_of(dataset: Dataset) -> list[tuple[Column, Pair]]:
    """Each with its values. Then their combinations, which can leak where none does alone."""
    schema = dataset.schema
    values = map(Pair, dataset.train.s.T, dataset.test.s.T)
    by_column = dict(zip(schema.stored_nuisances, values, strict=True))
    found = [(column, by_column[column]) for column in schema.nuisances]
    grouped = [
        (column, c) for column, c in found if column.categories and not column.is_new(c.test)
    ]
    if len(grouped) < 2:
        return found
    rows = np.column_stack([np.concatenate(c) for _, c in grouped]).astype(int)
    combinations, numbers = np.unique(rows, axis=0, return_inverse=True)
    if len(combinations) > min(MOST_COMBINATIONS, len(dataset.train) // 2):
        return found
    labels = tuple(
        " with ".join(column.categories[n] for (column, _), n in zip(grouped, each, strict=True))
        for each in combinations
    )
    joint = Column(" with ".join(column.name for column, _ in grouped), "categorical", labels)
    return [*found, (joint, Pair(*np.split(numbers.ravel(), [len(dataset.train)])))]


def subjects_of(dataset: Dataset) -> Pair | None:
    train, test = dataset.train.subjects, dataset.test.subjects
    return None if train is None or test is None else Pair(train, test)


def majority_share(categories: np.ndarray) -> float:
    return float(np.unique(categories, return_counts=True)[1].max() / len(categories))
