"""Rows that come after training, read under the schema that training fitted."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pandas as pd

from chainer_acvae.core import AcvaeError, Config, warning
from chainer_acvae.data.prepare import convert, notes, subjects
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.prepare.survey import survey
from chainer_acvae.data.readers.arrays import Arrays, table_of
from chainer_acvae.data.readers.table import Rows, Table
from chainer_acvae.data.schema import Dataset, Schema, Split

MORE_REPEATS = 0.1  # as a share of the rows, beyond what the run's own held-out rows have


def opened(schema: Schema, source: Table | Arrays, dtype: str) -> tuple[np.ndarray | None, Table]:
    """The pixels, if the model takes images; and every other column, by the model's names."""
    if isinstance(source, Table):
        if schema.image_shape:
            raise AcvaeError(f"this model takes images, in .npz, HDF5 or IDX, unlike {source.name}")
        columns = *schema.features, *schema.nuisances, schema.target
        return None, unescaped(source, [c.name for c in columns if c])
    vectors = dict(source.vectors)
    if schema.nuisance.name not in vectors and "s" in vectors:
        vectors[schema.nuisance.name] = vectors.pop("s")
    if schema.image_shape:
        vectors.setdefault("row", pd.Series(np.arange(len(source.x))))  # a table needs a column
        return source.pixels(schema.image_shape, dtype), table_of(
            source.name, list(vectors.items())
        )
    if schema.signal_shape:
        source.require_shape(schema.signal_shape)
    names = [column.name for column in schema.features]
    return None, dataclasses.replace(source, vectors=vectors).table(names)


def unescaped(table: Table, wanted: Iterable[str]) -> Table:
    """Our own CSV has an apostrophe before a name that a spreadsheet would run."""
    present = set(table.columns)
    names = {f"'{name}": name for name in wanted if name not in present and f"'{name}" in present}
    return table.renamed(names) if names else table


def with_test_rows(dataset: Dataset, source: Table | Arrays, config: Config) -> Dataset:
    """The same training rows, and those of `source` to test on. They need not have the target."""
    pixels, table = opened(schema := dataset.schema, source, config.dtype)
    if schema.target and schema.target.name not in table.columns:
        schema = dataclasses.replace(schema, target=None)
    roles = [column.name for column in (*schema.nuisances, schema.target) if column]
    names = [*roles, *(column.name for column in schema.features)]
    verbatim = frozenset([*roles, *(c.name for c in schema.features if c.categories)])
    table = dataclasses.replace(table.read_as(config), verbatim=verbatim)
    gaps = survey(table, names, names if config.missing == "drop" else roles)
    told, rows = list(notes.missing(table, gaps, [])), Rows(table, gaps.usable)
    if not gaps.usable.any():
        raise AcvaeError(f"{table.name} has no usable rows. {' '.join(told)}")

    strays = Strays(schema.stored_features)
    new: dict[str, dict[str, int]] = {column.name: {} for column in schema.nuisances}
    (test,) = convert.splits(schema, [rows], config.dtype, strays, new)
    if pixels is not None:
        test = dataclasses.replace(test, x=pixels[gaps.usable])
    warnings = _seen_in_training(dataset, test, table.name)
    if config.split_by:
        test = subjects.marked(test, subjects.names(rows, config.split_by))
        warnings += subjects.on_both_sides(dataset.train, test, config)
    labels = {name: list(found) for name, found in new.items() if found}
    told += [*strays.notes(), *warnings]
    return Dataset(dataset.schema, dataset.train, test, tuple(told), warnings, labels)


def _seen_in_training(dataset: Dataset, test: Split, source: str) -> tuple[str, ...]:
    """Where columns take few values, rows repeat by chance, as the run's held-out rows show."""

    def keys(rows: Split) -> list[int]:
        return [hash(x.tobytes() + s.tobytes()) for x, s in zip(rows.x, rows.s, strict=True)]

    known = keys(dataset.train)
    share, usual = (np.isin(keys(rows), known).mean() for rows in (test, dataset.test))
    error = np.sqrt(usual * (1 - usual) * (1 / len(test) + 1 / len(dataset.test)))
    if share <= usual + MORE_REPEATS + 3 * error:
        return ()
    return (
        warning(
            f"{share:.0%} of the rows of {source} are training rows, "
            "so neither the scores nor the bound hold for new ones."
        ),
    )
