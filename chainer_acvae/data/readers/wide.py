"""Gathers a wide table's chunk. Its columns are parsed in groups, as each call costs more than
a short column does, and the text of measurements is let go at once."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainer_acvae.data.readers.cells import Cells, Origin, numbers_of

COLUMNS_AT_ONCE = 256


class WideChunk:
    def __init__(
        self, names: list[str], size: int, origin: Origin, verbatim: frozenset[str]
    ) -> None:
        self._names, self._origin, self._verbatim = names, origin, verbatim
        self._numbers = np.empty((len(names), size))
        # Parsed with others, a column whose label is NA could pass for missing numbers.
        labelled = {column for column, _ in origin.not_missing}
        self._unparsed = np.array([name in labelled for name in names])
        self._parts: list[tuple[slice, dict[int, pa.Array]]] = []
        self._rows: list[np.ndarray] = []
        self.size = 0

    def add(self, piece: pa.Table, rows: np.ndarray) -> None:
        span, kept = slice(self.size, self.size + len(rows)), {}
        (batch,) = piece.select(self._names).combine_chunks().to_batches()
        for start in range(0, len(self._names), COLUMNS_AT_ONCE):
            places = range(start, min(start + COLUMNS_AT_ONCE, len(self._names)))
            columns = [batch.column(place) for place in places]
            numbers = numbers_of(columns, self._origin)
            if numbers is None:
                self._unparsed[start : places.stop], measured = True, [False] * len(places)
            else:
                self._numbers[start : places.stop, span] = numbers
                # Whole numbers may be codes or labels, whose spelling matters.
                measured = (np.abs(numbers - np.rint(numbers)) > 0).any(axis=1).tolist()
            for place, column, plain in zip(places, columns, measured, strict=True):
                if not plain or self._names[place] in self._verbatim:
                    kept[place] = column
        self._parts.append((span, kept))
        self._rows.append(rows)
        self.size = span.stop

    def _raw(self, place: int) -> pa.Array:
        like = next((kept[place].type for _, kept in self._parts if place in kept), pa.float64())
        parts = [
            kept[place] if place in kept else self._written(self._numbers[place, span], like)
            for span, kept in self._parts
        ]
        return pa.concat_arrays(parts)

    def _written(self, numbers: np.ndarray, like: pa.DataType) -> pa.Array:
        values = pa.array(numbers, from_pandas=True).cast(like)
        with_commas = pa.types.is_string(like) and self._origin.decimal == ","
        return pc.replace_substring(values, ".", ",") if with_commas else values

    def cells(self) -> dict[str, Cells]:
        rows, chunk = np.concatenate(self._rows), {}
        for place, name in enumerate(self._names):
            parsed = None if self._unparsed[place] else self._numbers[place, : self.size]
            chunk[name] = Cells(
                functools.partial(self._raw, place), rows, name, self._origin, parsed
            )
        return chunk
