"""A table is parsed and surveyed once. Then: decide, split, fit, convert."""

import contextlib
import ctypes
import dataclasses

import pyarrow as pa

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Config, counted, listed
from chainer_acvae.data import former
from chainer_acvae.data.limits import MAX_FEATURES, MIN_ROWS
from chainer_acvae.data.prepare import convert, decide, design, notes, pixels, subjects
from chainer_acvae.data.prepare.doubts import doubts
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.prepare.fit import fitted
from chainer_acvae.data.prepare.gaps import largest_shares, marks
from chainer_acvae.data.prepare.incomplete import Incomplete
from chainer_acvae.data.prepare.splits import choose_groups, choose_rows, rows_note
from chainer_acvae.data.prepare.survey import NUMERIC, rows_to_test, survey, surveys_for
from chainer_acvae.data.readers.names import named
from chainer_acvae.data.readers.table import Parsed, Rows, Table
from chainer_acvae.data.schema import Dataset, Schema


def load(table: Table, test: Table | None, config: Config, hold_out: bool = True) -> Dataset:
    dataset, *parts = prepare(table, test, config, hold_out)
    for rows in parts:
        rows.parsed.forget()
    _release_memory()
    if not dataset.schema.features:
        raise AcvaeError(f"{table.name} has no column left to learn from")
    return dataset


def _release_memory() -> None:
    """Allocators keep what reading has freed, and training's large arrays cannot reuse it."""
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(OSError):  # only glibc has this
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def prepare(
    table: Table, test: Table | None, config: Config, hold_out: bool
) -> tuple[Dataset, Rows, Rows]:
    """With the rows that train and those held out. For validation, `test` is not read."""
    config, by_column = _with_own_names(config, table), not former.RULES.get()
    table, given_test = table.read_as(config, by_column), test and test.read_as(config, by_column)
    has_test_set, test = test is not None, None if config.validation else given_test
    surveys = surveys_for(table, config)
    table.require_assigned(config, "not_missing")
    if by_column:
        table.require_assigned(config, "na_values")
    names = [seen.name for seen in surveys]
    features = [seen.name for seen in surveys if seen.role == "feature"]
    required = [s.name for s in surveys if config.missing == "drop" or s.role != "feature"]
    numeric = {s.name for s in surveys if s.role == "feature" and s.kind in (None, *NUMERIC)}
    parsed = Parsed(table, names, numeric, config.split_by)
    if test:
        test.require(name for name in names if not decide.UNNAMED.fullmatch(name))
    gaps = survey(parsed, required, surveys, decide.names_the_rows)
    if row_names := [seen.name for seen in surveys if decide.names_the_rows(seen)]:
        note = f"Left out {listed(row_names)}, which has no name and labels the rows."
        table = dataclasses.replace(table, notes=(*table.notes, note))
        return prepare(
            table, given_test, config.replace(ignore=(*config.ignore, *row_names)), hold_out
        )

    _release_memory()
    decide.refuse_hopeless(table.name, surveys, gaps)
    told, usable = list(gaps.notes(table, features)), gaps.usable
    if usable.sum() < MIN_ROWS:
        if any(2 * gaps.dropped[name] > len(usable) for name in config.nuisances):
            told.append("If a blank means 'as above', fill it in.")
        raise AcvaeError(
            f"{table.name} has {counted(int(usable.sum()), 'usable row')}, and training needs "
            f"at least {MIN_ROWS}. {' '.join(told)}".strip()
        )
    as_pixels = {} if former.RULES.get() else pixels.columns(surveys)
    columns = [as_pixels.get(seen.name) or decide.column(seen) for seen in surveys]
    if (
        config.data not in SHIPPED_DATA
    ):  # also where training drops the rows, as encoding fills them
        pairs = zip(surveys, columns, strict=True)
        undeclared = {s.name: c.kind for s, c in pairs if s.role == "feature" and not s.kind}
        told += marks(gaps.by_group, undeclared)

    # The first row of each category trains, so that no held-out row has an unseen one.
    discrete = [s for s, column in zip(surveys, columns, strict=True) if column.categories]
    first_rows = {row for seen in discrete for row in seen.first_rows.values()}
    complete, tested = Rows(parsed, usable), None
    train, held_out = Rows(parsed, usable.copy()), Rows(parsed, usable.copy())
    has_test_rows = has_test_set or not hold_out
    if config.split_by:
        chosen = choose_groups(subjects.names(complete, config.split_by), config, has_test_rows)
    else:
        chosen = choose_rows(int(usable.sum()), config, has_test_rows, first_rows)
    train.chosen[usable], held_out.chosen[usable] = chosen
    if test:
        tested, of_test = rows_to_test(Parsed(test, names, numeric, config.split_by), required)
        held_out = tested
        told += of_test

    by_name = fitted(columns, train, config.nuisances)
    nuisance, *others = map(by_name.pop, config.nuisances)
    target = by_name.pop(config.target or "", None)
    shape, has_codes = pixels.image_shape(surveys), bool(table.missing.by_column)
    schema = Schema(
        nuisance, target, tuple(by_name.values()), shape, tuple(others), codes_by_column=has_codes
    )
    if schema.layouts.x.features > MAX_FEATURES:
        raise AcvaeError(
            f"{table.name} has {schema.layouts.x.features:,} features, with one for each category, "
            f"and the limit is {MAX_FEATURES:,}"
        )

    strays = Strays(schema.stored_features)
    new: dict[str, dict[str, int]] = {name: {} for name in config.nuisances}
    if test:
        (first,) = convert.splits(schema, [train], config.dtype)
        (second,) = convert.splits(schema, [held_out], config.dtype, strays, new)
    else:
        first, second = convert.splits(schema, [train, held_out], config.dtype, new=new)
    first = subjects.marked(first, train, config.split_by)
    second = subjects.marked(second, held_out, config.split_by)
    across = subjects.on_both_sides(first, second, config)
    if not (config.split_by or test):
        across = subjects.unheeded(train, held_out, config)
    told += [rows_note(len(first), len(second), config, has_test_set)]
    told += [*notes.decisions(schema), *notes.new_groups(new, config)]
    incomplete = None
    if config.data not in SHIPPED_DATA:  # which are read as the paper read them
        told += [*doubts(surveys, columns, table.missing), *strays.notes(), *pixels.notes(surveys)]
        told += [*notes.held_out(schema, second), *design.counts(surveys, schema)]
        told += design.repeats(schema, first, gaps.filled, in_array=bool(table.measured))
        told += design.confounding(schema, first)
        schema = dataclasses.replace(schema, gaps=largest_shares(gaps.by_group))
        if schema.features and not all(rows.chosen.all() for rows in (complete, tested) if rows):
            incomplete = Incomplete(config, complete, tested, has_test_rows)
    labels = {name: list(found) for name, found in new.items() if found}
    dataset = Dataset(
        schema, first, second, (*told, *across), across, labels, incomplete, train.chosen
    )
    return dataset, train, held_out


def _with_own_names(config: Config, table: Table) -> Config:
    """A flag may give a column's name in its escaped form."""
    return config.replace(
        nuisance=[named(name, table.columns) for name in config.nuisances] or None,
        target=config.target and named(config.target, table.columns),
        split_by=config.split_by and named(config.split_by, table.columns),
    )
