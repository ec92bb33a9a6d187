"""Between a user's units and labels and the stored form of `Layout`."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from chainer_acvae.datasets.cells import Cells, spelling
from chainer_acvae.datasets.limits import MAX_MAGNITUDE
from chainer_acvae.datasets.schema import Column
from chainer_acvae.datasets.wording import counted, listed, suggestion


def stored_rows(columns: Sequence[Column], chunk: Mapping[str, Cells], dtype: str) -> np.ndarray:
    rows = np.empty((len(columns), len(next(iter(chunk.values())))), dtype)
    for place, column in enumerate(columns):
        rows[place] = stored(column, chunk[column.name])
    return np.ascontiguousarray(rows.T)


def stored(column: Column, cells: Cells) -> np.ndarray:
    """In float64, with `column.fill` for each missing cell."""
    if column.categories:
        values = _category_numbers(column, cells)
    else:
        values = (cells.finite_numbers() - column.mean) / column.scale
        if column.kind == "bernoulli" and (outside := (values < 0) | (values > 1)).any():
            raise cells.error(outside.argmax(), "but this Bernoulli column takes numbers in 0..1")
        if (wild := np.abs(values) > MAX_MAGNITUDE).any():
            raise cells.error(wild.argmax(), "which is too far from the training values")
    return np.where(cells.missing, column.fill, values)


def restored(column: Column, values: np.ndarray) -> np.ndarray:
    """Numbers in the user's units, or the likeliest labels."""
    if column.categories:
        return _typed(column.categories)[np.rint(values).astype(int)]
    return values.astype("float64") * column.scale + column.mean


def count_missing(columns: Sequence[Column], chunk: Mapping[str, Cells]) -> Counter[str]:
    return +Counter({column.name: int(chunk[column.name].missing.sum()) for column in columns})


def by_column(counts: Counter[str]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.most_common()])


def filled_note(counts: Counter[str]) -> str:
    return (
        f"Filled {counted(counts.total(), 'missing value')} with the training mean or the "
        f"commonest category ({by_column(counts)})."
    )


def _category_numbers(column: Column, cells: Cells) -> np.ndarray:
    codes, labels = cells.labels()
    exact = {label: number for number, label in enumerate(column.categories)}
    numbers = np.full(len(labels) + 1, np.nan)  # the last is for code -1
    for code, label in enumerate(labels):
        if label in exact:
            numbers[code] = exact[label]
            continue
        alike = [known for known in exact if spelling(known) == spelling(label)]
        if len(alike) != 1:
            raise cells.error(
                (codes == code).argmax(),
                f"a category that training did not see; {suggestion(label, column.categories)}",
            )
        numbers[code] = exact[alike[0]]
    return numbers[codes]


def _typed(labels: Sequence[str]) -> np.ndarray:
    """Labels as booleans or numbers, if that keeps how each is written: 007 stays text."""
    if set(labels) <= {"False", "True"}:
        return np.array(labels) == "True"
    for number_type in (np.int64, np.float64):
        try:
            numbers = np.array([number_type(label) for label in labels])
        except (ValueError, OverflowError):
            continue
        if [str(number).removesuffix(".0") for number in numbers] == list(labels):
            return numbers
    return np.array(labels, object)
