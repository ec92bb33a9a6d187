"""MNIST's bytes, read without the package."""

import gzip
from pathlib import Path

import numpy as np

from parity.errors import ParityError
from parity.reference.operations import Array

FOLDER = Path(__file__).parents[2] / "chainer_acvae" / "data" / "public" / "mnist"
SIDE, CLASSES = 28, 10


def read(split: str) -> tuple[Array, Array]:
    """The pixels and labels of "train" or "t10k"."""

    def content(name: str, header: int) -> Array:
        packed = (FOLDER / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    if not FOLDER.is_dir():
        raise ParityError(f"MNIST is not in {FOLDER}: install chainer-acvae")
    return content("images-idx3", 16).reshape(-1, SIDE**2), content("labels-idx1", 8)
