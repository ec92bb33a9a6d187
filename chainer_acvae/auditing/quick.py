"""One figure for what codes leak and one for what they keep, quickly enough to choose by."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from chainer_acvae.auditing.adversaries import Adversary, attack, scores_of
from chainer_acvae.auditing.bins import binned
from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.rows import (
    Exposure,
    Pair,
    check_nuisance,
    majority_share,
    nuisances_of,
    subjects_of,
)
from chainer_acvae.auditing.scores import as_auc
from chainer_acvae.core import stream
from chainer_acvae.data import Dataset
from chainer_acvae.inference.posteriors import Posteriors

RANDOM_FEATURES, PENALTIES = 300, (0.3, 10.0, 300.0)
TREES, TREE_ROWS, TREE_CELLS = 30, 3_000, 60_000
DOMINANT = 0.85  # beside so common a class, accuracy hardly sees the others
LEAST_DRAWS = 1_000  # of held-out codes, so that the noise adds little to the rows' own chance
EFFORT = 0.3  # of the patient adversary's most steps, as a choice may need several

Choice = TypeVar("Choice")


class LeakAndKept(NamedTuple):
    """Each figure with its standard error."""

    leak: float
    leak_error: float
    kept: float
    kept_error: float


class Judge:
    """Learns from codes of a data set's training rows, and scores on those of its held-out rows.

    The leak is the worst AUC of any group. What is kept is the accuracy or R² for the
    target or, if there is none, R² for the features.
    """

    def __init__(self, dataset: Dataset, seed: int) -> None:
        schema, train, held = dataset.schema, dataset.train, dataset.test
        self.seed, self.repeats = seed, -(-LEAST_DRAWS // len(held))
        self._order = np.tile(np.arange(len(held)), self.repeats)
        self._subjects = subjects_of(dataset)
        self._nuisances = nuisances_of(dataset)
        for column, values in self._nuisances:
            check_nuisance(values, column.continuous, column.name, "validation")
        if schema.target and train.y is not None and held.y is not None:
            self._classes = len(schema.target.categories)
            self._signal = Pair(_wanted(train.y[:, 0], self._classes), held.y[self._order])
            self.balanced = bool(self._classes) and majority_share(train.y) > DOMINANT
            score = "accuracy" if self._classes else "R²"
            if self.balanced:
                score = "balanced accuracy"
            self.kept_name = f"{score} for {schema.target.name}"
        else:
            raw = raw_features(Pair(train.x, held.x), schema.layouts.x, seed)[0]
            self._classes, self._signal = 0, Pair(raw.train, raw.test[self._order])
            self.balanced, self.kept_name = False, "R² for the features"
        blind = np.tile(self._signal.train.mean(axis=0), (len(self._order), 1))
        self.guessing = self._kept(blind)[0]  # what codes that say nothing keep

    def __call__(self, rows: Pair, also: Sequence[Adversary] = ()) -> LeakAndKept:
        """`rows` are codes, or posteriors to draw them from.

        The quick probes miss faint leaks. `also` are some of the audit's own adversaries.
        """
        posteriors, codes = None, self._repeated(rows)
        if isinstance(rows.train, Posteriors):
            rng = stream(self.seed, "aligned codes")
            posteriors, codes = rows, Pair(*(part.sample(rng) for part in codes))
        probes, leaks = Probes(codes.train, self.seed), []
        for column, values in self._nuisances:
            about = column.continuous, column.name
            if column.is_new(values.test):  # one draw, or an adversary would meet a row's others
                once = {"sampled": Pair(codes.train, codes.test[: len(values.test)])}
                seen = Exposure(values, once, posteriors, self._subjects, *about)
                seen = seen.meeting_new_groups(self.seed)
                own = Probes(seen.codes["sampled"].train, self.seed)
            else:
                subjects = self._subjects and self._repeated(self._subjects)
                drawn_from = posteriors and self._repeated(posteriors)
                seen = Exposure(
                    self._repeated(values), {"sampled": codes}, drawn_from, subjects, *about
                )
                own, seen = probes, replace(seen, repeats=self.repeats)
            leaks.append(worst_leak(own, seen, also))
        kept = max(map(self._kept, probes.guesses(self._signal.train, codes.test)))
        return LeakAndKept(*max(leaks), *kept)

    def _repeated(self, rows: Pair) -> Pair:
        return Pair(rows.train, rows.test[self._order])

    def _kept(self, guess: np.ndarray) -> tuple[float, float]:
        truth = self._signal.test
        if self.balanced:
            shares = self._signal.train.mean(axis=0)
            hits = (guess / np.where(shares, shares, np.inf)).argmax(axis=1) == truth[:, 0]
            _, own, counts = np.unique(truth[:, 0], return_inverse=True, return_counts=True)
            recalls, weights = np.bincount(own, hits) / counts, counts.mean() / counts
            merits = recalls.mean() + (hits - recalls[own]) * weights[own]
        elif self._classes:
            merits = guess.argmax(axis=1) == truth[:, 0]
        else:
            merits = 1 - np.square(guess - truth).sum(axis=1) / (truth.var(axis=0).sum() or 1)
        by_row = merits.reshape(self.repeats, -1).mean(axis=0, dtype=float)
        return float(by_row.mean()), float(by_row.std() / math.sqrt(len(by_row)))


class Probes:
    """Ridge regression on random features, which shares its work among all that is asked of it,
    and a few extra trees."""

    def __init__(self, codes: np.ndarray, seed: int) -> None:
        rng, width = stream(seed, "quick probes"), codes.shape[1]
        self._codes, self._centre = codes, codes.mean(axis=0)
        self._scale = np.where(np.ptp(codes, axis=0), codes.std(axis=0), 1)
        self._directions = rng.standard_normal((width, RANDOM_FEATURES), "float32") / width**0.5
        self._offsets = rng.standard_normal(RANDOM_FEATURES, "float32")
        self.seed, self._order = seed, rng.permutation(len(codes))
        self._tree_seed = int(rng.integers(2**32))
        features = self._features(codes)
        self._means = features.mean(axis=0)
        self._centred = features - self._means
        self._variances, self._axes = np.linalg.eigh(
            (self._centred.T @ self._centred).astype(float)
        )

    def guesses(self, wanted: np.ndarray, asked: np.ndarray) -> list[np.ndarray]:
        middle = wanted.mean(axis=0)
        moments = self._axes.T @ (self._centred.T @ (wanted - middle).astype("float32"))
        rows = self._features(asked) - self._means
        solutions = (self._axes @ (moments / (self._variances[:, None] + p)) for p in PENALTIES)
        guesses = [middle + rows @ solution.astype("float32") for solution in solutions]
        some = self._order[: min(TREE_ROWS, max(500, TREE_CELLS // wanted.shape[1]))]
        trees = ExtraTreesRegressor(TREES, max_features="sqrt", random_state=self._tree_seed)
        trees.fit(self._codes[some], wanted[some] if wanted.shape[1] > 1 else wanted[some, 0])
        return [*guesses, trees.predict(asked).reshape(len(asked), -1)]

    def _features(self, codes: np.ndarray) -> np.ndarray:
        z = ((codes - self._centre) / self._scale).astype("float32")
        return np.hstack([z, np.maximum(z @ self._directions + self._offsets, 0)])


def worst_leak(probes: Probes, rows: Exposure, also: Sequence[Adversary]) -> tuple[float, float]:
    """With its standard error."""
    labels = rows.labels(probes.seed)
    guesses = probes.guesses(_wanted(labels.known, labels.classes), rows.codes["sampled"].test)
    scores = [scores_of(each.astype(float), labels, rows.repeats) for each in guesses]
    scores += filter(None, (attack(each, rows, "sampled", probes.seed, EFFORT) for each in also))
    leaks = list(map(as_auc, scores))
    if rows.continuous and (bins := binned(rows)):
        leaks.append(worst_leak(probes, bins, also))
    return max(leaks)


def settled(
    contenders: Callable[[], Sequence[Choice]], check: Callable[[Choice], Choice], most: int
) -> list[Choice]:
    """Checks those that lead on the quick scores, until all that lead have been checked.

    A check is slow, and can only make a choice look worse, so the others need none.
    """
    checked: list[Choice] = []
    while len(checked) < most:
        waiting = [each for each in contenders() if each not in checked]
        if not waiting:
            break
        checked.append(check(waiting[0]))
    return checked


def _wanted(values: np.ndarray, classes: int) -> np.ndarray:
    return (values[:, None] == np.arange(classes) if classes else values[:, None]).astype("float32")
