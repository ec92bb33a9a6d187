"""Runs a trained model over a user's rows, a chunk at a time, in the user's own units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.special

from chainer_acvae.core import AcvaeError, Config, Notice, items, listed, warn_of, warning
from chainer_acvae.data.prepare import convert, new_rows
from chainer_acvae.data.readers.arrays import (
    Arrays,
    Given,
    as_array,
    as_vector,
    check_order,
    table_of,
)
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Table
from chainer_acvae.inference import noise as noises
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.inference.noise import Noise, Sampling
from chainer_acvae.inference.reading import Reading
from chainer_acvae.nn import weights_sha256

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
    noise: Noise | None


class Encoding:
    """The codes of a source's rows, in order. The chunks do not change the noise."""

    def __init__(
        self,
        model: Fitted,
        source: Table | Arrays,
        sampling: Sampling,
        keep: Sequence[str] = (),
        reading: Config | None = None,
    ) -> None:
        self.model, self.source, self._sampling = model, source, sampling.checked()
        self._pixels, table = new_rows.opened(model.schema, source, model.config.dtype)
        table, reading = new_rows.unescaped(table, items(keep)), reading or model.config
        has_new_codes = reading.na_values != model.config.na_values
        self.table = table.read_as(reading, has_new_codes or model.schema.codes_by_column)
        if has_new_codes:
            table.require_assigned(reading, "na_values")
        self.table.require(column.name for column in model.schema.features)
        if model.encoding_takes_s:
            self.require_nuisances(model.why_encoding_takes_s)
        self._keep = [name for given in keep for name in self.table.matching(given, "--keep")]
        self.reading = self.another_reading()

    def another_reading(self) -> Reading:
        return Reading(self.model, self.table, self._pixels, self._keep)

    def require_nuisances(self, why: str) -> None:
        needs, source = f"{why} also needs the nuisance", self.source
        names = (column.name for column in self.model.schema.nuisances)
        for name in (name for name in names if name not in self.table.columns):
            if isinstance(source, Arrays) and (flaw := source.flaws.get(name)):
                raise AcvaeError(f"{needs}: {flaw}")
            if isinstance(source, Arrays) and not isinstance(source.x, pd.DataFrame):
                raise AcvaeError(f"{needs}, as s")
            self.table.require([name], preface=f"{needs}: ")

    def __iter__(self) -> Iterator[Encoded]:
        model, key, first = self.model, self._key(), 0
        for chunk in self.reading:
            noise = None
            if key and self._sampling.kind == "row":
                noise = noises.by_content(key, chunk.inputs)
            elif key:
                noise = noises.by_number(key, first, len(chunk.x))
            first += len(chunk.x)
            normal = noise.normal(model.config.latent) if noise else None
            z = model.released_codes(chunk.x, chunk.s, normal)
            yield Encoded(z, chunk.x, chunk.cells, chunk.kept, noise)

    def _key(self) -> bytes | None:
        mean, seed, kind = self._sampling
        if mean or not self.model.has_noise:
            return None
        if seed is None:
            return noises.fresh_key()
        chunks = () if kind == "row" else self.another_reading()
        weights = weights_sha256(self.model.weights())
        return noises.seeded_key(seed, weights, (chunk.inputs for chunk in chunks))

    def notes(self) -> list[str]:
        """What the user must be told, once the rows have been read."""
        told = self.reading.notes()
        if self.model.maps_by_group and (self._sampling.mean or self._sampling.kind == "row"):
            told.append(NO_FRESH_NOISE)
        return told


def arrays_of(model: Fitted, x: Given, s: Given) -> Arrays:
    """What a caller in Python gave."""
    check_order(x, s if isinstance(s, Mapping) else {"s": s})
    return Arrays.of("x", x, {} if s is None else by_nuisance(model, s, "s"))


def by_nuisance(model: Fitted, values: Given, argument: str) -> dict[str, Given]:
    """One nuisance's values come as they are, and those of several under their names."""
    names = [column.name for column in model.schema.nuisances]
    if not names[1:] and not isinstance(values, Mapping):
        return {names[0]: values}
    if not isinstance(values, Mapping | pd.DataFrame) or not set(values) <= set(names):
        raise AcvaeError(f"{argument} must give values under the nuisances' names: {listed(names)}")
    return {name: values[name] for name in names if name in values}


def all_codes(model: Fitted, source: Arrays, sampling: Sampling) -> np.ndarray:
    encoding = Encoding(model, source, sampling)
    codes = np.concatenate([rows.z for rows in encoding])
    warn_of(map(Notice, encoding.notes()))
    return codes


def checked_codes(model: Fitted, z: Given) -> np.ndarray:
    codes, latent = as_array("z", z), model.config.latent
    if codes.shape[1:] != (latent,) or not len(codes):
        raise AcvaeError(f"z must have the shape (N, {latent}), not {codes.shape}")
    if codes.dtype.kind not in "buif" or not np.isfinite(codes).all():
        raise AcvaeError("z must hold finite numbers")
    return np.ascontiguousarray(codes, model.config.dtype)


def stored_nuisance(model: Fitted, values: Given, rows: int, argument: str) -> np.ndarray:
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


def decoded(model: Fitted, z: Given, s: Given) -> np.ndarray | pd.DataFrame:
    codes = checked_codes(model, z)
    check_order(z, {"s": s})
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
