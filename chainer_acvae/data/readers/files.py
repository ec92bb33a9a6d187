"""Opens a user's file by the ending of its name. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, listed, refusing
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers import idx
from chainer_acvae.data.readers.arrays import Arrays
from chainer_acvae.data.readers.delimited import open_delimited
from chainer_acvae.data.readers.table import Table, column_names, numbered, rows_at_once

TEXT = (".csv", ".tsv", ".tab", ".txt", ".data")


def open_file(path: Path) -> Table | Arrays:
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
    if name.removesuffix(".gz").endswith(TEXT):
        return open_delimited(path)
    if name.endswith((".parquet", ".pq")):
        return _open_parquet(path)
    if name.endswith(".npz"):
        return _open_npz(path)
    if name.endswith((".h5", ".hdf5")):
        return _open_hdf5(path)
    if name.removesuffix(".gz").endswith("idx3-ubyte"):
        labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
        vectors = {"label": idx.read(labels, 1)} if labels.is_file() else {}
        return Arrays.of(str(path), idx.read(path, 3), vectors)
    raise AcvaeError(
        f"cannot tell the format of {path}: save it as .csv, .tsv, .parquet, .npz or .h5"
    )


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
        buffers = {"buffer_size": 2**16, "pre_buffer": False}  # or a whole row group is held
        with refusing(*damaged), pyarrow.parquet.ParquetFile(path, **buffers) as file:
            for batch in file.iter_batches(rows_at_once(len(names)), None, wanted, False):
                yield numbered(pa.table(batch).select(wanted).rename_columns(names), row)
                row += len(batch)

    return Table(str(path), column_names(fields), read)


def _open_npz(path: Path) -> Arrays:
    causes = zipfile.BadZipFile, zlib.error, EOFError, ValueError
    with refusing(f"{path} is damaged, or is not an .npz file", *causes):
        with zipfile.ZipFile(path) as archive:
            shapes = {}
            for member in archive.namelist():
                with archive.open(member) as file:
                    old = np.lib.format.read_magic(file) == (1, 0)
                    formats = np.lib.format
                    header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
                    shape, _, dtype = header(file)
                name = member.removesuffix(".npy")
                if not dtype.hasobject:
                    shapes[name] = shape
                elif name in ("x", "X", "s", "y"):
                    raise AcvaeError(
                        f"{path}: {name} holds pickled objects, which are never loaded: "
                        "save it with .astype(float) or .astype(str)"
                    )
        with np.load(path, allow_pickle=False) as content:
            return _chosen_arrays(path, shapes, content)


def _open_hdf5(path: Path) -> Arrays:
    causes = OSError, KeyError, RuntimeError, UnicodeError
    with refusing(f"{path} is damaged, or is not an HDF5 file", *causes):
        with h5py.File(path, "r") as file:
            found = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
            content = {
                name: item.asstr("utf-8") if h5py.check_string_dtype(item.dtype) else item
                for name, item in found.items()
            }
            shapes = {name: item.shape or () for name, item in found.items()}
            return _chosen_arrays(path, shapes, content)


def _chosen_arrays(path: Path, shapes: Mapping[str, tuple[int, ...]], content: Any) -> Arrays:
    """x, s, y, and whatever else has a value per row."""
    x = "X" if "X" in shapes and "x" not in shapes else "x"
    if len(shapes.get(x, ())) < 2:
        found = listed([f"{name} {shape}" for name, shape in shapes.items()]) or "no arrays"
        raise AcvaeError(f"{path} needs an array x with a row for each sample; it has {found}")
    rows = shapes[x][0]
    check_size(path, rows, math.prod(shapes[x][1:]))
    vectors = {}
    for name, shape in shapes.items():
        if name != x and shape in ((rows,), (rows, 1)):
            vectors[name] = content[name][:]
        elif name in ("s", "y"):
            raise AcvaeError(
                f"{path}: {name} must hold one label or number for each of the {rows:,} rows "
                f"of x, but its shape is {shape}"
            )
    return Arrays.of(str(path), content[x][:], vectors)
