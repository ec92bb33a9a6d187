"""Files of named arrays: .npz, HDF5 and MATLAB's. Nothing is ever unpickled."""

import dataclasses
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from chainer_acvae.core import AcvaeError, flag, listed, refusing
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.arrays import Arrays, as_vector

PART = re.compile(r"(?i)train(ing)?|test(ing)?|val(id(ation)?)?")  # as in x_train and testImages
Shapes = Mapping[str, tuple[int, ...]]


def open_npz(path: Path, x: str | None) -> Arrays:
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
            return _chosen(path, shapes, read, x)


def open_hdf5(path: Path, x: str | None) -> Arrays:
    def read(name: str) -> np.ndarray:
        item = found[name]
        with refusing(f"{path}: {name} is not UTF-8 text", UnicodeError):
            return (item.asstr("utf-8") if h5py.check_string_dtype(item.dtype) else item)[:]

    with refusing(f"{path} is damaged, or is not an HDF5 file", OSError, KeyError, RuntimeError):
        with h5py.File(path, "r") as file:
            found = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
            shapes = {name: item.shape or () for name, item in found.items()}
            return _chosen(path, shapes, read, x)


def open_mat(path: Path, x: str | None) -> Arrays:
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
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(str(path))}
        return _chosen(path, shapes, read, x)


def _chosen(
    path: Path, shapes: Shapes, read: Callable[[str], np.ndarray], given: str | None
) -> Arrays:
    """With the test set, if the file has one such as x_test beside x_train."""
    x = _features(path, shapes, given)
    arrays = _with_vectors(path, shapes, read, x)
    if _part(x) == "tr" and (test := _twin(x, "te", shapes)) != x:
        held_out = _with_vectors(path, shapes, read, test)
        if held_out.vectors:
            arrays = dataclasses.replace(arrays, test=held_out)
    return arrays


def _features(path: Path, shapes: Shapes, given: str | None) -> str:
    """The array that is named so, or else the only one that can be."""
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    candidates = [name for name in matrices if _twin(name, "tr", shapes) == name]
    candidates = [name for name in candidates if stem(name) == "x"] or candidates
    if len(candidates) > 1 or given:
        candidates = []
    # A later file may have x, as the output of transfer does, whatever training's was called.
    x = next((name for name in (given or "x", "x", "X", *candidates) if name in shapes), "")
    if shapes.get(x) == ():
        raise AcvaeError(f"{path}: {x} is no array. If it is a sparse matrix, save {x}.toarray()")
    if len(shapes.get(x, ())) < 2:
        found = listed([f"{name} {shape}" for name, shape in shapes.items()]) or "no arrays"
        problem = f"{path} needs an array {given or 'x'} with a row for each sample; it has {found}"
        if matrices:
            problem += f". Name another, as with {flag('array', matrices[0])}"
        raise AcvaeError(problem)
    return x


def _with_vectors(path: Path, shapes: Shapes, read: Callable[[str], np.ndarray], x: str) -> Arrays:
    """x, and whatever else has a value per row. A flaw in those matters only if they are used."""
    rows, part = shapes[x][0], _part(x)
    check_size(path, rows, math.prod(shapes[x][1:]))
    vectors, flaws = {}, {}
    for name in shapes:
        if name == x or (part and _twin(name, part, shapes) != name):
            continue
        key = _twin(name, "tr", shapes) if part else name  # a model knows y_test as y_train
        try:
            if shapes[name] not in ((rows,), (rows, 1), (1, rows)):
                raise AcvaeError(
                    f"{path}: {name} must hold one label or number for each of the {rows:,} rows "
                    f"of {x}, but its shape is {shapes[name]}"
                )
            vectors[key] = as_vector(name, read(name).reshape(rows), rows)
        except AcvaeError as flaw:
            flaws[key] = str(flaw)
    return dataclasses.replace(Arrays.of(str(path), read(x), vectors), flaws=flaws, x_name=x)


def _part(name: str) -> str:
    """tr, te or va, for the training, test or validation set; or nothing."""
    return found[0][:2].lower() if (found := PART.search(name)) else ""


def _twin(name: str, part: str, shapes: Shapes) -> str:
    """The like of an array in another part, or else itself."""
    alike = (other for other in shapes if _part(other) == part and stem(other) == stem(name))
    return next(alike, name) if _part(name) else name


def stem(name: str) -> str:
    return PART.sub("", name, count=1).strip("_-. ").lower()
