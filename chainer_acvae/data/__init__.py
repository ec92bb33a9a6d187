"""Shipped data and users' files, as arrays."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from chainer_acvae.core import LATER_READING, SHIPPED_DATA, AcvaeError, Config, flag
from chainer_acvae.data.prepare import images, moments
from chainer_acvae.data.readers import out_of_scope
from chainer_acvae.data.schema import Column, Dataset, Schema, Split

__all__ = ["Column", "Dataset", "Schema", "Split", "load", "reopen", "with_test_rows"]

SHIPPED = Path(__file__).with_name("public")
Progress = Callable[[str, int, int], object]  # a file, the pass over it, and the rows read


def load(config: Config, progress: Progress | None = None) -> Dataset:
    if config.data in SHIPPED_DATA and config.test_data:
        raise AcvaeError(f"{config.data} has its own test set, so it takes no {flag('test_data')}")
    is_folder = config.data not in SHIPPED_DATA and Path(config.data).is_dir()
    if is_folder:
        out_of_scope.refuse(Path(config.data))
    for name in LATER_READING if is_folder or config.data in SHIPPED_DATA else ():
        if getattr(config, name):
            raise AcvaeError(f"{flag(name)} is for a table in a file, unlike {config.data}")
    if config.data == "mnist":
        return images.load(SHIPPED / "mnist", config)
    if is_folder:
        return images.load(Path(config.data), config)

    # Arrow and pandas would delay MNIST's first step.
    from chainer_acvae.data.prepare import own
    from chainer_acvae.data.readers import files, shipped

    if config.data in SHIPPED_DATA:
        return own.load(*{"adult": shipped.adult, "german": shipped.german}[config.data](config))
    data = _watched(files.open_file(Path(config.data), config), progress)
    test = (
        files.open_file(Path(config.test_data), config, _roles(config))
        if config.test_data
        else None
    )
    return own.load(data, _watched(test, progress), config)


def reopen(
    config: Config, is_own: Callable[[Dataset], bool], progress: Progress | None = None
) -> Dataset:
    """`load`, but with the rounding of an older NumPy if only that gives a stored run's arrays."""
    dataset = load(config, progress)
    if len(dataset.train) <= moments.BLOCK or is_own(dataset):
        return dataset
    with moments.as_before_numpy_2_3():
        older = load(config, progress)
    return older if is_own(older) else dataset


def with_test_rows(dataset: Dataset, path: Path, config: Config, has_own_sheet: bool) -> Dataset:
    """With a file's rows in place of the held-out ones."""
    from chainer_acvae.data.prepare import later
    from chainer_acvae.data.readers import files

    if not path.exists():
        raise AcvaeError(f"there is no file {path}")
    features = [column.name for column in dataset.schema.features]
    source = files.open_file(
        path, config, None if has_own_sheet else _roles(config, target=False), features
    )
    return later.with_test_rows(dataset, source, config)


def _roles(config: Config, target: bool = True) -> list[str]:
    return list(
        filter(None, [*config.nuisances, config.target if target else None, config.split_by])
    )


def _watched(source: Any, progress: Progress | None) -> Any:
    if not (progress and hasattr(source, "read")):  # arrays are in memory already
        return source
    passes = itertools.count(1)

    def read(names: Sequence[str]) -> Iterator[Any]:
        number, rows = next(passes), 0
        for piece in source.read(names):
            progress(source.name, number, rows := rows + len(piece))
            yield piece

    return dataclasses.replace(source, read=read)
