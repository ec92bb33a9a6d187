"""A user's rows under another value of the nuisance."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from chainer_acvae.core import AcvaeError, Notice, flag, warn_of
from chainer_acvae.data.prepare import convert
from chainer_acvae.data.readers.arrays import Arrays, Given, as_vector, check_order
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Table, column_names
from chainer_acvae.inference.fidelity import Fidelity
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.inference.precision import ENOUGH_VALUES, Precision
from chainer_acvae.inference.serving import (
    Encoded,
    Encoding,
    by_nuisance,
    feature_columns,
    stored_nuisance,
)
from chainer_acvae.nn import KINDS

Columns: TypeAlias = dict[str, np.ndarray | pa.Array]
SAMPLED_VALUES = 200  # of each column, to find its precision


class Transfer:
    """Decodes under the nuisance `to`: one value, or one for each of `rows`.

    With `shift`, which is our addition, a row x of the group s becomes
    x + decode(z, to) − decode(z, s).
    """

    def __init__(self, model: Fitted, to: Given, rows: int, shift: bool) -> None:
        model.require("decoder")
        if not model.decoding_takes_s:
            raise AcvaeError(f"this decoder ({flag('cond', 'basic')}) is not given the nuisance")
        argument = flag("to")
        self._model, self._to = model, stored_nuisance(model, to, rows, argument)
        self._shift, self._fidelity = shift, Fidelity(model.schema)
        self._precisions: dict[str, Precision] = {}
        given = by_nuisance(model, to, argument)
        self._shown = {  # a number as it was given: the stored value is rounded
            column.name: convert.restored(column, values)
            if column.categories
            else as_vector(argument, given[column.name], rows).to_numpy("float64")
            for column, values in zip(model.schema.stored_nuisances, self._to.T, strict=True)
        }

    def parts(self, encoding: Encoding) -> Iterator[tuple[Encoded, Columns]]:
        """Each chunk, and its result."""
        if self._shift:
            encoding.require_nuisances(flag("shift", True))
            self._precisions = self._find_precisions(encoding)
        model, start = self._model, 0
        for rows in encoding:
            numbers = start + np.arange(len(rows.z))
            start += len(rows.z)
            places = numbers % len(self._to)
            x = model.reconstructions(rows.z, to := self._to[places])
            if self._shift:
                x, features = self._shifted(rows, x, to)
            else:
                features = feature_columns(model, x) if model.schema.features else {}
            self._fidelity.add(rows.x, x, self._groups(rows.cells, len(x)))
            if self._shift and not model.schema.features and isinstance(encoding.source, Arrays):
                x = _in_given_precision(x, rows.x, encoding.source, numbers)
            s = {name: values[places] for name, values in self._shown.items()}
            yield rows, self._like(encoding, x, features, s)

    def notes(self) -> list[str]:
        return list(self._fidelity.notes(self._shift))

    def _find_precisions(self, encoding: Encoding) -> dict[str, Precision]:
        """Those of the rows that stay as they are, which the others must look like."""
        columns = [c for c in self._model.schema.features if not c.categories]
        staying, every = ({c.name: np.empty(0) for c in columns} for _ in range(2))
        start = 0
        for chunk in encoding.another_reading() if columns else ():
            places = (start + np.arange(len(chunk.x))) % len(self._to)
            start += len(chunk.x)
            stays = (self._own_nuisance(chunk.cells) == self._to[places]).all(axis=1)
            for name in every:
                values, present = chunk.cells[name].finite_numbers(), ~chunk.cells[name].missing
                present &= values != 0  # which is round at any precision
                staying[name] = np.r_[staying[name], values[present & stays]][:SAMPLED_VALUES]
                every[name] = np.r_[every[name], values[present]][:SAMPLED_VALUES]
        return {
            c.name: Precision.of(
                (staying if len(staying[c.name]) >= ENOUGH_VALUES else every)[c.name], c.scale
            )
            for c in columns
        }

    def _shifted(
        self, rows: Encoded, decoded: np.ndarray, to: np.ndarray
    ) -> tuple[np.ndarray, Columns]:
        """As stored, and as the user's columns. Labels and missing values stay as they are."""
        schema = self._model.schema
        own = self._own_nuisance(rows.cells)
        change = decoded - self._model.reconstructions(rows.z, own)
        change[(own == to).all(axis=1)] = 0
        if not schema.features:
            return np.clip(rows.x + change, 0, 1), {}
        x, features = rows.x.copy(), {}
        chances = (
            rows.noise.uniform(x.shape[1], b"rounding") if rows.noise else np.full_like(x, 0.5)
        )
        for place, column in enumerate(schema.stored_features):
            cells = rows.cells[column.name]
            if column.categories:
                features[column.name] = cells.as_given()
                continue
            step = np.zeros(len(x), x.dtype) if column.constant else change[:, place]
            bounds = KINDS[column.kind].bounds
            x[:, place] = np.clip(x[:, place] + step * ~cells.missing, *bounds)
            # From the cells themselves, since the stored values are rounded.
            given = cells.finite_numbers()
            moved = given + step.astype(float) * column.scale
            moved = self._precisions[column.name].rounded(moved, chances[:, place])
            low, high = (bound * column.scale for bound in bounds)
            features[column.name] = np.where(step == 0, given, np.clip(moved, low, high))
        return x, {column.name: features[column.name] for column in schema.features}

    def _own_nuisance(self, chunk: Mapping[str, Cells]) -> np.ndarray:
        columns, why = self._model.schema.stored_nuisances, flag("shift", True)
        for column in columns:
            if (cells := chunk[column.name]).missing.any():
                raise cells.error(cells.missing.argmax(), f"but {why} needs every row's own value")
            if known := column.categories:
                is_new = cells.category_numbers(known, new={}) >= len(known)
                if is_new.any():
                    problem = f"which is new, so {why} has no decoded value to shift from"
                    raise cells.error(is_new.argmax(), problem)
        return convert.stored_rows(columns, chunk, self._model.config.dtype)

    def _groups(self, chunk: Mapping[str, Cells], size: int) -> np.ndarray:
        """Each row's own label of the first nuisance, as far as it is known."""
        column = self._model.schema.nuisance
        if not column.categories or column.name not in chunk:
            return np.full(size, "")
        codes, labels = chunk[column.name].labels()
        return np.array([*labels, ""])[codes]

    def _like(self, encoding: Encoding, x: np.ndarray, features: Columns, s: Columns) -> Columns:
        """In the source's form: a table's features and nuisance in its order, or arrays x and s."""
        schema, source = self._model.schema, encoding.source
        if isinstance(source, Table):
            order = encoding.table.columns
        elif isinstance(source.x, pd.DataFrame) and schema.features:
            order = column_names(source.x.columns)
        else:
            if not schema.image_shape:
                x = np.column_stack(list(map(np.asarray, features.values())))
            elif source.white == 255:
                x = np.rint(255 * x).astype(np.uint8)
            vectors = s if schema.other_nuisances else {"s": s[schema.nuisance.name]}
            return {"x": x.reshape(len(x), *source.x.shape[1:]), **vectors}
        columns = features | s
        return {name: columns[name] for name in order if name in columns}


def _in_given_precision(
    shifted: np.ndarray, stored: np.ndarray, source: Arrays, numbers: np.ndarray
) -> np.ndarray:
    """Pixels that did not move come back as they were, and the others look like them."""
    given = np.asarray(source.x)[numbers].reshape(shifted.shape)
    if given.dtype.kind != "f" or source.white == 255:
        return shifted
    if np.allclose(255 * given, np.rint(255 * given), rtol=0, atol=1e-4):  # they were bytes
        return np.where(shifted == stored, given, np.rint(255 * shifted).astype(given.dtype) / 255)
    return np.where(shifted == stored, given, shifted) if given.dtype == np.float64 else shifted


def transferred(encoding: Encoding, to: Given, shift: bool) -> np.ndarray | pd.DataFrame:
    """For a caller in Python."""
    source = encoding.source
    assert isinstance(source, Arrays)
    check_order(source.x, {"to": to})
    transfer = Transfer(encoding.model, to, len(source.x), shift)
    parts = [part for _, part in transfer.parts(encoding)]
    warn_of([*map(Notice, encoding.notes()), *transfer.notes()])
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if isinstance(source.x, pd.DataFrame) and encoding.model.schema.features:
        return pd.DataFrame(columns, source.x.index)
    return columns["x"]
