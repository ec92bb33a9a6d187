"""Which rows an adversary learns from, stops on, and is scored on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from chainer_acvae.core import AcvaeError, stream
from chainer_acvae.data import Dataset
from chainer_acvae.inference.posteriors import Posteriors

MIN_TRAINING_ROWS, MIN_TEST_ROWS = 20, 10
VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.15, 5_000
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
        # Categories that only the test rows have share one more number, which is never guessed.
        self.classes = len(seen)
        self.test = np.where(np.isin(c.test, seen), np.searchsorted(seen, c.test), self.classes)
        if self.test.min() == self.classes:
            raise AcvaeError(f"no value of {name!r} in the test rows occurs in the training rows")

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

        return replace(
            self,
            c=divided(self.c),
            codes={kind: divided(rows) for kind, rows in self.codes.items()},
            posteriors=self.posteriors and divided(self.posteriors),
            subjects=self.subjects and divided(self.subjects),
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


def subjects_of(dataset: Dataset) -> Pair | None:
    train, test = dataset.train.subjects, dataset.test.subjects
    return None if train is None or test is None else Pair(train, test)


def majority_share(categories: np.ndarray) -> float:
    return float(np.unique(categories, return_counts=True)[1].max() / len(categories))
