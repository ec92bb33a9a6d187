"""Opens a user's file by the ending of its name. An unknown ending is taken for text."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from chainer_acvae.core import FOR_TABLE_FILES, SHIPPED_DATA, AcvaeError, Config, flag, refusing
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers import array_files, idx, out_of_scope
from chainer_acvae.data.readers.arrays import Arrays
from chainer_acvae.data.readers.delimited import open_delimited
from chainer_acvae.data.readers.sample_sheet import joined
from chainer_acvae.data.readers.table import Table, column_names, numbered, rows_at_once
from chainer_acvae.data.readers.text import NotText, Text
from chainer_acvae.data.readers.transposed import transposed, where_else
from chainer_acvae.data.readers.workbook import open_workbook

TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".train", ".test")
NOT_TABLES = (".json", ".jsonl", ".xml", ".html", ".arff", ".pkl", ".pickle")  # even if text
ARRAYS = {
    ".npz": array_files.open_npz,
    ".h5": array_files.open_hdf5,
    ".hdf5": array_files.open_hdf5,
    ".mat": array_files.open_mat,
}


def open_file(
    path: Path, reading: Config, wanted: Sequence[str] | None = None, features: Sequence[str] = ()
) -> Table | Arrays:
    """With a row for each sample, and joined to the sample sheet.

    A later file may be laid out otherwise than the training file. It is not transposed if it has
    the model's `features` as columns, nor joined if it has all the `wanted` ones.
    """
    source = _as_saved(path, reading)
    if isinstance(source, Arrays):
        for name in FOR_TABLE_FILES:
            if wanted is None and getattr(reading, name):
                raise AcvaeError(f"{flag(name)} is for tables, and {path} holds arrays")
        return source
    if reading.samples_in_columns and 2 * len({*features} & {*source.columns}) <= len(features):
        source = transposed(source)
    else:
        source = dataclasses.replace(source, advice=functools.partial(where_else, source))
    if reading.samples and (wanted is None or not {*wanted} <= {*source.columns}):
        sheet = _sample_sheet(Path(reading.samples), reading.encoding)
        return joined(source, sheet, reading.partial_sheet)
    return source


def open_for_testing(
    path: Path, reading: Config, wanted: Sequence[str] | None, features: Sequence[str] = ()
) -> Table | Arrays:
    source = open_file(path, reading, wanted, features)
    return source.test if isinstance(source, Arrays) and source.test else source


def _sample_sheet(path: Path, encoding: str | None) -> Table:
    if not path.is_file():
        raise AcvaeError(f"there is no sample sheet {path}: name it with {flag('samples')}")
    if isinstance(sheet := _as_saved(path, Config(encoding=encoding)), Arrays):
        raise AcvaeError(f"the sample sheet {path} must be a table, not arrays")
    return sheet


def _as_saved(path: Path, reading: Config) -> Table | Arrays:
    if path.exists():
        out_of_scope.refuse(path)
    if path.is_dir():
        raise AcvaeError(f"{path} is a folder: name a file, such as one of IDX images")
    if not path.is_file():
        raise AcvaeError(
            f"there is no file {path}; the data that need none are {', '.join(SHIPPED_DATA)}. "
            "If a run's data have moved: acvae train --out RUN --resume --data FILE"
        )
    if not path.stat().st_size:
        raise AcvaeError(f"{path} is empty")
    name = path.name.lower()
    if name.endswith((".xlsx", ".xlsm")):
        return open_workbook(path, reading)
    if name.endswith((".parquet", ".pq")):
        return _open_parquet(path)
    if open_arrays := ARRAYS.get(path.suffix.lower()):
        return open_arrays(path, reading.array)
    if name.removesuffix(".gz").endswith("idx3-ubyte"):
        labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
        vectors = {"label": idx.read(labels, 1)} if labels.is_file() else {}
        return Arrays.of(str(path), idx.read(path, 3), vectors)
    unknown = AcvaeError(
        f"cannot tell the format of {path}: save it as .csv, .xlsx, .parquet, .npz, .mat or .h5"
    )
    if name.removesuffix(".gz").endswith(NOT_TABLES):
        raise unknown
    try:
        return open_delimited(Text(path, reading.encoding), reading)
    except NotText as error:
        raise error if name.removesuffix(".gz").endswith(TEXT) else unknown from None


def _open_parquet(path: Path) -> Table:
    damaged = f"{path} is damaged, or is not a Parquet file", pa.ArrowException, OSError
    with refusing(*damaged):
        metadata = pyarrow.parquet.read_metadata(path)
        schema = metadata.schema.to_arrow_schema()
    check_size(path, metadata.num_rows, len(schema))
    # pandas' index is no feature, but its text may name the samples.
    index = {field.name for field in schema if field.name.startswith("__index_level_")}
    fields = [f.name for f in schema if f.name not in index or "string" in str(f.type)]
    by_name = dict(zip(column_names(fields), fields, strict=True))

    def read(names: Sequence[str]) -> Iterator[pa.Table]:
        wanted, row = [by_name[name] for name in names], 1
        # A buffer for each column, or a whole row group is held.
        buffers = {"buffer_size": min(2**16, 2**24 // len(names)), "pre_buffer": False}
        with refusing(*damaged), pyarrow.parquet.ParquetFile(path, **buffers) as file:
            for batch in file.iter_batches(rows_at_once(len(names)), None, wanted, False):
                yield numbered(pa.table(batch).select(wanted).rename_columns(names), row)
                row += len(batch)

    return Table(str(path), column_names(fields), read, annotations=frozenset(index))
