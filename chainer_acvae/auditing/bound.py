"""Our addition: an upper bound on the AUC of every adversary, from held-out rows' posteriors.

Each group's held-out rows make a mixture whose density we know, so the best adversary against those
mixtures is a ratio of densities. The best AUC is convex in each group's distribution, so theirs is
on average at least the population's. One row can move it only a little, so McDiarmid's inequality
gives a margin.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from chainer_acvae.core import stream
from chainer_acvae.data import Column
from chainer_acvae.inference.alignment import back_through, through
from chainer_acvae.inference.posteriors import Posteriors

RISK = 0.05
DRAWS, MOST_DRAWS_A_ROW, FIRST_LOOK = 80_000, 30, 500
SAYS_NOTHING = 0.99
MOST_GROUPS = 100
LEAST_DEVIATION = 1e-5  # as a share of the means' range; under it, rounding blurs the densities
CELLS_AT_ONCE, LEAST_EXPONENT = 2**17, -60


class Bound(NamedTuple):
    estimate: float  # of the best AUC; too high on average
    auc: float  # the 95% bound
    shuffled: float  # the estimate for shuffled groups, which shows how much too high it can be


def obstacle(rows: Posteriors | None, column: Column, c: np.ndarray) -> str | None:
    """Why there can be no bound."""
    if column.continuous:
        return "the nuisance is continuous"
    if rows is None:
        return "the codes' noise is unknown, or they have none"
    if rows.deviation.min() < LEAST_DEVIATION * np.ptp(rows.mean, axis=0).max():
        return "the codes have too little noise"
    if max(len(np.unique(c)), _maps(rows).max() + 1) > MOST_GROUPS:
        return f"the nuisances take more than {MOST_GROUPS} values"
    return None


def bound(
    rows: Posteriors, c: np.ndarray, subjects: np.ndarray | None, seed: int, draws: int = DRAWS
) -> Bound:
    """For the mean AUC of each group against the rest."""
    rng, groups = stream(seed, "bound"), np.unique(c, return_inverse=True)[1]
    labellings = groups, _shuffled(groups, subjects, rng)

    def best_aucs(drawn: np.ndarray) -> list[float]:
        shares = _shares(rows[drawn].sample(rng), rows, labellings)
        return [
            _mean_auc(own, labels[drawn]) for own, labels in zip(shares, labellings, strict=True)
        ]

    # Wide codes tell every row from every other, and more draws would only say so more slowly.
    if len(rows) > FIRST_LOOK:
        first_rows = [np.unique(labels, return_index=True)[1] for labels in labellings]
        estimate, shuffled = best_aucs(np.r_[*first_rows, rng.choice(len(rows), FIRST_LOOK, False)])
        if estimate >= SAYS_NOTHING:
            return Bound(estimate, 1.0, shuffled)
    each = draws_a_row(len(rows), draws)
    estimate, shuffled = best_aucs(np.tile(np.arange(len(rows)), each))
    return Bound(estimate, min(1.0, max(0.5, estimate + margin(groups, subjects, each))), shuffled)


def draws_a_row(rows: int, draws: int = DRAWS) -> int:
    return min(MOST_DRAWS_A_ROW, -(-draws // rows))


def margin(groups: np.ndarray, subjects: np.ndarray | None, draws: int) -> float:
    """What the estimate falls short by with probability `RISK` at most, at `draws` for each row."""
    counts = np.bincount(groups)
    others = len(groups) - counts
    # The most by which a row can move the mean AUC: as one of its group, and as one of each rest.
    effects = ((1 / counts + (1 / others).sum() - 1 / others) / len(counts))[groups]
    names = np.arange(len(groups)) if subjects is None else subjects
    subject = np.unique(names, return_inverse=True)[1]
    spread = np.square(np.bincount(subject, effects)).sum() + np.square(effects).sum() / draws
    # Pairs of rows from one subject say nothing of pairs from the population.
    table = sparse.coo_array((np.ones(len(groups)), (subject, groups))).tocsr().tocoo()
    within = table.data * (np.bincount(subject)[table.row] - table.data)
    kin = (within / (counts * others)[table.col]).sum() / len(counts)
    return math.sqrt(0.5 * math.log(1 / RISK) * spread) + float(kin)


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
    groups, maps = labellings[0].max() + 1, _maps(rows)
    members = np.hstack([np.eye(groups, dtype="float32")[labels] for labels in labellings])
    log_densities = np.full((len(u), members.shape[1]), -np.inf)
    for own in (maps == number for number in range(maps.max() + 1)):
        given = np.broadcast_to(rows.given[own][0], (len(u), rows.given.shape[1]))
        z = back_through(rows.steps, u, given)
        stretch = through(rows.steps, z, given)[1]  # by which the map thins the density, in logs
        part = _log_mixtures(z, rows[own], members[own]) - stretch[:, None]
        log_densities = np.logaddexp(log_densities, part)
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    return [
        part / part.sum(axis=1, keepdims=True) for part in np.hsplit(densities, len(labellings))
    ]


def _log_mixtures(z: np.ndarray, rows: Posteriors, members: np.ndarray) -> np.ndarray:
    """The log of the summed Gaussian densities of each column's members, but for a constant."""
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


def _mean_auc(scores: np.ndarray, groups: np.ndarray) -> float:
    counts = np.bincount(groups)
    scores = scores.astype("float32")  # or the last bits, which are noise, would break true ties
    ranks = stats.rankdata(scores, axis=0)[np.arange(len(groups)), groups]
    mean_ranks = np.bincount(groups, ranks) / counts
    return float(((mean_ranks - (counts + 1) / 2) / (len(groups) - counts)).mean())
