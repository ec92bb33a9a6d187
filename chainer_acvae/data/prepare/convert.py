"""Between a user's units and labels and the stored form of `Layout`."""

from collections.abc import Mapping, Sequence

import numpy as np

from chainer_acvae.data.limits import MAX_MAGNITUDE
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Rows
from chainer_acvae.data.schema import Column, Schema, Split
from chainer_acvae.nn import KINDS

NewGroups = Mapping[str, dict[str, int]]  # for each column that may have some


def splits(
    schema: Schema,
    parts: list[Rows],
    dtype: str,
    strays: Strays | None = None,
    new: NewGroups | None = None,
) -> list[Split]:
    """Converts parts of one table in one pass, straight into their final arrays.

    Rows that were not surveyed need `strays`. A target that is missing, or new, is NaN.
    """
    groups = [
        schema.stored_features,
        schema.stored_nuisances,
        [schema.target] if schema.target else [],
    ]
    rows = Rows(parts[0].parsed, np.any([part.chosen for part in parts], axis=0))
    masks = [part.chosen[rows.chosen] for part in parts]
    arrays = [[np.empty((mask.sum(), len(group)), dtype) for group in groups] for mask in masks]
    start, filled = 0, [0] * len(parts)
    for given in rows.chunks():
        chunk = strays.known(given) if strays else given
        size = len(chunk[schema.nuisance.name])
        blocks = [stored_rows(group, chunk, dtype, new) for group in groups]
        if strays:
            strays.look(blocks[0], chunk)
        if target := schema.target:
            blocks[2][chunk[target.name].missing] = np.nan
            if target.categories:
                blocks[2][blocks[2] >= len(target.categories)] = np.nan
        for number, mask in enumerate(masks):
            chosen = mask[start : start + size]
            for array, block in zip(arrays[number], blocks, strict=True):
                array[filled[number] :][: chosen.sum()] = block[chosen]
            filled[number] += int(chosen.sum())
        start += size
        del blocks  # or two chunks' are held
    return [Split(x, s, y if schema.target else None) for x, s, y in arrays]


def stored_rows(
    columns: Sequence[Column], chunk: Mapping[str, Cells], dtype: str, new: NewGroups | None = None
) -> np.ndarray:
    rows = np.empty((len(columns), len(next(iter(chunk.values())))), dtype)
    for place, column in enumerate(columns):
        rows[place] = stored(column, chunk[column.name], (new or {}).get(column.name))
    return np.ascontiguousarray(rows.T)


def stored(column: Column, cells: Cells, new: dict[str, int] | None = None) -> np.ndarray:
    """In float64, with `column.fill` for each missing cell."""
    if column.categories:
        values = cells.category_numbers(column.categories, new)
    else:
        values, kind = (cells.finite_numbers() - column.mean) / column.scale, KINDS[column.kind]
        low, high = kind.bounds
        if not column.continuous and (outside := (values < low) | (values > high)).any():
            problem = f"but this {kind.label} column takes numbers in 0..{column.scale:g}"
            raise cells.error(outside.argmax(), problem)
        if (wild := np.abs(values) > MAX_MAGNITUDE).any():
            raise cells.error(wild.argmax(), "which is too far from the training values")
    return np.where(cells.missing, column.fill, values)


def restored(column: Column, values: np.ndarray) -> np.ndarray:
    """Numbers in the user's units, or the likeliest labels."""
    if column.categories:
        return _typed(column.categories)[np.rint(values).astype(int)]
    if column.constant:  # the decoder only ever comes near it
        values = np.full(len(values), column.fill)
    numbers = values.astype("float64") * column.scale + column.mean
    are_bytes = not column.continuous and column.scale > 1
    return np.rint(numbers) if are_bytes else numbers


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
