"""Synthetic rows from the usual model of batch effects, which suits tables of any width.

A row is its cluster's centre, plus its group's offset, plus noise that a few factors correlate
and its group scales. That has few parameters, so a small table can fit many clusters.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

CLUSTER_COUNTS, ROWS_A_CLUSTER, CLUSTERED_AXES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48), 10, 24
FACTORS, LEAST_VARIANCE = 16, 1e-6
PRIOR_ROWS = 100  # by which a group's scales and shares of the clusters are drawn toward all's
MOST_ROWS, MOST_CELLS, BLOCK_CELLS = 10_000, 20_000_000, 5_000_000


def by_offsets(
    x: np.ndarray, c: np.ndarray, each: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    sizes, seed = np.bincount(c), int(rng.integers(2**32))
    means = np.array([x[c == group].mean(axis=0, dtype=float) for group in range(len(sizes))])
    used = rng.permutation(len(x))[: min(MOST_ROWS, MOST_CELLS // x.shape[1])]
    centred = x[used] - means[c[used]]
    in_cluster, in_group = _clusters(centred, seed), np.eye(len(sizes))[c[used]]
    design = np.hstack([in_cluster, in_group])
    effects = np.linalg.pinv(design) @ centred
    centres, corrections = np.split(effects, [in_cluster.shape[1]])
    residuals = centred - design @ effects
    loadings, variances = factors(residuals, seed)

    middle = sizes @ (means + corrections) / len(x)
    offsets = _shrunk(means + corrections - middle, sizes, loadings, variances)
    squares = np.square(residuals) / np.square(residuals).mean(axis=0).clip(LEAST_VARIANCE)
    scales = np.sqrt(_group_means(squares, in_group))
    shares = _group_means(in_cluster, in_group)

    lowest, highest = x.min(axis=0), x.max(axis=0)
    for group, offset in enumerate(offsets):
        for noise in factor_noise(loadings, variances, each, rng):
            drawn = rng.choice(centres, len(noise), p=shares[group])
            rows = middle + offset + drawn + scales[group] * noise
            yield rows.clip(lowest, highest).astype(x.dtype)


def factor_noise(
    loadings: np.ndarray, variances: np.ndarray, rows: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """In blocks, since all the rows of a wide table would not fit in memory."""
    block = BLOCK_CELLS // len(variances)
    for start in range(0, rows, block):
        shared = rng.standard_normal((min(block, rows - start), len(loadings))) @ loadings
        yield shared + np.sqrt(variances) * rng.standard_normal(shared.shape, "float32")


def _clusters(x: np.ndarray, seed: int) -> np.ndarray:
    """One-hot. Their number is that of the best BIC, on the leading principal components."""
    with np.errstate(invalid="ignore"):  # of the explained shares, if every column is constant
        scores = PCA(min(CLUSTERED_AXES, *x.shape), random_state=seed).fit_transform(x)
    counts = [count for count in CLUSTER_COUNTS if count <= max(1, len(x) // ROWS_A_CLUSTER)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixtures = [
            GaussianMixture(
                count, covariance_type="tied", reg_covar=1e-3, max_iter=20, random_state=seed
            ).fit(scores)
            for count in counts
        ]
    found = min(mixtures, key=lambda mixture: mixture.bic(scores)).predict(scores)
    return (found[:, None] == np.unique(found)).astype(float)


def factors(residuals: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each factor's loadings, and each column's own variance."""
    analysis = FactorAnalysis(min(FACTORS, *residuals.shape), max_iter=8, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # it need not converge, and a column be constant
        analysis.fit(residuals)
    return analysis.components_, analysis.noise_variance_.clip(LEAST_VARIANCE)


def _shrunk(
    offsets: np.ndarray, sizes: np.ndarray, loadings: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Their posterior means. A model centres its training rows, so new rows show their error."""
    errors = (variances + np.square(loadings).sum(axis=0)) / sizes[:, None]
    usual = max(LEAST_VARIANCE, np.mean(np.square(offsets) - errors))
    # A lone column may stand out, beyond the largest of so many errors.
    prior = (np.square(offsets) - 2 * np.log(offsets.size) * errors).max(axis=0).clip(usual)
    shrunk = []
    for offset, size in zip(offsets, sizes, strict=True):
        # The inverse of the offset's covariance, by Woodbury's identity.
        diagonal = prior + variances / size
        weighted = loadings / diagonal
        inner = size * np.eye(len(loadings)) + weighted @ loadings.T
        solved = offset / diagonal - np.linalg.solve(inner, weighted @ offset) @ weighted
        shrunk.append(prior * solved)
    return np.array(shrunk)


def _group_means(values: np.ndarray, in_group: np.ndarray) -> np.ndarray:
    totals = in_group.T @ values + PRIOR_ROWS * values.mean(axis=0)
    return totals / (in_group.sum(axis=0)[:, None] + PRIOR_ROWS)
