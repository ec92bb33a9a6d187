"""Shipped data and users' files, as arrays."""

from pathlib import Path

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Config
from chainer_acvae.data.prepare import images
from chainer_acvae.data.schema import Column, Dataset, Schema, Split

__all__ = ["Column", "Dataset", "Schema", "Split", "load"]

SHIPPED = Path(__file__).with_name("public")


def load(config: Config) -> Dataset:
    if config.data in SHIPPED_DATA and config.test_data:
        raise AcvaeError(f"--data {config.data} has its own test set, so it takes no --test-data")
    if config.data == "mnist":
        return images.load(SHIPPED / "mnist", config)
    if config.data not in SHIPPED_DATA and Path(config.data).is_dir():
        return images.load(Path(config.data), config)

    # Arrow and pandas would delay MNIST's first step.
    from chainer_acvae.data.prepare import own
    from chainer_acvae.data.readers import files, shipped

    if config.data in SHIPPED_DATA:
        return own.load(*{"adult": shipped.adult, "german": shipped.german}[config.data](config))
    data = files.open_file(Path(config.data))
    test = files.open_file(Path(config.test_data)) if config.test_data else None
    return own.load(data, test, config)
