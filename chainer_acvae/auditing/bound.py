"""Our addition: an upper bound on the AUC of every adversary, from held-out rows' posteriors.

Each group's held-out rows make a mixture whose density we know, so the best adversary against those
mixtures is a ratio of densities. The best AUC is convex in each group's distribution, so theirs is
on average at least the population's. One row can move it only a little, so McDiarmid's inequality
gives a margin. A model has learnt its training rows, so they get a bound of their own.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import stream
from chainer_acvae.inference.alignment import back_through, through
from chainer_acvae.inference.posteriors import Posteriors

RISK = 0.05
DRAWS, MOST_DRAWS_A_ROW, FIRST_LOOK = 80_000, 30, 500
SAYS_NOTHING = 0.99
MOST_GROUPS, MOST_TRAINING_ROWS = 100, 25_000
LEAST_DEVIATION = 1e-5  # as a share of the means' range; under it, rounding blurs the densities
CELLS_AT_ONCE, LEAST_EXPONENT = 2**17, -60


class Bound(NamedTuple):
    """For the group whose bound is highest. It holds if that of the most exposed group does."""

    estimate: float  # of the best AUC; too high on average
    auc: float  # the 95% bound
    shuffled: float  # the estimate for shuffled groups, which shows how much too high it can be


def obstacle(rows: Posteriors | None, c: np.ndarray) -> str | None:
    """Why the densities of the groups `c` cannot be had."""
    if rows is None:
        return "the codes' noise is unknown, or they have none"
    if rows.deviation.min() < LEAST_DEVIATION * np.ptp(rows.mean, axis=0).max():
        return "the codes have too little noise"
    if max(len(np.unique(c)), _maps(rows).max() + 1) > MOST_GROUPS:
        return f"the nuisances take more than {MOST_GROUPS} values"
    return None


def bound(
    rows: Posteriors, c: np.ndarray, subjects: Pair | None, seed: int, draws: int = DRAWS
) -> Bound:
    """For new rows, from held-out ones."""
    groups, each = np.unique(c, return_inverse=True)[1], draws_a_row(len(rows), draws)
    return _bound(
        rows, groups, subjects and subjects.test, seed, each, margin(groups, subjects, each)
    )


def training_bound(rows: Posteriors, c: np.ndarray, seed: int, draws: int = DRAWS) -> Bound:
    """For these very rows, so only the noise leaves any doubt, unless they must be sampled."""
    if len(rows) > MOST_TRAINING_ROWS:
        some = stream(seed, "bound rows").choice(len(rows), MOST_TRAINING_ROWS, replace=False)
        return bound(rows[some], c[some], None, seed, draws)
    groups, each = np.unique(c, return_inverse=True)[1], draws_a_row(len(rows), draws)
    return _bound(rows, groups, None, seed, each, _deviation(_spreads(groups) / each))


def _bound(
    rows: Posteriors,
    groups: np.ndarray,
    subjects: np.ndarray | None,
    seed: int,
    each: int,
    margins: np.ndarray,
) -> Bound:
    rng = stream(seed, "bound")
    labellings = groups, _shuffled(groups, subjects, rng)

    def best_aucs(drawn: np.ndarray) -> list[np.ndarray]:
        shares = _shares(rows[drawn].sample(rng), rows, labellings)
        return [_aucs(own, labels[drawn]) for own, labels in zip(shares, labellings, strict=True)]

    # Wide codes tell every row from every other, and more draws would only say so more slowly.
    if len(rows) > FIRST_LOOK:
        first_rows = [np.unique(labels, return_index=True)[1] for labels in labellings]
        estimates, shuffled = best_aucs(
            np.r_[*first_rows, rng.choice(len(rows), FIRST_LOOK, False)]
        )
        if estimates.mean() >= SAYS_NOTHING:
            return Bound(float(estimates.max()), 1.0, float(shuffled.max()))
    estimates, shuffled = best_aucs(np.tile(np.arange(len(rows)), each))
    highest = float(np.clip((estimates + margins).max(), 0.5, 1))
    return Bound(float(estimates.max()), highest, float(shuffled.max()))


def draws_a_row(rows: int, draws: int = DRAWS) -> int:
    return min(MOST_DRAWS_A_ROW, -(-draws // rows))


def margin(groups: np.ndarray, subjects: Pair | None, draws: int) -> np.ndarray:
    """What each group's estimate falls short by with probability `RISK` at most."""
    of_rows = _spreads(groups)
    if subjects is None:
        return _deviation(of_rows * (1 + 1 / draws))
    counts, subject = np.bincount(groups), np.unique(subjects.test, return_inverse=True)[1]
    inside = sparse.coo_array((np.ones(len(groups)), (subject, groups))).toarray()
    outside = inside.sum(axis=1, keepdims=True) - inside
    of_subjects = np.square(inside / counts + outside / (len(groups) - counts)).sum(axis=0)
    # A few large subjects may hold most of the rows, and all be missing from the held-out ones.
    sizes = np.unique(np.concatenate(subjects), return_counts=True)[1]
    unevenness = np.square(sizes).mean() / np.square(np.bincount(subject)).mean()
    # Pairs of rows from one subject say nothing of pairs from the population.
    kin = (inside * outside).sum(axis=0) / (counts * (len(groups) - counts))
    return _deviation(of_subjects * max(1, unevenness) + of_rows / draws) + kin


def _spreads(groups: np.ndarray) -> np.ndarray:
    """For each group, the summed squares of the most by which each row can move its AUC."""
    counts = np.bincount(groups)
    return 1 / counts + 1 / (len(groups) - counts)


def _deviation(spreads: np.ndarray) -> np.ndarray:
    return np.sqrt(0.5 * math.log(1 / RISK) * spreads)


def _shuffled(
    groups: np.ndarray, subjects: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """A subject's rows stay together, as far as the groups' sizes allow."""
    if subjects is None:
        return rng.permutation(groups)
    names, subject = np.unique(subjects, return_inverse=True)
    shuffled = np.empty_like(groups)
    shuffled[np.argsort(rng.permutation(len(names))[subject], kind="stable")] = np.sort(groups)
    return shuffled


def _maps(rows: Posteriors) -> np.ndarray:
    """Numbers the rows by the map that their codes go through."""
    if not rows.steps:
        return np.zeros(len(rows), int)
    return np.unique(rows.given, axis=0, return_inverse=True)[1].ravel()


def _shares(
    u: np.ndarray, rows: Posteriors, labellings: tuple[np.ndarray, ...]
) -> list[np.ndarray]:
    """For each labelling, the probability that each code came from each group."""
    groups = labellings[0].max() + 1
    members = np.hstack([np.eye(groups, dtype="float32")[labels] for labels in labellings])
    logs = log_densities(u, rows, members)
    densities = np.exp(logs - logs.max(axis=1, keepdims=True))
    return [
        part / part.sum(axis=1, keepdims=True) for part in np.hsplit(densities, len(labellings))
    ]


def log_densities(u: np.ndarray, rows: Posteriors, members: np.ndarray) -> np.ndarray:
    """At each code, the log of each column's members' summed densities, but for a constant."""
    logs = np.full((len(u), members.shape[1]), -np.inf)
    for own, z, stretch in undone(u, rows):
        logs = np.logaddexp(logs, _log_mixtures(z, rows[own], members[own]) - stretch[:, None])
    return logs


def undone(u: np.ndarray, rows: Posteriors) -> Iterator[tuple[np.ndarray, ...]]:
    """For each map: a mask of its rows, u before it, and the log of how it thins the density."""
    maps = _maps(rows)
    for own in (maps == number for number in range(maps.max() + 1)):
        given = np.broadcast_to(rows.given[own][0], (len(u), rows.given.shape[1]))
        z = back_through(rows.steps, u, given)
        yield own, z, through(rows.steps, z, given)[1]


def _log_mixtures(z: np.ndarray, rows: Posteriors, members: np.ndarray) -> np.ndarray:
    centre, precision = rows.mean.mean(axis=0), rows.deviation**-2.0
    z, mean = z - centre, rows.mean - centre
    constant = -(0.5 * mean * mean * precision + np.log(rows.deviation)).sum(axis=1)
    coefficients = np.vstack([(mean * precision).T, -0.5 * precision.T, constant])
    powers, parts = np.column_stack([z, z * z, np.ones(len(z))]), []
    for some in np.array_split(powers, min(len(z), 1 + len(z) * len(rows) // CELLS_AT_ONCE)):
        exponents = some @ coefficients
        peaks = exponents.max(axis=1, keepdims=True)
        exponents -= peaks
        scaled = np.exp(np.maximum(exponents, LEAST_EXPONENT, out=exponents).astype("float32"))
        with np.errstate(divide="ignore"):  # a group may have no row under this map
            parts.append(np.log(scaled @ members, dtype=float) + peaks)
    return np.concatenate(parts)


def _aucs(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    counts = np.bincount(groups)
    scores = scores.astype("float32")  # or the last bits, which are noise, would break true ties
    ranks = stats.rankdata(scores, axis=0)[np.arange(len(groups)), groups]
    mean_ranks = np.bincount(groups, ranks) / counts
    return (mean_ranks - (counts + 1) / 2) / (len(groups) - counts)
