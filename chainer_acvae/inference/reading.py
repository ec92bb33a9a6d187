"""One pass over a user's rows, as a trained model takes them, and what was noticed on the way."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chainer_acvae.core import AcvaeError, counted, flag, listed, quoted, refuse_ambiguous, warning
from chainer_acvae.data.prepare import convert, gaps
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Table
from chainer_acvae.inference import order
from chainer_acvae.inference.fitted import Fitted


class Chunk(NamedTuple):
    x: np.ndarray  # in the stored form
    s: np.ndarray | None  # likewise, if encoding takes it
    cells: Mapping[str, Cells]  # as given: the features, the kept columns and any nuisances
    kept: dict[str, pa.Array]

    @property
    def inputs(self) -> np.ndarray:
        return self.x if self.s is None else np.hstack([self.x, self.s])


class Reading:
    def __init__(
        self, model: Fitted, table: Table, pixels: np.ndarray | None, keep: Sequence[str]
    ) -> None:
        self._model, self._table, self._pixels, self._keep = model, table, pixels, keep
        self.rows = self._blank_rows = 0
        self._strays = Strays(model.schema.stored_features)
        self._nuisances = [c for c in model.schema.nuisances if c.name in table.columns]
        self._new = {c.name: dict[str, int]() for c in self._nuisances if c.categories}
        self._values: dict[str, list[np.ndarray]] = defaultdict(list)
        self._gaps = gaps.Gaps(nuisances=self._new)

    def __iter__(self) -> Iterator[Chunk]:
        model, dtype = self._model, self._model.config.dtype
        features = model.schema.stored_features
        taken = model.schema.stored_nuisances if model.encoding_takes_s else []
        columns = [*features, *taken]
        names = [*(c.name for c in columns), *self._keep, *(c.name for c in self._nuisances)]
        numeric = {c.name for c in features if not c.categories}.difference(self._keep)
        for given in self._table.chunks(names or self._table.columns, numeric):
            kept = {name: given[name].as_given() for name in self._keep}
            self._watch_nuisances(given)
            self._gaps.add(given, [column.name for column in columns])
            cells = self._strays.known(given)
            numbers = next(iter(cells.values())).rows
            if self._pixels is None:
                x = convert.stored_rows(features, cells, dtype)
                self._strays.look(x, cells)
            else:
                x = self._pixels[self.rows : self.rows + len(numbers)]
            s = convert.stored_rows(taken, cells, dtype) if taken else None
            if not self.rows:
                first_number = numbers[0]
            self.rows += len(numbers)
            self._blank_rows = int(numbers[-1] - first_number) + 1 - self.rows
            yield Chunk(x, s, given, kept)
        refuse_ambiguous(self._strays.notes())
        gaps.refuse_new_marks(self._table.name, self._gaps.by_group, model.schema.gaps)

    def _watch_nuisances(self, chunk: Mapping[str, Cells]) -> None:
        model = self._model
        for column in self._nuisances:
            cells, new = chunk[column.name], self._new.get(column.name)
            if model.encoding_takes_s and cells.missing.any():
                cure = f"leave such rows out, or train with {flag('cond', 'partial')} and no map"
                for word in cells.missing_words()[:1]:
                    label = flag("not_missing", {column.name: word})
                    cure += f". If {quoted(word)} is a label, train with {label}"
                raise AcvaeError(
                    f"{cells.source}, row {cells.rows[cells.missing.argmax()]}: "
                    f"{quoted(column.name)} is missing. {model.why_encoding_takes_s.capitalize()} "
                    f"needs it, and a code made under a guess gives the true value away: {cure}"
                )
            with contextlib.suppress(AcvaeError):  # conversion says so, if it needs the column
                if column.categories:
                    values = cells.category_numbers(column.categories, new=new)
                else:
                    values = cells.finite_numbers()
                self._values[column.name].append(values)
            if model.encoding_takes_s and new:
                raise cells.error(
                    (values >= len(column.categories)).argmax(),
                    f"which is new: training saw {listed(column.categories)}, and no audit covered "
                    f"it. {model.why_encoding_takes_s.capitalize()} serves only those groups: "
                    f"train again with its rows, or with {flag('cond', 'partial')} and no map",
                )

    def revealed_by_order(self) -> Iterator[str]:
        """The nuisances that a row's place gives away."""
        for name, parts in self._values.items():
            values = np.concatenate(parts)
            values = values[~np.isnan(values)]
            if name not in self._new and len(values):
                values = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
            if order.reveals(values):
                yield name

    def notes(self) -> list[str]:
        told = list(self._gaps.notes(self._table))
        if self._blank_rows:
            skipped = counted(self._blank_rows, "blank row")
            told.append(f"Skipped {skipped} between others, so match results by a --keep column.")
        return [*told, *self._strays.notes(), *self._new_groups()]

    def _new_groups(self) -> Iterator[str]:
        config, unless = self._model.config, ""
        if config.split_by or config.test_data:
            unless = " unless it was among the held-out rows"
        for name, new in self._new.items():
            if new:
                yield warning(
                    f"{quoted(name)} has {counted(len(new), 'new value')}, which training did not "
                    f"see: {listed(list(new))}. No audit covered a new group{unless}, and its "
                    "codes may give it away. Check with: acvae audit RUN --test-data FILE"
                )
