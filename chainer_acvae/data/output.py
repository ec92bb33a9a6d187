"""Writes results a part at a time. The file is whole or absent, and its text stays text."""

import itertools
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from chainer_acvae.core import AcvaeError, quoted, refusing
from chainer_acvae.core.storage import replacing

# Columns by name. In a table, a matrix z becomes the columns z0, z1, ...
Part: TypeAlias = Mapping[str, np.ndarray | pa.Array]

FORMATS = (".csv", ".tsv", ".parquet", ".npz")
FORMULA = r"^\s*[=+\-@]"
SIGNED_NUMBER = r"^[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"


def check_destination(path: Path, inputs: Iterable[str | Path | None]) -> None:
    if path.suffix.lower() not in FORMATS:
        raise AcvaeError(f"the output's name must end in {', '.join(FORMATS)}, unlike {path}")
    for source in filter(None, inputs):
        if path.exists() and Path(source).exists() and path.samefile(source):
            raise AcvaeError(f"{path} is an input, and would be lost: choose another output")


def write(path: Path, parts: Iterable[Part]) -> None:
    with refusing(f"cannot write {path}", pa.ArrowException), replacing(path) as file:
        _write_to(file, path.suffix.lower(), parts)


def _write_to(file: IO[bytes], suffix: str, parts: Iterable[Part]) -> None:
    if suffix == ".npz":
        return _write_arrays(file, list(parts))
    tables: Iterator[pa.Table] = map(_as_table, parts)
    if suffix != ".parquet":
        tables = map(_without_formulas, tables)
    first = next(tables)
    if suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=False)
    else:
        options = pyarrow.csv.WriteOptions(delimiter="," if suffix == ".csv" else "\t")
        writer = pyarrow.csv.CSVWriter(file, first.schema, write_options=options)
    with writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_arrays(file: IO[bytes], parts: list[Part]) -> None:
    """As np.savez does, which cannot name an array `file` and would pickle text."""
    with zipfile.ZipFile(file, "w") as archive:
        for name in parts[0]:
            array = _as_array(name, [part[name] for part in parts])
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)


def _as_array(name: str, pieces: list[np.ndarray | pa.Array]) -> np.ndarray:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    column = pa.chunked_array(pieces)
    if pa.types.is_nested(column.type):
        raise AcvaeError(f"an .npz file cannot keep {quoted(name)}, which holds {column.type}")
    if column.null_count and not pa.types.is_floating(column.type):
        column = column.cast(pa.string()).fill_null("")  # floats would round long identifiers
    return np.asarray(column)


def _as_table(part: Part) -> pa.Table:
    columns: dict[str, np.ndarray | pa.Array] = {}
    for name, values in part.items():
        named = {name: values}
        if isinstance(values, np.ndarray) and values.ndim > 1:
            named = {f"{name}{n}": v for n, v in enumerate(values.reshape(len(values), -1).T)}
        columns |= joined({key: columns[key] for key in named if key in columns}, named)
    return pa.table(columns)


def joined(first: Part, second: Part) -> dict[str, np.ndarray | pa.Array]:
    if both := sorted(first.keys() & second.keys()):
        raise AcvaeError(f"cannot keep {quoted(both[0])}: the output has a column of that name")
    return {**first, **second}


def _without_formulas(table: pa.Table) -> pa.Table:
    columns = [_inert(c) if pa.types.is_string(c.type) else c for c in table.columns]
    return pa.table(columns, _inert(pa.array(table.column_names)).to_pylist())


def _inert(texts: pa.Array) -> pa.Array:
    """With an apostrophe before whatever a spreadsheet would run."""
    is_number = pc.match_substring_regex(texts, SIGNED_NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(texts, FORMULA), is_number)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
