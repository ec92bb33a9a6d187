"""The means, scales and commonest categories of the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError, quoted
from chainer_acvae.data.readers.table import Rows
from chainer_acvae.data.schema import Column
from chainer_acvae.nn import KINDS


def fitted(columns: list[Column], train: Rows) -> dict[str, Column]:
    summaries: dict[str, list[np.ndarray]] = {column.name: [] for column in columns}
    for chunk in train.chunks(list(summaries)):
        for column in columns:
            cells, summary = chunk[column.name], summaries[column.name]
            if column.categories:
                values = cells.category_numbers(column.categories)[~cells.missing]
                summary.append(np.bincount(values.astype(int), minlength=len(column.categories)))
            elif len(values := cells.finite_numbers()[~cells.missing]):
                low, high = values.min(), values.max()
                summary.append(np.array([len(values), values.mean(), values.var(), low, high]))
    return {column.name: _fit(column, np.array(summaries[column.name])) for column in columns}


def _fit(column: Column, summaries: np.ndarray) -> Column:
    if column.categories:
        return replace(column, fill=float(summaries.sum(axis=0).argmax()))
    if not len(summaries):
        raise AcvaeError(f"column {quoted(column.name)} has no values in the training rows")
    counts, means, variances, lows, highs = summaries.T
    shares = counts / counts.sum()
    mean = float((shares * means).sum())
    deviation = float(np.sqrt((shares * (variances + (means - mean) ** 2)).sum()))
    constant = float(lows[0]) if lows.min() == highs.max() else None
    scaling: Any = KINDS[column.kind].scaling(mean, deviation, constant)
    return replace(column, constant=constant is not None, **scaling)
