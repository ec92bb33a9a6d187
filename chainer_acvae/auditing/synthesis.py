"""Synthetic rows like a table's labelled ones. Each way keeps a structure that the others lose.

Each takes the rows `x` and their groups `c`, and yields `each` rows for every group, in blocks.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold, cross_val_predict

from chainer_acvae.auditing.batch_effects import factor_noise, factors

FEW_VALUES, LEAST_REPEATS = 20, 5
WIDE = 500  # above so many columns, the correlations are those of factors
MOST_CELLS = 50_000_000  # the copula learns from no more, with the same share of each group
OWN_PATTERN = 0.7  # of a new row's cells follow one real row in whether they hold the common value
PENALTIES, DONORS, MOST_ROWS = np.logspace(-2, 4, 7), 100, 5_000
COMPONENTS, RIDGE = (2, 2, 4, 4, 6, 6), 0.02
MEAN_PRIOR_ROWS, COVARIANCE_PRIOR_ROWS = 5, 100


def by_copula(
    x: np.ndarray, c: np.ndarray, each: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """A Gaussian copula keeps each group's own quantiles.

    Where a column of many values repeats one, such as a zero or a fill, that one is drawn apart.
    """
    if x.size > MOST_CELLS:
        kept = pd.Series(c).groupby(c).cumcount() < MOST_CELLS * np.bincount(c)[c] / x.size
        x, c = x[kept], c[kept]
    common, repeats = stats.mode(x, axis=0)
    is_continuous = _value_counts(x) > FEW_VALUES
    is_common = (x == common) & is_continuous & (repeats >= LEAST_REPEATS)
    groups = pd.DataFrame(np.where(is_common, np.nan, x)).groupby(c)
    loadings, variances = _correlations(
        special.ndtri(groups.rank() / (groups.transform("count") + 1))
    )
    for group, values in groups:
        members, seen = np.flatnonzero(c == group), np.sort(values, axis=0)
        for normal in factor_noise(loadings, variances, each, rng):
            rows = _quantiles(seen, special.ndtr(normal), is_continuous)
            like = rng.choice(members, (len(rows), 1))
            by_cell = np.where(
                rng.random(rows.shape) < OWN_PATTERN, like, rng.choice(members, rows.shape)
            )
            stays_common = np.take_along_axis(is_common, by_cell, 0) | np.isnan(rows)
            yield np.where(stays_common, common, rows).astype(x.dtype)


def _correlations(scores: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """As the loadings of factors, and each column's own variance."""
    if scores.shape[1] > WIDE:
        loadings = factors((scores / scores.std()).fillna(0).to_numpy(), 0)[0]
    else:
        correlations = scores.corr().fillna(0).to_numpy(copy=True)
        np.fill_diagonal(correlations, 1)
        sizes, axes = np.linalg.eigh(correlations)
        loadings = (axes * np.sqrt(sizes.clip(0))).T
    return loadings, (1 - np.square(loadings).sum(axis=0)).clip(0)


def _quantiles(ordered: np.ndarray, shares: np.ndarray, is_continuous: np.ndarray) -> np.ndarray:
    """Of each column of `ordered`, whose NaNs come last and do not count."""
    counts = np.count_nonzero(~np.isnan(ordered), axis=0).clip(1)
    places = (shares * counts - 0.5).clip(0, counts - 1)
    places = np.where(is_continuous, places, places.round())
    below, above = (
        np.take_along_axis(ordered, rounded(places).astype(int), 0)
        for rounded in (np.floor, np.ceil)
    )
    return below + places % 1 * (above - below)


def by_columns(
    x: np.ndarray, c: np.ndarray, each: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Drawing each column given the earlier ones keeps tight relations, as of pay to hours."""
    groups, used = np.eye(c.max() + 1, dtype=x.dtype), rng.permutation(len(x))[:MOST_ROWS]
    x, given, asked = x[used], groups[c[used]].astype(float), groups.repeat(each, axis=0)
    made = np.empty((len(asked), x.shape[1]), x.dtype)
    for column in np.argsort(_value_counts(x), kind="stable"):
        values, seen = x[:, column], np.unique(x[:, column])
        if len(seen) > FEW_VALUES:
            made[:, column] = _drawn_numbers(given, values, asked, rng)
        else:
            one_hot = values[:, None] == seen
            shares = RidgeCV(PENALTIES).fit(given, one_hot).predict(asked).clip(0)
            shares = shares.reshape(len(asked), -1).astype(float)
            drawn = rng.multinomial(1, shares / shares.sum(axis=1, keepdims=True)).astype(bool)
            made[:, column] = seen[drawn.argmax(axis=1)]
            given, asked = np.c_[given, one_hot], np.c_[asked, drawn]
        given, asked = np.c_[given, values], np.c_[asked, made[:, column]]
    yield made


def _drawn_numbers(
    given: np.ndarray, values: np.ndarray, asked: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A prediction, plus the error on a real row whose prediction is near it."""
    line = RidgeCV(PENALTIES).fit(given, values)
    fitted, predicted = line.predict(given), line.predict(asked)
    errors = values - fitted
    trees = HistGradientBoostingRegressor(
        max_depth=3, max_iter=300, min_samples_leaf=2, early_stopping=False, random_state=0
    )
    explained = cross_val_predict(trees, given, errors, cv=KFold(3, shuffle=True, random_state=0))
    if np.var(errors - explained) < np.var(errors):
        fitted, predicted = fitted + explained, predicted + trees.fit(given, errors).predict(asked)
    order, donors = np.argsort(fitted), min(DONORS, len(values))
    first = (np.searchsorted(fitted[order], predicted) - donors // 2).clip(0, len(values) - donors)
    donor = order[first + rng.integers(donors, size=len(asked))]
    return (predicted + (values - fitted)[donor]).clip(values.min(), values.max())


def by_clusters(
    x: np.ndarray, c: np.ndarray, each: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Gaussian mixtures keep the clusters that groups share, such as kinds of cell.

    A group has its own share of each, and a mean and covariance drawn toward the cluster's.
    """
    made = np.empty((c.max() + 1, each, x.shape[1]), x.dtype)
    fit = x[rng.permutation(len(x))[:MOST_ROWS]].astype(float)
    for number, count in enumerate(COMPONENTS):
        seed = int(rng.integers(2**32))
        mixture = GaussianMixture(min(count, len(fit)), reg_covar=RIDGE, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = mixture.fit(fit).predict(x)
        for group, rows in enumerate(made[:, number :: len(COMPONENTS)]):
            drawn = rng.choice(clusters[c == group], len(rows))
            for cluster in np.unique(drawn):
                own = x[(c == group) & (clusters == cluster)]
                centred = own - own.mean(axis=0)
                total = own.sum(axis=0) + MEAN_PRIOR_ROWS * mixture.means_[cluster]
                scatter = (
                    centred.T @ centred + COVARIANCE_PRIOR_ROWS * mixture.covariances_[cluster]
                )
                rows[drawn == cluster] = rng.multivariate_normal(
                    total / (len(own) + MEAN_PRIOR_ROWS),
                    scatter / (len(own) + COVARIANCE_PRIOR_ROWS),
                    np.count_nonzero(drawn == cluster),
                    check_valid="ignore",
                )
    yield made.reshape(-1, x.shape[1]).clip(x.min(axis=0), x.max(axis=0))


def _value_counts(x: np.ndarray) -> np.ndarray:
    return pd.DataFrame(x).nunique().to_numpy()
