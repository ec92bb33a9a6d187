"""A user's rows under another value of the nuisance."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from chainer_acvae.core import AcvaeError, Notice, flag, warn_of
from chainer_acvae.data.prepare import convert
from chainer_acvae.data.readers.arrays import Arrays, as_vector, warn_of_order
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import Table, column_names
from chainer_acvae.inference.fidelity import Fidelity
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.inference.serving import (
    Encoded,
    Encoding,
    by_nuisance,
    feature_columns,
    stored_nuisance,
)
from chainer_acvae.nn import KINDS


class Transfer:
    """Decodes under the nuisance `to`: one value, or one for each of `rows`.

    With `shift`, which is our addition, a row x of the group s becomes
    x + decode(z, to) − decode(z, s).
    """

    def __init__(self, model: Fitted, to: Any, rows: int, shift: bool) -> None:
        model.require("decoder")
        if not model.decoding_takes_s:
            raise AcvaeError(f"this decoder ({flag('cond', 'basic')}) is not given the nuisance")
        argument = flag("to")
        self._model, self._to = model, stored_nuisance(model, to, rows, argument)
        self._shift, self._fidelity = shift, Fidelity(model.schema)
        given = by_nuisance(model, to, argument)
        self._shown = {  # a number as it was given: the stored value is rounded
            column.name: convert.restored(column, values)
            if column.categories
            else as_vector(argument, given[column.name], rows).to_numpy("float64")
            for column, values in zip(model.schema.stored_nuisances, self._to.T, strict=True)
        }

    def parts(self, encoding: Encoding) -> Iterator[tuple[Encoded, dict[str, Any]]]:
        """Each chunk, and its result."""
        if self._shift:
            encoding.require_nuisances(flag("shift", True))
        model, start = self._model, 0
        for rows in encoding:
            numbers = np.arange(start, start := start + len(rows.z))
            places = numbers % len(self._to)
            x = model.reconstructions(rows.z, to := self._to[places])
            if self._shift:
                x, features = self._shifted(rows, x, to)
            else:
                features = {} if model.schema.image_shape else feature_columns(model, x)
            self._fidelity.add(rows.x, x, self._groups(rows.cells, len(x)))
            if self._shift and model.schema.image_shape:
                x = _in_full_precision(x, rows.x, encoding.source, numbers)
            s = {name: values[places] for name, values in self._shown.items()}
            yield rows, self._like(encoding, x, features, s)

    def notes(self) -> list[str]:
        return list(self._fidelity.notes(self._shift))

    def _shifted(
        self, rows: Encoded, decoded: np.ndarray, to: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """As stored, and as the user's columns. Labels and missing values stay as they are."""
        schema = self._model.schema
        own = self._own_nuisance(rows.cells)
        change = decoded - self._model.reconstructions(rows.z, own)
        change[(own == to).all(axis=1)] = 0
        if schema.image_shape:
            return np.clip(rows.x + change, 0, 1), {}
        x, features = rows.x.copy(), {}
        for place, column in enumerate(schema.stored_features):
            cells = rows.cells[column.name]
            if column.categories:
                features[column.name] = cells.as_given()
                continue
            step, bounds = change[:, place] * (not column.constant), KINDS[column.kind].bounds
            x[:, place] = np.clip(x[:, place] + step * ~cells.missing, *bounds)
            # From the cells themselves, since the stored values are rounded.
            moved = cells.finite_numbers() + step.astype(float) * column.scale
            features[column.name] = np.clip(moved, *bounds)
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

    def _like(
        self, encoding: Encoding, x: np.ndarray, features: dict[str, Any], s: dict[str, Any]
    ) -> dict[str, Any]:
        """In the source's form: a table's features and nuisance in its order, or arrays x and s."""
        schema, source = self._model.schema, encoding.source
        if isinstance(source, Table):
            order = encoding.table.columns
        elif isinstance(source.x, pd.DataFrame) and not schema.image_shape:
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


def _in_full_precision(
    shifted: np.ndarray, stored: np.ndarray, source: Any, numbers: np.ndarray
) -> np.ndarray:
    """Storing rounds pixels of float64, and those that did not move must come back as they were."""
    given = np.asarray(source.x)[numbers].reshape(shifted.shape)
    return np.where(shifted == stored, given, shifted) if given.dtype == np.float64 else shifted


def transferred(encoding: Encoding, to: Any, shift: bool) -> np.ndarray | pd.DataFrame:
    """For a caller in Python."""
    source = encoding.source
    assert isinstance(source, Arrays)
    warn_of_order(source.x, {"to": to})
    transfer = Transfer(encoding.model, to, len(source.x), shift)
    parts = [part for _, part in transfer.parts(encoding)]
    warn_of([*map(Notice, encoding.notes()), *transfer.notes()])
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if isinstance(source.x, pd.DataFrame) and not encoding.model.schema.image_shape:
        return pd.DataFrame(columns, source.x.index)
    return columns["x"]
