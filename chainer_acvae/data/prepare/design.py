"""Warnings about a study as a whole: what is confounded, what was not measured, and counts."""

import os
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import counted, flag, leave_out, listed, quoted, warning
from chainer_acvae.data.prepare.survey import Gaps, Survey
from chainer_acvae.data.schema import Column, Schema, Split

CONFOUNDED = 0.7  # Cramér's V, or a correlation: half of the variance
LEAST_GROUP, LEAST_COUNT_COLUMNS, SPELT_OUT = 5, 8, 3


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


def unmeasured(gaps: Gaps) -> Iterator[str]:
    """Columns that one group lacks far more often than another, so that filling marks it."""
    found: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for nuisance, by_group in gaps.by_group.items():
        groups = [label for label, size in by_group.sizes.items() if size >= LEAST_GROUP]
        sizes = np.array([by_group.sizes[label] for label in groups])
        for column, counts in by_group.missing.items() if groups else ():
            shares = np.array([counts[label] for label in groups]) / sizes
            fullest = np.lexsort([-sizes, shares])[0]
            margin = 0.3 + 1.5 * np.sqrt(1 / sizes + 1 / sizes[fullest])  # three standard errors
            if (marked := shares - shares[fullest] >= np.minimum(margin, 1)).any():
                found[nuisance, tuple(sorted(np.array(groups)[marked]))].append(column)
    texts = [
        f"{listed(columns)} {'are' if columns[1:] else 'is'} missing from all or most rows whose "
        f"{quoted(nuisance)} is {listed(labels)}, so the filled value gives those rows away. "
        f"If a column was not measured there, {leave_out()}."
        for (nuisance, labels), columns in found.items()
    ]
    if others := [column for columns in list(found.values())[SPELT_OUT:] for column in columns]:
        texts[SPELT_OUT - 1] += f" Likewise {listed(others)}, in other groups."
    yield from map(warning, texts[:SPELT_OUT])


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
        option = flag("kinds", {_pattern(rare, [s.name for s in whole], surveys): "gaussian"})
        yield warning(
            f"took {counted(len(rare), 'column')} with two values for Bernoulli ({listed(rare)}), "
            "though the others look like counts. A third value will be refused later. If these "
            f"are rare counts, give {option}."
        )
    skewed = [s for s in varied if _is_skewed(columns[s.name], s.high)]
    if 2 * len(skewed) > len(varied) and 20 < max(s.high for s in skewed) != 255:  # or pixels
        yield warning(
            "the features look like raw counts. There is no count likelihood, so they are modelled "
            "as Gaussian, and can decode to negative numbers. Normalise them and take logarithms "
            "first, as with log(1 + x)."
        )


def _is_skewed(column: Column, highest: float) -> bool:
    """A Gaussian would reach below 0, and the values reach far further above their mean."""
    return column.mean < 2 * column.scale and highest > 3 * column.mean


def _pattern(names: list[str], alike: list[str], surveys: list[Survey]) -> str:
    """For all that are `alike`, if they alone begin as they do."""
    start = os.path.commonprefix(alike)
    matched = sum(seen.name.startswith(start) for seen in surveys)
    return f"{start}*" if start and matched == len(alike) else ",".join(names[:100])
