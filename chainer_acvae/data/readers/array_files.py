"""Files of named arrays: .npz, HDF5 and MATLAB's. Nothing is ever unpickled."""

import dataclasses
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from chainer_acvae.core import AcvaeError, listed, refusing
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.arrays import Arrays, as_vector


def open_npz(path: Path) -> Arrays:
    causes = zipfile.BadZipFile, zlib.error, EOFError, ValueError
    with refusing(f"{path} is damaged, or is not an .npz file", *causes):
        shapes, pickled = {}, set()
        with zipfile.ZipFile(path) as archive:
            for member in (name for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(member) as file:
                    old = np.lib.format.read_magic(file) == (1, 0)
                    formats = np.lib.format
                    header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
                    shapes[name := member.removesuffix(".npy")], _, dtype = header(file)
                if dtype.hasobject:
                    pickled.add(name)

        def read(name: str) -> np.ndarray:
            if name in pickled:
                raise AcvaeError(
                    f"{path}: {name} holds pickled objects, which are never loaded: "
                    "save it with .astype(float) or .astype(str)"
                )
            return content[name]

        with np.load(path, allow_pickle=False) as content:
            return _chosen(path, shapes, read)


def open_hdf5(path: Path) -> Arrays:
    def read(name: str) -> np.ndarray:
        item = found[name]
        with refusing(f"{path}: {name} is not UTF-8 text", UnicodeError):
            return (item.asstr("utf-8") if h5py.check_string_dtype(item.dtype) else item)[:]

    with refusing(f"{path} is damaged, or is not an HDF5 file", OSError, KeyError, RuntimeError):
        with h5py.File(path, "r") as file:
            found = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
            return _chosen(path, {name: item.shape or () for name, item in found.items()}, read)


def open_mat(path: Path) -> Arrays:
    def read(name: str) -> np.ndarray:
        # MATLAB packs whole doubles as bytes, which would pass for pixels.
        array = scipy.io.loadmat(str(path), variable_names=[name], mat_dtype=True)[name]
        if hasattr(array, "toarray"):
            raise AcvaeError(f"{path}: {name} is a sparse matrix: save full({name}) instead")
        if array.dtype == object:  # a cell array
            if any(np.size(cell) > 1 for cell in array.flat):
                raise AcvaeError(f"{path}: each cell of {name} must hold one label or number")
            cells = [cell.item() if cell.size else None for cell in array.flat]
            return np.array(cells, object).reshape(array.shape)
        return array

    if h5py.is_hdf5(path):
        raise AcvaeError(f"{path} is in MATLAB's format 7.3: save it again with save(..., '-v7')")
    causes = scipy.io.matlab.MatReadError, zlib.error, ValueError, TypeError, OSError, IndexError
    with refusing(f"{path} is damaged, or is not a .mat file of plain arrays", *causes):
        return _chosen(path, {name: shape for name, shape, _ in scipy.io.whosmat(str(path))}, read)


def _chosen(
    path: Path, shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], Any]
) -> Arrays:
    """x, and whatever else has a value per row. A flaw in those matters only if they are used."""
    x = "X" if "X" in shapes and "x" not in shapes else "x"
    if shapes.get(x) == ():
        raise AcvaeError(f"{path}: {x} is no array. If it is a sparse matrix, save {x}.toarray()")
    if len(shapes.get(x, ())) < 2:
        found = listed([f"{name} {shape}" for name, shape in shapes.items()]) or "no arrays"
        raise AcvaeError(f"{path} needs an array x with a row for each sample; it has {found}")
    rows = shapes[x][0]
    check_size(path, rows, math.prod(shapes[x][1:]))
    vectors, flaws = {}, {}
    for name in (name for name in shapes if name != x):
        try:
            if shapes[name] not in ((rows,), (rows, 1), (1, rows)):
                raise AcvaeError(
                    f"{path}: {name} must hold one label or number for each of the {rows:,} rows "
                    f"of x, but its shape is {shapes[name]}"
                )
            vectors[name] = as_vector(name, read(name).reshape(rows), rows)
        except AcvaeError as flaw:
            flaws[name] = str(flaw)
    return dataclasses.replace(Arrays.of(str(path), read(x), vectors), flaws=flaws)
