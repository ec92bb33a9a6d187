"""Named arrays as safetensors. The library is imported late, as nothing else here needs it."""

import importlib
from pathlib import Path
from types import ModuleType

import numpy as np

from parity.errors import ParityError
from parity.reference.operations import Tensors


def library() -> ModuleType:
    try:
        importlib.import_module("safetensors.numpy")
    except ImportError as error:
        raise ParityError("this format needs a package: pip install safetensors") from error
    return importlib.import_module("safetensors")


def write(path: Path, tensors: Tensors, metadata: dict[str, str]) -> None:
    rows_first = {name: np.asarray(value, order="C") for name, value in tensors.items()}
    path.write_bytes(library().numpy.save(rows_first, metadata))


def read(path: Path) -> tuple[Tensors, dict[str, str]]:
    safetensors = library()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # such as bfloat16
        raise OSError(error) from error
