"""Read what a port hands back."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from parity.cases import safetensors_file
from parity.cases.files import datasets
from parity.errors import ParityError
from parity.reference.operations import Tensors

SUFFIXES = (".npz", ".h5", ".hdf5", ".safetensors")
Answer = Mapping[str, Any] | str | Path


def read_file(path: Path) -> Tensors:
    if path.suffix == ".safetensors":
        tensors, metadata = safetensors_file.read(path)
        if "case" in metadata and any(name.startswith("expected/") for name in tensors):
            raise ValueError("it is a case, not a port's answer to one")
        return tensors
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if "expected" in file and "inputs" in file:
                raise ValueError("it is a case, not a port's answer to one")
            return datasets(file)
    if not zipfile.is_zipfile(path):
        raise ValueError("it is neither HDF5 nor a complete .npz")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def as_tensors(given: Mapping[Any, Any]) -> Tensors:
    tensors = {}
    for name, value in given.items():
        if not isinstance(name, str):
            raise ParityError(f"an array's name must be UTF-8 text, not {name!r}")
        try:
            tensor = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ParityError(f"{name} cannot be read as an array: {error}") from error
        if tensor.dtype.kind not in "fiu":
            raise ParityError(f"{name} holds {tensor.dtype}, not real numbers")
        tensors[name.removeprefix("/")] = tensor
    return tensors


def read_answer(answer: Answer) -> Tensors:
    if isinstance(answer, Mapping):
        return as_tensors(answer)
    path = Path(answer)
    if not path.is_file():
        raise ParityError(f"there is no answer file {path}")
    try:
        return as_tensors(read_file(path))
    except Exception as error:  # a damaged file can make its parser raise anything
        raise ParityError(f"cannot read the answer {path}: {error}") from error


def answer_files(folder: Path) -> dict[str, Path]:
    """The answers in a folder, by the names of their cases."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix in SUFFIXES and files.setdefault(path.stem, path) != path:
            raise ParityError(f"both {files[path.stem]} and {path} answer {path.stem}; keep one")
    if not files:
        raise ParityError(f"there are no answers ({', '.join(SUFFIXES)}) in {folder}")
    return files
