"""Matches each group's mean and covariance. A small group's are drawn toward the pooled ones."""

import math

import numpy as np
from scipy import linalg, stats

from chainer_acvae.inference.alignment import Shift, Step, Whitening
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.nn import CATEGORICAL, Layout

# How many rows the pooled estimate counts for in a group's. Held-out rows choose one for all.
# A group that differs beyond luck has its own, or many alike would outvote it.
MEAN_PRIORS, COVARIANCE_PRIORS = (0.01, 1, 4, 16, 64, 512, 1e9), (2, 8, 32, 128, 512, 1e9)
FALSE_DIFFERENCE_RATE = 0.003  # how often a group may seem to differ where it does not
DRAWS, FOLDS = 20_000, 5
LEAST_VARIANCE = 1e-10  # as a share of the largest


def linear_steps(
    rows: Posteriors, held: np.ndarray, layout: Layout, rng: np.random.Generator
) -> list[Step]:
    """A shift by all the nuisances together, then a whitening by the groups of each in turn."""
    shift = regression_shift(rows, held)
    drawn = rows.repeated(DRAWS)
    z, steps = drawn.sample(rng), list[Step]([shift])
    folds = np.resize(rng.permutation(len(rows)) % FOLDS, len(drawn))
    for columns in group_columns(layout):
        z = steps[-1].forward(z, drawn.given)[0]
        steps.append(_whitening(z, drawn.given, columns, folds, len(drawn) // len(rows)))
    return steps


def sparing_steps(rows: Posteriors, held: np.ndarray, target: np.ndarray) -> list[Step]:
    """A shift by what the target does not explain, then one whitening for all.

    A matrix for each group would move the classes' means apart again.
    """
    shift = regression_shift(rows, held, target - target.mean(axis=0))
    centred = shift.forward(rows.mean, rows.given)[0]
    covariance = centred.T @ centred / len(rows) + np.diag(np.square(rows.deviation).mean(axis=0))
    return [shift, Whitening(np.array([rows.given.shape[1] - 1]), _inverse_roots(covariance[None]))]


def group_columns(layout: Layout) -> list[np.ndarray]:
    """The places in `given` of each nuisance's groups. If none has groups, all rows are one."""
    blocks = [block.features for block in layout.blocks if block.kind is CATEGORICAL]
    return [np.arange(block.start, block.stop) for block in blocks] or [np.array([layout.features])]


def regression_shift(rows: Posteriors, held: np.ndarray, *covariates: np.ndarray) -> Shift:
    """Ridge regression. Only the nuisances are penalised, so a covariate wins any dispute."""
    design, width = np.hstack([rows.given, *covariates]), rows.given.shape[1]
    nuisances, others = design[:, : width - 1], design[:, width - 1 :]
    own = _own_priors(_residuals(nuisances, others), _residuals(rows.mean, others))

    def solution(chosen: np.ndarray | slice, prior: float) -> np.ndarray:
        penalties = np.r_[np.minimum(own, prior), np.zeros(others.shape[1])] + 1e-8
        gram, moments = design[chosen].T @ design[chosen], design[chosen].T @ rows.mean[chosen]
        return np.linalg.solve(gram + np.diag(penalties), moments)

    def error(prior: float) -> float:
        return np.square(rows.mean[held] - design[held] @ solution(~held, prior)).sum()

    return Shift(solution(slice(None), min(MEAN_PRIORS, key=error))[:width])


def _residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    return values - design @ np.linalg.lstsq(design, values)[0]


def _own_priors(nuisances: np.ndarray, means: np.ndarray) -> np.ndarray:
    """James and Stein's for each column that moves the means beyond luck, and else infinity."""
    priors, sizes = np.full(nuisances.shape[1], math.inf), np.square(nuisances).sum(axis=0)
    axes = linalg.orth(means, LEAST_VARIANCE**0.5) * len(means) ** 0.5
    freedom = axes.shape[1]
    chi_squares = np.square(nuisances.T @ axes).sum(axis=1) / np.maximum(sizes, 1e-8)
    differs = stats.chi2.sf(chi_squares, freedom) < FALSE_DIFFERENCE_RATE
    priors[differs] = sizes[differs] * freedom / (chi_squares[differs] - freedom)
    return priors


def _whitening(
    z: np.ndarray, given: np.ndarray, columns: np.ndarray, folds: np.ndarray, repeats: int
) -> Whitening:
    groups = np.where(given[:, columns].any(axis=1), given[:, columns].argmax(axis=1), -1)

    def scatter(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [z[chosen & (groups == group)] for group in range(len(columns))]
        sizes = np.array([len(part) for part in parts])[:, None, None]
        return np.array([part.T @ part for part in parts]) / repeats, sizes / repeats

    def matrices(sums: np.ndarray, sizes: np.ndarray, prior: float | np.ndarray) -> np.ndarray:
        pooled = sums.sum(axis=0) / sizes.sum() if sizes.any() else np.eye(z.shape[1])
        return _inverse_roots((sums + prior * pooled) / (sizes + prior))

    sums, sizes = scatter(np.ones(len(z), bool))
    losses = np.zeros((len(COVARIANCE_PRIORS), len(columns)))  # in nats
    for fold in range(FOLDS):
        held_sums, held_sizes = scatter(folds == fold)
        for loss, prior in zip(losses, COVARIANCE_PRIORS, strict=True):
            roots = matrices(sums - held_sums, sizes - held_sizes, prior)
            loss += 0.5 * (roots @ roots * held_sums).sum(axis=(1, 2))
            loss -= held_sizes.ravel() * np.linalg.slogdet(roots)[1]
    differs = losses[-1] - losses.min(axis=0) > -math.log(FALSE_DIFFERENCE_RATE)
    shared = losses[:, ~differs].sum(axis=1).argmin()
    priors = np.take(COVARIANCE_PRIORS, np.where(differs, losses.argmin(axis=0), shared))
    return Whitening(columns, matrices(sums, sizes, priors[:, None, None]))


def _inverse_roots(covariances: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariances)
    variances = np.maximum(variances, LEAST_VARIANCE * variances.max())
    return axes / np.sqrt(variances)[:, None] @ axes.transpose(0, 2, 1)
