"""The means, scales and commonest categories of the training rows."""

import itertools
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from chainer_acvae.core import AcvaeError, quoted
from chainer_acvae.data.prepare.moments import mean_and_variance
from chainer_acvae.data.readers.table import Rows
from chainer_acvae.data.schema import Column
from chainer_acvae.nn import KINDS


def fitted(columns: list[Column], train: Rows, pruned: Collection[str] = ()) -> dict[str, Column]:
    """The columns named in `pruned` keep only the categories that the training rows have."""
    summaries: dict[str, list[np.ndarray]] = {column.name: [] for column in columns}
    for chunk in train.chunks():
        for column in columns:
            cells, summary = chunk[column.name], summaries[column.name]
            if column.categories:
                values = cells.category_numbers(column.categories)[~cells.missing]
                summary.append(np.bincount(values.astype(int), minlength=len(column.categories)))
            elif len(values := cells.finite_numbers()[~cells.missing]):
                low, high = values.min(), values.max()
                summary.append(np.array([len(values), *mean_and_variance(values), low, high]))
    return {c.name: _fit(c, np.array(summaries[c.name]), c.name in pruned) for c in columns}


def _fit(column: Column, summaries: np.ndarray, prune: bool) -> Column:
    if column.categories:
        counts = summaries.sum(axis=0)
        kept = counts > 0 if prune else counts >= 0
        if prune and kept.sum() < 2:
            raise AcvaeError(f"{quoted(column.name)} has one value in the training rows")
        categories = tuple(itertools.compress(column.categories, kept))
        return replace(column, categories=categories, fill=float(counts[kept].argmax()))
    if not len(summaries):
        raise AcvaeError(f"column {quoted(column.name)} has no values in the training rows")
    counts, means, variances, lows, highs = summaries.T
    shares = counts / counts.sum()
    mean = float((shares * means).sum())
    deviation = float(np.sqrt((shares * (variances + (means - mean) ** 2)).sum()))
    constant = float(lows[0]) if lows.min() == highs.max() else None
    scaling = KINDS[column.kind].scaling(mean / column.scale, deviation, constant)  # 255 for bytes
    return replace(column, constant=constant is not None, **scaling)
