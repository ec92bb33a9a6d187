"""Warnings about a study as a whole: what the nuisance fixes, and what looks like counts."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from chainer_acvae.core import counted, flag, leave_out, listed, quoted, warning
from chainer_acvae.core.notes import MOST_FLAGS
from chainer_acvae.data.prepare.survey import Survey
from chainer_acvae.data.readers.names import patterns_for
from chainer_acvae.data.schema import Column, Schema, Split

CONFOUNDED = 0.7  # Cramér's V, or a correlation: half of the variance
LEAST_COUNT_COLUMNS = 8
SCREENED_ROWS = 1_000
LEAST_ROWS = 4  # that differ from the rest; fewer may fall in one group by chance


def repeats(
    schema: Schema, train: Split, filled: Mapping[str, int], in_array: bool
) -> Iterator[str]:
    """Features that the nuisance fixes: a copy of it, other codes, or dummies for its groups."""
    features = schema.stored_features
    for nuisance, s in zip(schema.stored_nuisances, train.s.T, strict=True):
        names = []
        some = np.argsort(s)[:: 1 + len(s) // SCREENED_ROWS]
        # In the nuisance's order, such a feature changes with the group alone, or one way alone.
        steps = np.diff(train.x[some], axis=0)
        if nuisance.continuous:
            slips = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0))
        else:
            slips = (steps[np.diff(s[some]) == 0] != 0).sum(axis=0)
        for column, x, count in zip(features, train.x.T, slips, strict=True):
            gaps = filled.get(column.name, 0)
            if count <= 2 * gaps and _is_fixed(x, s, nuisance.continuous, column.fill, gaps):
                names.append(column.name)
        if names:
            cure = "delete it from x" if in_array else leave_out(*names)
            yield warning(
                f"the nuisance {quoted(nuisance.name)} fixes the value of {listed(names)}, so the "
                f"encoder is given the nuisance after all. If a column only repeats it, {cure}."
            )


def _is_fixed(x: np.ndarray, s: np.ndarray, continuous: bool, fill: float, gaps: int) -> bool:
    """Whether s fixes x, but for the `gaps` that were filled; and not just in a few rows."""
    rows = pd.DataFrame({"x": x, "s": s})
    is_filled = rows.x == x.dtype.type(fill)
    if is_filled.sum() <= gaps:  # a mean, which no real value equals
        rows, gaps = rows[~is_filled], 0
    if np.count_nonzero(rows.x != rows.x.median()) < LEAST_ROWS:
        return False
    if continuous:
        rising, falling = (
            rows.sort_values(["s", "x"], ascending=[up, True]).x for up in (True, False)
        )
        return bool(rising.is_monotonic_increasing or falling.is_monotonic_increasing)
    groups = rows.groupby("s").x
    # Where a group has the fill and one other value, the fills are its gaps.
    others = rows[~is_filled].groupby("s").x.nunique() if gaps else groups.nunique()
    slips = is_filled[rows.index][groups.transform("nunique") > 1].sum()
    return bool(2 * groups.ngroups <= len(rows) and others.max() == 1 and slips <= gaps)


def confounding(schema: Schema, train: Split) -> Iterator[str]:
    if not schema.target or train.y is None:
        return
    for nuisance, s in zip(schema.stored_nuisances, train.s.T, strict=True):
        strength = association(s, nuisance.continuous, train.y[:, 0], schema.target.continuous)
        if strength >= CONFOUNDED:
            yield warning(
                f"{quoted(nuisance.name)} and {quoted(schema.target.name)} are confounded: their "
                f"association is {strength:.2f}, where 1 means that one fixes the other. No method "
                "can tell their effects apart, so hiding the nuisance removes much of the target."
            )


def association(a: np.ndarray, a_continuous: bool, b: np.ndarray, b_continuous: bool) -> float:
    """Cramér's V, the correlation ratio or |r|, less what chance gives with so many groups."""
    if a_continuous and not b_continuous:
        return association(b, False, a, True)
    if not (np.ptp(a) and np.ptp(b)):
        return 0.0
    rows, groups = len(a), np.unique(a, return_inverse=True)[1]
    sizes = np.bincount(groups)
    if a_continuous:
        explained, freedom = np.corrcoef(a, b)[0, 1] ** 2, 1
    elif b_continuous:
        sums = np.bincount(groups, b - b.mean(dtype=float))
        explained, freedom = (sums**2 / sizes).sum() / (rows * b.var(dtype=float)), len(sizes) - 1
    else:
        classes = np.unique(b, return_inverse=True)[1]
        counts = np.zeros((len(sizes), classes.max() + 1))
        np.add.at(counts, (groups, classes), 1)
        phi_squared = (counts**2 / np.outer(sizes, counts.sum(axis=0))).sum() - 1
        explained, freedom = phi_squared / (min(counts.shape) - 1), max(counts.shape) - 1
    chance = freedom / (rows - 1)
    return float(np.sqrt(max(0, explained - chance) / (1 - chance))) if chance < 1 else 0.0


def counts(surveys: list[Survey], schema: Schema) -> Iterator[str]:
    """Where most features are whole numbers from 0 up, as reads, words or events are."""
    columns = {column.name: column for column in schema.features}
    features = [seen for seen in surveys if seen.role == "feature"]
    whole = [s for s in features if not s.holds_labels and s.whole and s.low >= 0]
    enough = len(whole) >= (2 if all(s.measured for s in whole) else LEAST_COUNT_COLUMNS)
    if not enough or len(whole) < 0.75 * len(features):
        return
    varied = [s for s in whole if columns[s.name].continuous and not columns[s.name].constant]
    rare = [s.name for s in whole if not s.kind and not s.low and columns[s.name].categories]
    if rare and sum(not s.low for s in varied) >= max(1, 0.05 * len(whole)):
        patterns = patterns_for([s.name for s in whole], dict.fromkeys(s.name for s in surveys))
        if len(patterns) > 1:
            patterns = rare[:MOST_FLAGS]
        option = flag("kinds", dict.fromkeys(patterns, "gaussian"))
        yield warning(
            f"took {counted(len(rare), 'column')} with two values for Bernoulli ({listed(rare)}), "
            "though the others look like counts. A third value will count as missing. If these "
            f"are rare counts, give {option}."
        )
    skewed = [s for s in varied if _is_skewed(columns[s.name], s.high)]
    highest = max((s.high for s in skewed), default=0)
    if 2 * len(skewed) > len(varied) and highest > 20 and highest != 255:  # or pixels
        yield warning(
            "the features look like raw counts. There is no count likelihood, so they are modelled "
            "as Gaussian, and can decode to negative numbers. Normalise them and take logarithms "
            "first, as with log(1 + x)."
        )


def _is_skewed(column: Column, highest: float) -> bool:
    """A Gaussian would reach below 0, and the values reach far further above their mean."""
    return column.mean < 2 * column.scale and highest > 3 * column.mean
