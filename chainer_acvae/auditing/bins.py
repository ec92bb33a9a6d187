"""A continuous nuisance as groups. R² sees only its mean, and misses a change of spread."""

import itertools
from dataclasses import replace

import numpy as np

from chainer_acvae.auditing.rows import Exposure, Pair

FEWEST, MOST, ROWS_EACH = 4, 10, 100


def binned(rows: Exposure) -> Exposure | None:
    """By the quantiles of the training rows; None if the test rows fall in one bin."""
    count = np.clip(len(rows.c.test) // rows.repeats // ROWS_EACH, FEWEST, MOST)
    edges = np.quantile(rows.c.train, np.arange(1, count) / count, method="lower")
    highest = rows.c.train.max()
    # An edge at the highest value would leave an empty bin, and hide that value in the one below.
    edges = np.unique(np.minimum(edges, rows.c.train[rows.c.train < highest].max()))
    c = Pair(*(np.searchsorted(edges, values) for values in rows.c))
    if not np.ptp(c.test):
        return None
    percents = np.r_[0, 100 * np.bincount(c.train).cumsum() / len(c.train)]
    names = tuple(f"percentiles {a:.0f} to {b:.0f}" for a, b in itertools.pairwise(percents))
    return replace(rows, c=c, continuous=False, name=f"the bins of {rows.name}", groups=names)
