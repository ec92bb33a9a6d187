"""Shipped data and users' files, as arrays."""

from pathlib import Path

from chainer_acvae.config import SHIPPED_DATA, Config
from chainer_acvae.datasets import idx
from chainer_acvae.datasets.dataset import Dataset, Split
from chainer_acvae.datasets.schema import Column, Schema
from chainer_acvae.errors import AcvaeError

__all__ = ["Column", "Dataset", "Schema", "Split", "load"]

SHIPPED = Path(__file__).with_name("data")


def load(config: Config) -> Dataset:
    if config.data in SHIPPED_DATA and config.test_data:
        raise AcvaeError(f"--data {config.data} has its own test set, so it takes no --test-data")
    if config.data == "mnist":
        return idx.load(SHIPPED / "mnist", config)
    if config.data not in SHIPPED_DATA and Path(config.data).is_dir():
        return idx.load(Path(config.data), config)

    # Arrow and pandas would delay MNIST's first step.
    from chainer_acvae.datasets import files, own, shipped

    if config.data in SHIPPED_DATA:
        return {"adult": shipped.adult, "german": shipped.german}[config.data](config)
    data = files.open_file(Path(config.data))
    return own.load(
        data, files.open_file(Path(config.test_data)) if config.test_data else None, config
    )
