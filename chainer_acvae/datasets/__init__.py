"""Shipped data and users' files, as arrays."""

import gzip
from pathlib import Path

import numpy as np

from chainer_acvae.config import Config
from chainer_acvae.datasets.dataset import Dataset, Split
from chainer_acvae.datasets.schema import Column, Schema

__all__ = ["Column", "Dataset", "Schema", "Split", "load"]

SHIPPED = Path(__file__).with_name("data")


def load(config: Config) -> Dataset:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((SHIPPED / "mnist" / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    def split(prefix: str) -> Split:
        x = np.divide(read(f"{prefix}-images-idx3", 16).reshape(-1, 784), 255, dtype=config.dtype)
        return Split(x, read(f"{prefix}-labels-idx1", 8).astype(config.dtype)[:, None])

    digit = Column("label", "categorical", tuple("0123456789"))
    return Dataset(Schema(digit, image_shape=(28, 28)), split("train"), split("t10k"))
