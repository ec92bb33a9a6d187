"""Gathers a chunk of rows, and parses its numbers once. Columns are parsed in groups, as each call
costs more than a short column does, and the text of measurements is let go at once."""

import functools
import itertools
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainer_acvae.data.readers.cells import Cells, Origin, numbers_of

COLUMNS_AT_ONCE = 256
FEW_VALUES, SAMPLED_ROWS = 16, 256


class Chunk:
    def __init__(
        self, names: list[str], size: int, origin: Origin, numeric: Collection[str]
    ) -> None:
        """Only for the `numeric` columns does it not matter how a number is written."""
        self._names, self._origin, self._numeric = names, origin, numeric
        self._missing = [(origin.missing.codes(n), origin.missing.blanks(n)) for n in names]
        self._numbers = np.empty((len(names), size))
        self._parsed = set(range(len(names)))  # the places of the columns that hold numbers alone
        self._parts: list[tuple[slice, dict[int, pa.Array]]] = []
        self._rows: list[np.ndarray] = []
        self.size = 0

    def add(self, piece: pa.Table, rows: np.ndarray) -> None:
        span = slice(self.size, self.size + len(rows))
        (batch,) = piece.select(self._names).combine_chunks().to_batches()
        kept = dict(enumerate(batch.columns))

        def reading(place: int) -> tuple[object, ...]:
            return place // COLUMNS_AT_ONCE, kept[place].type, self._missing[place]

        groups = [list(group) for _, group in itertools.groupby(sorted(self._parsed), reading)]
        while groups:
            places = groups.pop()
            numbers = numbers_of([kept[p] for p in places], self._names[places[0]], self._origin)
            if numbers is not None:
                self._numbers[places, span] = numbers
                for place in itertools.compress(places, _are_measurements(numbers)):
                    if self._names[place] in self._numeric:
                        del kept[place]
            elif len(places) > 1:
                groups += [[place] for place in places]
            else:
                self._parsed.remove(places[0])
        self._parts.append((span, kept))
        self._rows.append(rows)
        self.size = span.stop

    def cells(self) -> dict[str, Cells]:
        rows, chunk = np.concatenate(self._rows), {}
        for place, name in enumerate(self._names):
            parsed = self._numbers[place, : self.size] if place in self._parsed else None
            load = functools.partial(self._raw, place)
            chunk[name] = Cells(load, rows, name, self._origin, parsed)
        return chunk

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


def _are_measurements(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers, or a few others, may be codes or labels, whose spelling matters."""
    steps = np.diff(np.sort(numbers[:, :SAMPLED_ROWS]))
    has_fractions = (numbers > np.floor(numbers)).any(axis=1)
    return has_fractions & ((steps > 0).sum(axis=1) > FEW_VALUES)
