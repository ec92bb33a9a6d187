"""Shipped data and users' files, as arrays."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from chainer_acvae.core import (
    FOR_TABLE_FILES,
    SHIPPED_DATA,
    AcvaeError,
    Config,
    ambiguity,
    flag,
    refuse_ambiguous,
)
from chainer_acvae.data import former
from chainer_acvae.data.prepare import images
from chainer_acvae.data.readers import out_of_scope
from chainer_acvae.data.schema import Column, Dataset, Schema, Split

if TYPE_CHECKING:
    import pyarrow as pa

    from chainer_acvae.data.readers.table import Table

__all__ = ["Column", "Dataset", "Schema", "Split", "load", "reopen", "with_test_rows"]

SHIPPED = Path(__file__).with_name("public")
Progress = Callable[[str, int, int], object]  # a file, the pass over it, and the rows read


def load(config: Config, progress: Progress | None = None) -> Dataset:
    if config.data in SHIPPED_DATA and config.test_data:
        raise AcvaeError(f"{config.data} has its own test set, so it takes no {flag('test_data')}")
    is_folder = config.data not in SHIPPED_DATA and Path(config.data).is_dir()
    if is_folder:
        out_of_scope.refuse(Path(config.data))
    for name in (*FOR_TABLE_FILES, "array"):
        if getattr(config, name) and (is_folder or config.data in SHIPPED_DATA):
            raise AcvaeError(f"{flag(name)} is for data in a file, unlike {config.data}")
    if config.data == "mnist":
        return images.load(SHIPPED / "mnist", config)
    if is_folder:
        return images.load(Path(config.data), config)

    # Arrow and pandas would delay MNIST's first step.
    from chainer_acvae.data.prepare import own
    from chainer_acvae.data.readers import files, shipped

    if config.data in SHIPPED_DATA:
        return own.load(*{"adult": shipped.adult, "german": shipped.german}[config.data](config))
    data = files.open_file(Path(config.data), config)
    test: files.Table | files.Arrays | None = data.test if isinstance(data, files.Arrays) else None
    if config.test_data:
        roles = [*config.nuisances, config.target, config.split_by]
        test = files.open_for_testing(Path(config.test_data), config, list(filter(None, roles)))
    if progress and isinstance(data, files.Table):
        data = _watched(data, progress)
    if progress and isinstance(test, files.Table):
        test = _watched(test, progress)
    try:
        return own.load(data, test, config)
    except AcvaeError:
        refuse_ambiguous(data.notes)  # such as a sheet that is cut off, which is the likelier cause
        raise


def reopen(
    config: Config, is_own: Callable[[Dataset], bool], progress: Progress | None = None
) -> Dataset:
    """`load`, but as a released version read the files, if only that gives a stored run's rows."""
    dataset, refusal = None, ""
    try:
        if is_own(dataset := load(config, progress)):
            return dataset
    except AcvaeError as error:
        refusal = str(error)
    with contextlib.suppress(AcvaeError):
        for ways in ([former.RULES], [former.RULES, former.SUMS]):
            with former.following(*ways):
                found = load(config, progress)
            if is_own(found):  # as all data are to a new run, which the refusal must still stop
                told = (ambiguity(refusal),) if refusal else found.notes
                return dataclasses.replace(found, notes=told)
    if dataset is None:
        raise AcvaeError(refusal)
    return dataset


def with_test_rows(dataset: Dataset, path: Path, config: Config, has_own_sheet: bool) -> Dataset:
    """With a file's rows in place of the held-out ones."""
    from chainer_acvae.data.prepare import new_rows
    from chainer_acvae.data.readers import files

    if not path.exists():
        raise AcvaeError(f"there is no file {path}")
    features = [column.name for column in dataset.schema.features]
    wanted = None if has_own_sheet else list(filter(None, [*config.nuisances, config.split_by]))
    source = files.open_for_testing(path, config, wanted, features)
    return new_rows.with_test_rows(dataset, source, config)


def _watched(table: "Table", progress: Progress) -> "Table":
    passes = itertools.count(1)

    def read(names: Sequence[str]) -> Iterator["pa.Table"]:
        number, rows = next(passes), 0
        for piece in table.read(names):
            rows += len(piece)
            progress(table.name, number, rows)
            yield piece

    return dataclasses.replace(table, read=read)
