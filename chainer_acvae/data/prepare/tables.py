"""A table flows one way: read, survey, decide, split, fit, convert."""

import contextlib
import ctypes
import dataclasses

import pyarrow as pa

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Config, counted, listed
from chainer_acvae.data.limits import MAX_FEATURES, MIN_ROWS
from chainer_acvae.data.prepare import convert, decide, design, notes, subjects
from chainer_acvae.data.prepare.doubts import doubts
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.prepare.fit import fitted
from chainer_acvae.data.prepare.splits import choose_groups, choose_rows, rows_note
from chainer_acvae.data.prepare.survey import survey, surveys_for
from chainer_acvae.data.readers.table import Memory, Rows, Table
from chainer_acvae.data.schema import Dataset, Schema


def load(table: Table, test: Table | None, config: Config, hold_out: bool = True) -> Dataset:
    dataset = prepare(table, test, config, hold_out)[0]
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
    table, given_test = table.read_as(config), test and test.read_as(config)
    has_test_set, test = test is not None, None if config.validation else given_test
    surveys = surveys_for(table, config)
    names = [seen.name for seen in surveys]
    required = [s.name for s in surveys if config.missing == "drop" or s.role != "feature"]
    verbatim = frozenset(
        s.name for s in surveys if s.role != "feature" or s.kind not in (None, "gaussian")
    )
    table = dataclasses.replace(table, verbatim=verbatim, memory=Memory())
    if test:
        test = dataclasses.replace(test, verbatim=verbatim, memory=Memory())
        test.require(name for name in names if not decide.UNNAMED.fullmatch(name))
    gaps = survey(table, names, required, surveys, decide.names_the_rows)
    if row_names := [seen.name for seen in surveys if decide.names_the_rows(seen)]:
        note = f"Left out {listed(row_names)}, which has no name and labels the rows."
        table = dataclasses.replace(table, notes=(*table.notes, note))
        return prepare(
            table, given_test, config.replace(ignore=(*config.ignore, *row_names)), hold_out
        )

    _release_memory()
    decide.refuse_hopeless(table.name, surveys, gaps)
    told, usable = [*notes.missing(table, gaps, surveys), *design.unmeasured(gaps)], gaps.usable
    if usable.sum() < MIN_ROWS:
        if any(2 * gaps.dropped[name] > len(usable) for name in config.nuisances):
            told.append("If a blank means 'as above', as merged cells leave it, fill it in.")
        raise AcvaeError(
            f"{table.name} has {counted(int(usable.sum()), 'usable row')}, and training needs "
            f"at least {MIN_ROWS}. {' '.join(told)}".strip()
        )
    columns = list(map(decide.column, surveys))

    # The first row of each category trains, so that no held-out row has an unseen one.
    discrete = [s for s, column in zip(surveys, columns, strict=True) if column.categories]
    first_rows = {row for seen in discrete for row in seen.first_rows.values()}
    train, held_out = Rows(table, usable.copy()), Rows(table, usable.copy())
    has_test_rows = has_test_set or not hold_out
    whose = subjects.names(Rows(table, usable), config.split_by) if config.split_by else None
    train.chosen[usable], held_out.chosen[usable] = (
        choose_rows(int(usable.sum()), config, has_test_rows, first_rows)
        if whose is None
        else choose_groups(whose, config, has_test_rows)
    )
    if test:
        gaps = survey(test, names, required)
        of_test = list(notes.missing(test, gaps, []))
        if not gaps.usable.any():
            raise AcvaeError(f"{test.name} has no usable rows. {' '.join(of_test)}")
        held_out, told = Rows(test, gaps.usable), told + of_test

    by_name = fitted(columns, train, config.nuisances)
    nuisance, *others = map(by_name.pop, config.nuisances)
    target = by_name.pop(config.target or "", None)
    schema = Schema(nuisance, target, tuple(by_name.values()), other_nuisances=tuple(others))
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
    if whose is None or not config.split_by:
        used = set(names)
        ignored = [] if test else [name for name in table.columns if name not in used]
        across = subjects.unheeded(train, held_out, ignored, config)
    else:
        first = subjects.marked(first, whose[train.chosen[usable]])
        theirs = (
            subjects.names(held_out, config.split_by) if test else whose[held_out.chosen[usable]]
        )
        across = subjects.on_both_sides(first, second := subjects.marked(second, theirs), config)
    told += [rows_note(len(first), len(second), config, has_test_set)]
    told += [*notes.decisions(schema), *notes.new_groups(new, config)]
    if config.data not in SHIPPED_DATA:  # which are read as the paper read them
        told += [*doubts(surveys, columns), *strays.notes(), *notes.held_out(schema, second)]
        told += [*design.counts(surveys, schema), *design.confounding(schema, first)]
    labels = {name: list(found) for name, found in new.items() if found}
    return Dataset(schema, first, second, (*told, *across), across, labels), train, held_out
