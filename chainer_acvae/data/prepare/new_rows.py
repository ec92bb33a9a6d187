"""Rows that come after training, read under the schema that training fitted."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pandas as pd

from chainer_acvae.core import AcvaeError, Config, listed, quoted, warning
from chainer_acvae.data.prepare import convert, subjects
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.prepare.survey import rows_to_test
from chainer_acvae.data.readers.arrays import Arrays, table_of
from chainer_acvae.data.readers.names import named
from chainer_acvae.data.readers.table import Parsed, Table
from chainer_acvae.data.schema import Dataset, Schema, Split

MORE_REPEATS = 0.1  # as a share of the rows, beyond what the run's own held-out rows have


def opened(schema: Schema, source: Table | Arrays, dtype: str) -> tuple[np.ndarray | None, Table]:
    """The pixels, if the model takes images; and every other column, by the model's names."""
    if isinstance(source, Table):
        if not schema.features:
            raise AcvaeError(f"this model takes images, in .npz, HDF5 or IDX, unlike {source.name}")
        columns = *schema.features, *schema.nuisances, schema.target
        return None, unescaped(source, [c.name for c in columns if c])
    vectors = dict(source.vectors)
    if schema.nuisance.name not in vectors and "s" in vectors:
        vectors[schema.nuisance.name] = vectors.pop("s")
    if not schema.features:
        assert schema.image_shape
        vectors.setdefault("row", pd.Series(np.arange(len(source.x))))  # a table needs a column
        labels = table_of(source.name, list(vectors.items()))
        pixels = source.pixels(schema.image_shape, dtype)
        return pixels, dataclasses.replace(labels, notes=source.notes)
    x = source.x
    if schema.image_shape and not isinstance(x, pd.DataFrame):  # in the training table's units
        x = source.pixels(schema.image_shape, "float64") * schema.features[0].scale
    if schema.signal_shape:
        source.require_shape(schema.signal_shape)
    table = Arrays(source.name, x, vectors).table([column.name for column in schema.features])
    return None, dataclasses.replace(table, notes=source.notes)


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
    names = [c.name for c in (*schema.nuisances, schema.target, *schema.features) if c]
    numeric = {column.name for column in schema.features if not column.categories}
    subject = config.split_by and named(config.split_by, table.columns)
    parsed = Parsed(table.read_as(config), names, numeric, subject)
    rows, told = rows_to_test(parsed, [column.name for column in schema.nuisances])

    new: dict[str, dict[str, int]] = {column.name: {} for column in schema.nuisances}
    targets = {schema.target.name: dict[str, int]()} if schema.target else {}
    strays = Strays(schema.stored_features)
    (test,) = convert.splits(schema, [rows], config.dtype, strays, new | targets)
    if pixels is not None:
        test = dataclasses.replace(test, x=pixels[rows.chosen])
    test = subjects.marked(test, rows, subject)
    warnings = _seen_in_training(dataset, test, table.name)
    warnings += subjects.on_both_sides(dataset.train, test, config)
    for name, found in targets.items():
        if found:
            unseen = f"{quoted(name)} is {listed(list(found))}, which training did not see"
            told.append(warning(f"rows whose {unseen}, count as having no target."))
    labels = {name: list(found) for name, found in new.items() if found}
    told += [*strays.notes(), *warnings]
    return Dataset(dataset.schema, dataset.as_released().train, test, tuple(told), warnings, labels)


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
