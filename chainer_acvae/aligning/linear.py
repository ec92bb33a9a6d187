"""Matches each group's mean and covariance. A small group's are drawn toward the pooled ones."""

import numpy as np

from chainer_acvae.inference.alignment import Shift, Step, Whitening
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.nn import CATEGORICAL, Layout

# How many rows the pooled estimate counts for in a group's. Held-out rows choose.
MEAN_PRIORS, COVARIANCE_PRIORS = (0.01, 1, 4, 16, 64), (2, 8, 32, 128, 512, 1e9)
DRAWS = 20_000
LEAST_VARIANCE = 1e-10  # as a share of the largest


def linear_steps(
    rows: Posteriors, held: np.ndarray, layout: Layout, rng: np.random.Generator
) -> list[Step]:
    """A shift by all the nuisances together, then a whitening by the groups of each in turn."""
    shift = regression_shift(rows, held)
    drawn = rows.repeated(DRAWS)
    z, held, steps = drawn.sample(rng), np.resize(held, len(drawn)), list[Step]([shift])
    for columns in group_columns(layout):
        z = steps[-1].forward(z, drawn.given)[0]
        steps.append(_whitening(z, drawn.given, columns, held, len(drawn) // len(rows)))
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
    penalised = np.arange(design.shape[1]) < width - 1

    def solutions(chosen: np.ndarray | slice, priors: tuple[float, ...]) -> list[np.ndarray]:
        gram, moments = design[chosen].T @ design[chosen], design[chosen].T @ rows.mean[chosen]
        return [np.linalg.solve(gram + np.diag(p * penalised + 1e-8), moments) for p in priors]

    errors = [
        np.square(rows.mean[held] - design[held] @ solution).sum()
        for solution in solutions(~held, MEAN_PRIORS)
    ]
    return Shift(solutions(slice(None), (MEAN_PRIORS[np.argmin(errors)],))[0][:width])


def _whitening(
    z: np.ndarray, given: np.ndarray, columns: np.ndarray, held: np.ndarray, repeats: int
) -> Whitening:
    groups = given[:, columns].argmax(axis=1)

    def scatter(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [z[chosen & (groups == group)] for group in range(len(columns))]
        sizes = np.array([len(part) for part in parts])[:, None, None]
        return np.array([part.T @ part for part in parts]) / repeats, sizes / repeats

    def matrices(sums: np.ndarray, sizes: np.ndarray, prior: float) -> np.ndarray:
        return _inverse_roots((sums + prior * sums.sum(axis=0) / sizes.sum()) / (sizes + prior))

    (sums, sizes), (held_sums, held_sizes) = scatter(~held), scatter(held)

    def loss(prior: float) -> float:
        roots = matrices(sums, sizes, prior)
        squares = (roots @ roots * held_sums).sum()
        return 0.5 * squares - held_sizes.ravel() @ np.linalg.slogdet(roots)[1]

    prior = min(COVARIANCE_PRIORS, key=loss)
    return Whitening(columns, matrices(sums + held_sums, sizes + held_sizes, prior))


def _inverse_roots(covariances: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariances)
    variances = np.maximum(variances, LEAST_VARIANCE * variances.max())
    return axes / np.sqrt(variances)[:, None] @ axes.transpose(0, 2, 1)
