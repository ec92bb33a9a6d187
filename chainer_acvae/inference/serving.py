"""Runs a trained model over a user's rows, a chunk at a time, in the user's own units."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.special

from chainer_acvae.core import (
    AcvaeError,
    Config,
    Notice,
    counted,
    flag,
    items,
    listed,
    quoted,
    warn_of,
    warning,
)
from chainer_acvae.data.prepare import convert, later, notes
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.readers.arrays import Arrays, as_array, as_vector, table_of, warn_of_order
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Table
from chainer_acvae.inference import noise as noises
from chainer_acvae.inference.fitted import Fitted

NO_FRESH_NOISE = warning(
    "without fresh noise an aligned model gives equal rows of a group one point, which "
    "no other group has. Where the inputs take few values, that gives the group away."
)


class Encoded(NamedTuple):
    """A chunk of rows."""

    z: np.ndarray
    x: np.ndarray  # in the stored form
    cells: Mapping[str, Cells]  # as given: the features, the kept columns and any nuisances
    kept: dict[str, pa.Array]


class Encoding:
    """The codes of a source's rows, in order. The chunks do not change the noise."""

    def __init__(
        self,
        model: Fitted,
        source: Table | Arrays,
        mean: bool,
        seed: int,
        keep: Sequence[str] = (),
        reading: Config | None = None,
        noise: str = "batch",
    ) -> None:
        if noise not in noises.KINDS:
            raise AcvaeError(f"noise must be 'batch' or 'row', not {noise!r}")
        self._by_row = noise == "row"
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise AcvaeError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self.model, self.source, self.rows = model, source, 0
        self._seed, self._blank_rows = None if mean else int(seed), 0
        self._filled: Counter[str] = Counter()
        self._strays, self._lost = Strays(model.schema.stored_features), set[str]()
        self._pixels, table = later.opened(model.schema, source, model.config.dtype)
        self.table = later.unescaped(table, items(keep)).read_as(reading or model.config)
        self._words: dict[str, list[str]] = {}
        self._groups = {c.name: c for c in model.schema.nuisances if c.name in self.table.columns}
        self._new: dict[str, dict[str, int]] = {
            n: {} for n, c in self._groups.items() if c.categories
        }
        self._nuisance = model.schema.stored_nuisances if model.encoding_takes_s else []
        self.table.require(column.name for column in model.schema.features)
        if self._nuisance:
            self.require_nuisances(model.why_encoding_takes_s)
        self._keep = [name for given in keep for name in self.table.matching(given, "--keep")]

    def require_nuisances(self, why: str) -> None:
        needs, source = f"{why} also needs the nuisance", self.source
        for name in (c.name for c in self.model.schema.nuisances if c.name not in self._groups):
            if isinstance(source, Arrays) and (flaw := source.flaws.get(name)):
                raise AcvaeError(f"{needs}: {flaw}")
            if isinstance(source, Arrays) and not isinstance(source.x, pd.DataFrame):
                raise AcvaeError(f"{needs}, as s")
            self.table.require([name], preface=f"{needs}: ")

    def __iter__(self) -> Iterator[Encoded]:
        features, dtype = self.model.schema.stored_features, self.model.config.dtype
        columns = [*features, *self._nuisance]
        noise: Any = None
        names = [*(column.name for column in columns), *self._keep, *self._groups]
        verbatim = frozenset([*self._keep, *self._new, *(c.name for c in columns if c.categories)])
        table = dataclasses.replace(self.table, verbatim=verbatim)
        for chunk in table.chunks(names or table.columns):
            kept = {name: chunk[name].as_given() for name in self._keep}
            as_given = dict(chunk)
            self._find_new_groups(chunk)
            for name in (c.name for c in columns if c.categories and chunk[c.name].missing.any()):
                if words := chunk[name].missing_words():
                    self._words[name] = words
            for column in (column for column in features if column.lost):
                given, chunk[column.name] = (
                    chunk[column.name],
                    chunk[column.name].without(column.lost),
                )
                if (given.missing != chunk[column.name].missing).any():
                    self._lost.add(column.name)
            self._filled += Counter({c.name: int(chunk[c.name].missing.sum()) for c in columns})
            numbers = next(iter(chunk.values())).rows
            size = len(numbers)
            if self._pixels is None:
                x = convert.stored_rows(features, chunk, dtype)
                self._strays.look(x, chunk)
            else:
                x = self._pixels[self.rows : self.rows + size]
            s = convert.stored_rows(self._nuisance, chunk, dtype) if self._nuisance else None
            if not self.rows:
                first_number = numbers[0]
                noise = None if self._seed is None else noises.for_batch(x[0], self._seed)
            if self._by_row and self._seed is not None:
                noise = noises.ForRows(x, s, self._seed)
            self.rows += size
            self._blank_rows = int(numbers[-1] - first_number) + 1 - self.rows
            yield Encoded(self.model.drawn_codes(x, s, noise), x, as_given, kept)

    def _find_new_groups(self, chunk: Mapping[str, Cells]) -> None:
        for name, new in self._new.items():
            column, cells = self._groups[name], chunk[name]
            with contextlib.suppress(AcvaeError):  # conversion says so, if it needs the column
                numbers = cells.category_numbers(column.categories, new=new)
            if self._nuisance and new and next(iter(new)) not in column.lost:
                raise cells.error(
                    (numbers >= len(column.categories)).argmax(),
                    f"which is new: training saw {listed(column.categories)}, and no audit covered "
                    f"it. {self.model.why_encoding_takes_s.capitalize()} serves only those groups: "
                    f"train again with its rows, or with {flag('cond', 'partial')} and no map",
                )

    def _new_groups(self) -> Iterator[str]:
        config = self.model.config
        unless = " unless it was among the held-out rows" * bool(
            config.split_by or config.test_data
        )
        for name, new in self._new.items():
            if new:
                yield warning(
                    f"{quoted(name)} has {counted(len(new), 'new value')}, which training did not "
                    f"see: {listed(list(new))}. No audit covered a new group{unless}, and its "
                    "codes may give it away. Check with: acvae audit RUN --test-data FILE"
                )

    def notes(self) -> list[str]:
        """What the user must be told, once the rows have been read."""
        told = list(self.table.notes)
        if self._blank_rows:
            skipped = counted(self._blank_rows, "blank row")
            told.append(f"Skipped {skipped} between others, so match results by a --keep column.")
        if self._lost:
            cause = "which training saw only in rows that it dropped"
            told.append(f"Took some labels of {listed(sorted(self._lost))}, {cause}, as missing.")
        if self.model.maps_by_group and (self._seed is None or self._by_row):
            told.append(NO_FRESH_NOISE)
        told += [*self._strays.notes(), *self._new_groups()]
        told += [notes.filled(self._filled)] if self._filled else []
        return [*told, *notes.missing_words(self._words)]


def arrays_of(model: Fitted, x: Any, s: Any) -> Arrays:
    """What a caller in Python gave."""
    warn_of_order(x, s if isinstance(s, Mapping) else {"s": s})
    return Arrays.of("x", x, {} if s is None else by_nuisance(model, s, "s"))


def by_nuisance(model: Fitted, values: Any, argument: str) -> dict[str, Any]:
    """One nuisance's values come as they are, and those of several under their names."""
    names = [column.name for column in model.schema.nuisances]
    if not names[1:] and not isinstance(values, Mapping):
        return {names[0]: values}
    if not isinstance(values, Mapping | pd.DataFrame) or not set(values) <= set(names):
        raise AcvaeError(f"{argument} must give values under the nuisances' names: {listed(names)}")
    return {name: values[name] for name in names if name in values}


def all_codes(model: Fitted, source: Arrays, mean: bool, seed: int, noise: str) -> np.ndarray:
    encoding = Encoding(model, source, mean, seed, noise=noise)
    codes = np.concatenate([rows.z for rows in encoding])
    warn_of(map(Notice, encoding.notes()))
    return codes


def checked_codes(model: Fitted, z: Any) -> np.ndarray:
    codes, latent = as_array("z", z), model.config.latent
    if codes.shape[1:] != (latent,) or not len(codes):
        raise AcvaeError(f"z must have the shape (N, {latent}), not {codes.shape}")
    if codes.dtype.kind not in "buif" or not np.isfinite(codes).all():
        raise AcvaeError("z must hold finite numbers")
    return np.ascontiguousarray(codes, model.config.dtype)


def stored_nuisance(model: Fitted, values: Any, rows: int, argument: str) -> np.ndarray:
    """An argument that gives each nuisance a label or number, or one for each row."""
    given, columns = by_nuisance(model, values, argument), model.schema.stored_nuisances
    names = [column.name for column in columns]
    if absent := [name for name in names if name not in given]:
        raise AcvaeError(f"{argument} needs a value of {absent[0]!r} too")
    table = table_of(argument, [(name, as_vector(argument, given[name], rows)) for name in names])
    parts = []
    for chunk in table.read_as(model.config.replace(na_values=())).chunks(names):
        if gaps := [name for name in names if chunk[name].missing.any()]:
            raise AcvaeError(f"{argument} needs a value of {gaps[0]!r}, and one is missing")
        parts.append(convert.stored_rows(columns, chunk, model.config.dtype))
    return np.concatenate(parts)


def decoded(model: Fitted, z: Any, s: Any) -> np.ndarray | pd.DataFrame:
    codes = checked_codes(model, z)
    warn_of_order(z, {"s": s})
    nuisance = None if s is None else stored_nuisance(model, s, len(codes), "s")
    x = model.reconstructions(codes, nuisance)
    if model.schema.image_shape:
        return x
    if shape := model.schema.signal_shape:
        return np.column_stack(list(feature_columns(model, x).values())).reshape(-1, *shape)
    return pd.DataFrame(feature_columns(model, x), z.index if isinstance(z, pd.DataFrame) else None)


def feature_columns(model: Fitted, x: np.ndarray) -> dict[str, np.ndarray]:
    """Stored rows as the user's columns, in the order of the training file."""
    stored = zip(model.schema.stored_features, x.T, strict=True)
    columns = {column.name: convert.restored(column, values) for column, values in stored}
    return {column.name: columns[column.name] for column in model.schema.features}


def predictions(model: Fitted, z: np.ndarray) -> dict[str, np.ndarray]:
    """The target's likeliest value, then the probability of each category."""
    outputs, target = model.predictor_outputs(z), model.schema.target
    assert target, "a supervised method has a target"
    estimate = model.method.layouts.y.point_estimate(outputs)[:, 0]
    columns = {f"predicted_{target.name}": convert.restored(target, estimate)}
    if target.categories:
        shares = scipy.special.softmax(outputs, axis=1)
        for label, share in zip(target.categories, shares.T, strict=True):
            columns[f"p({label})"] = share
    return columns
