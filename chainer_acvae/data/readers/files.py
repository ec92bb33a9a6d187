"""Opens a user's file by the ending of its name. An unknown ending is taken for text."""

import dataclasses
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Config, items, quoted, refusing
from chainer_acvae.data.limits import MAX_WORKBOOK_BYTES, check_size
from chainer_acvae.data.readers import array_files, idx
from chainer_acvae.data.readers.arrays import Arrays
from chainer_acvae.data.readers.delimited import open_delimited
from chainer_acvae.data.readers.table import Table, column_names, numbered, rows_at_once
from chainer_acvae.data.readers.text import NotText, Text

TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".train", ".test")
NOT_TABLES = (
    ".json",
    ".jsonl",
    ".xml",
    ".html",
    ".arff",
    ".pkl",
    ".pickle",
)  # though they may be text
ARRAYS = {
    ".npz": array_files.open_npz,
    ".h5": array_files.open_hdf5,
    ".hdf5": array_files.open_hdf5,
    ".mat": array_files.open_mat,
}


def open_file(path: Path, reading: Config) -> Table | Arrays:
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
        return _open_excel(path, items(reading.columns))
    if name.endswith((".parquet", ".pq")):
        return _open_parquet(path)
    if open_arrays := ARRAYS.get(path.suffix.lower()):
        return open_arrays(path)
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
        return open_delimited(Text(path, reading.encoding), items(reading.columns))
    except NotText as error:
        raise error if name.removesuffix(".gz").endswith(TEXT) else unknown from None


def _open_excel(path: Path, given_names: list[str]) -> Table:
    """The first sheet, under the rules of its CSV."""
    causes = zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError, OSError
    with refusing(f"{path} is damaged, or is not an Excel workbook", *causes):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES // 2**20} MiB"
                raise AcvaeError(f"{path} unpacks to more than {limit}: save the sheet as CSV")
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheet = pd.read_excel(book, header=None, dtype=object, na_filter=False)
            first, *others = book.sheet_names
    table = open_delimited(
        Text(path, content=sheet.to_csv(header=False, index=False).encode()), given_names
    )
    if not others:
        return table
    notes = f"Read the first sheet of {path}, {quoted(first)}.", *table.notes
    return dataclasses.replace(table, name=f"{path}'s first sheet", notes=notes)


def _open_parquet(path: Path) -> Table:
    damaged = f"{path} is damaged, or is not a Parquet file", pa.ArrowException, OSError
    with refusing(*damaged):
        metadata = pyarrow.parquet.read_metadata(path)
        fields = metadata.schema.to_arrow_schema().names
    check_size(path, metadata.num_rows, len(fields))
    fields = [field for field in fields if not field.startswith("__index_level_")]  # from pandas
    by_name = dict(zip(column_names(fields), fields, strict=True))

    def read(names: Sequence[str]) -> Iterator[pa.Table]:
        wanted, row = [by_name[name] for name in names], 1
        # A buffer for each column, or a whole row group is held.
        buffers = {"buffer_size": min(2**16, 2**24 // len(names)), "pre_buffer": False}
        with refusing(*damaged), pyarrow.parquet.ParquetFile(path, **buffers) as file:
            for batch in file.iter_batches(rows_at_once(len(names)), None, wanted, False):
                yield numbered(pa.table(batch).select(wanted).rename_columns(names), row)
                row += len(batch)

    return Table(str(path), column_names(fields), read)
