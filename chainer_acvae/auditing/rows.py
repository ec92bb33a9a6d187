"""Which rows an adversary learns from, stops on, and is scored on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from chainer_acvae.core import AcvaeError, stream

MIN_TRAINING_ROWS, MIN_TEST_ROWS = 20, 10
VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.15, 5_000
# After standardising, a direction with less variance than this is float32's rounding.
ROUNDING_VARIANCE = 1e-12


class Pair(NamedTuple):
    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Task:
    """All that an adversary is given. The test rows' nuisance is not in it."""

    fit: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    fit_c: np.ndarray  # numbers of categories, each of which occurs; or standardised values
    validation_c: np.ndarray
    classes: int  # 0 for a continuous nuisance

    def standardised(self) -> "Task":
        scaler = StandardScaler().fit(self.fit.astype(float))
        return self._mapped(lambda rows: scaler.transform(rows.astype(float)))

    def whitened(self) -> "Task":
        """Also magnifies a faint leak that lies across the columns, not along one."""
        task = self.standardised()
        variances, axes = np.linalg.eigh(task.fit.T @ task.fit / len(task.fit))
        real = variances > ROUNDING_VARIANCE
        matrix = axes[:, real] / np.sqrt(variances[real]) @ axes[:, real].T
        return task._mapped(lambda rows: rows @ matrix)

    def _mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Task":
        return replace(
            self, fit=change(self.fit), validation=change(self.validation), test=change(self.test)
        )


class Labels:
    """A column to be learnt, and the training rows that are kept for stopping early."""

    def __init__(self, c: Pair, continuous: bool, name: str, seed: int) -> None:
        self.held, self.classes = validation_rows(c.train, continuous, seed), 0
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

    def task(self, rows: Pair) -> Task:
        train, held, known = rows.train, self.held, self.known
        return Task(train[~held], train[held], rows.test, known[~held], known[held], self.classes)


def meeting_new_groups(c: Pair, seed: int) -> Callable[[Pair], Pair]:
    """No adversary can name a group that it has not met, so it learns from half of each group's
    test rows, and from those groups' training rows."""
    order = stream(seed, "audit halves").permutation(len(c.test))
    shown = np.zeros(len(order), bool)
    shown[order[np.argsort(c.test[order], kind="stable")][::2]] = True
    familiar = np.isin(c.train, c.test)
    return lambda rows: Pair(
        np.concatenate([rows.train[familiar], rows.test[shown]]), rows.test[~shown]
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


def validation_rows(c: np.ndarray, continuous: bool, seed: int) -> np.ndarray:
    """A mask over the training rows, stratified by c, that leaves a row of every category."""
    order = stream(seed, "audit validation").permutation(len(c))
    order = order[np.argsort(c[order], kind="stable")]
    if not continuous:
        order = np.delete(order, np.unique(c[order], return_index=True)[1])
    count = min(round(VALIDATION_SHARE * len(c)), MAX_VALIDATION_ROWS, len(order))
    mask = np.zeros(len(c), bool)
    mask[order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]] = True
    return mask


def majority_share(categories: np.ndarray) -> float:
    return float(np.unique(categories, return_counts=True)[1].max() / len(categories))
