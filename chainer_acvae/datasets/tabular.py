"""From tables to a Dataset, in three passes: survey the columns, fit them, convert the rows."""

import dataclasses
import fnmatch
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainer_acvae.config import Config
from chainer_acvae.datasets import conversion
from chainer_acvae.datasets.cells import Cells, spelling
from chainer_acvae.datasets.dataset import Dataset, Split
from chainer_acvae.datasets.limits import MAX_FEATURES, MIN_ROWS
from chainer_acvae.datasets.schema import KINDS, Column, Schema
from chainer_acvae.datasets.splits import choose_rows, rows_note
from chainer_acvae.datasets.survey import Survey
from chainer_acvae.datasets.table import Table
from chainer_acvae.datasets.wording import counted, listed, quoted
from chainer_acvae.errors import AcvaeError


class Rows(NamedTuple):
    """Some of a table's rows."""

    table: Table
    chosen: np.ndarray

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        start = 0
        for chunk in self.table.chunks(names):
            stop = start + len(chunk[names[0]])
            if stop > len(self.chosen):
                break
            yield {name: cells.only(self.chosen[start:stop]) for name, cells in chunk.items()}
            start = stop
        if stop != len(self.chosen):
            raise AcvaeError(f"{self.table.name} changed while it was being read")


class Plan(NamedTuple):
    schema: Schema
    train: Rows
    held_out: Rows
    notes: tuple[str, ...]


def load(table: Table, test: Table | None, config: Config, hold_out: bool = True) -> Dataset:
    planned = plan(table, test, config, hold_out)
    if not planned.schema.features:
        raise AcvaeError(f"{table.name} has no column left to learn from")
    return convert(planned, config.dtype)


def plan(table: Table, test: Table | None, config: Config, hold_out: bool) -> Plan:
    """Everything but the arrays. Under `config.validation`, `test` is not read."""
    surveys = _surveys(table, config)
    names = [survey.name for survey in surveys]
    required = [s.name for s in surveys if config.missing == "drop" or s.role != "feature"]
    if test and not config.validation:
        test.require(names)
    usable, notes = _usable_rows(table, names, required, surveys)
    if usable.sum() < MIN_ROWS:
        raise AcvaeError(
            f"{table.name} has {counted(int(usable.sum()), 'usable row')}, and training needs "
            f"at least {MIN_ROWS}. {' '.join(notes)}".strip()
        )
    columns = [survey.column() for survey in surveys]

    # The first row of each category trains, so that no held-out row has an unseen one.
    discrete = [s for s, column in zip(surveys, columns, strict=True) if column.categories]
    first_rows = {row for survey in discrete for row in survey.first_rows.values()}
    train, held_out = Rows(table, usable.copy()), Rows(table, usable.copy())
    train.chosen[usable], held_out.chosen[usable] = choose_rows(
        int(usable.sum()), config, test is not None or not hold_out, first_rows
    )
    if test and not config.validation:
        usable, test_notes = _usable_rows(test, names, required)
        if not usable.any():
            raise AcvaeError(f"{test.name} has no usable rows. {' '.join(test_notes)}")
        held_out, notes = Rows(test, usable), notes + test_notes

    fitted = {column.name: column for column in _fitted(columns, train)}
    schema = Schema(
        nuisance=fitted.pop(str(config.nuisance)),
        target=None if config.target is None else fitted.pop(config.target),
        features=tuple(fitted.values()),
    )
    if schema.layouts.x.features > MAX_FEATURES:
        raise AcvaeError(
            f"{table.name} has {schema.layouts.x.features:,} features, with one for each category, "
            f"and the limit is {MAX_FEATURES:,}"
        )
    sizes = int(train.chosen.sum()), int(held_out.chosen.sum())
    notes += [rows_note(*sizes, config, test is not None), *_decisions(schema, surveys)]
    return Plan(schema, train, held_out, tuple(notes))


def convert(planned: Plan, dtype: str) -> Dataset:
    schema, train, held_out, notes = planned
    passes = [[train, held_out]] if train.table is held_out.table else [[train], [held_out]]
    first, second = (split for parts in passes for split in _splits(schema, parts, dtype))
    return Dataset(schema, first, second, notes)


def _splits(schema: Schema, parts: list[Rows], dtype: str) -> list[Split]:
    """Converts parts of one table in one pass, straight into their final arrays."""
    groups = [schema.stored_features, [schema.nuisance], [schema.target] if schema.target else []]
    rows = Rows(parts[0].table, np.any([part.chosen for part in parts], axis=0))
    masks = [part.chosen[rows.chosen] for part in parts]
    arrays = [[np.empty((mask.sum(), len(group)), dtype) for group in groups] for mask in masks]
    start, filled = 0, [0] * len(parts)
    for chunk in rows.chunks([column.name for group in groups for column in group]):
        size = len(chunk[schema.nuisance.name])
        blocks = [conversion.stored_rows(group, chunk, dtype) for group in groups]
        for number, mask in enumerate(masks):
            chosen = mask[start : start + size]
            for array, block in zip(arrays[number], blocks, strict=True):
                array[filled[number] :][: chosen.sum()] = block[chosen]
            filled[number] += int(chosen.sum())
        start += size
    return [Split(x, s, y if schema.target else None) for x, s, y in arrays]


def _surveys(table: Table, config: Config) -> list[Survey]:
    """One for each column in use, with its role and the kind that the user asked for."""
    if config.nuisance is None:
        raise AcvaeError(
            f"name the column to hide with --nuisance; {table.name} has {listed(table.columns)}"
        )
    if config.nuisance == config.target:
        raise AcvaeError(f"{quoted(config.target)} cannot be both the nuisance and the target")
    roles = {config.nuisance: "nuisance"}
    if config.target is not None:
        roles[config.target] = "target"
    for name, role in roles.items():
        table.require([name], f" for --{role}")
    ignored = {name for given in config.ignore for name in matching(table, given, "--ignore")}
    if both := [name for name in roles if name in config.ignore]:
        raise AcvaeError(f"{quoted(both[0])} is the {roles[both[0]]}, so it cannot be ignored")
    kinds: dict[str, str] = {}
    for given in config.kinds:
        pattern, _, kind = (part.strip() for part in given.rpartition("="))
        if not pattern or kind.lower() not in KINDS:
            raise AcvaeError(
                f"--kind takes COLUMN=KIND, with one of {', '.join(KINDS)}, not {quoted(given)}"
            )
        kinds |= dict.fromkeys(matching(table, pattern, "--kind"), kind.lower())
    return [
        Survey(name, roles.get(name, "feature"), kinds.get(name), name in table.measured)
        for name in table.columns
        if name in roles or name not in ignored
    ]


def matching(table: Table, given: str, option: str) -> list[str]:
    """The columns meant by a name, by names with commas between, or by a pattern such as x*."""
    if given in table.columns:
        return [given]
    names = []
    for part in filter(None, map(str.strip, given.split(","))):
        found = [c for c in table.columns if fnmatch.fnmatchcase(c, part.replace("[", "[[]"))]
        table.require(found or [part], f" for {option}")
        names += found
    return names


def _usable_rows(
    table: Table, names: list[str], required: list[str], surveys: Sequence[Survey] = ()
) -> tuple[np.ndarray, list[str]]:
    """Which rows have a value in each required column, and notes on the missing values."""
    masks, used = [], 0
    dropped: Counter[str] = Counter()
    filled: Counter[str] = Counter()
    for chunk in table.chunks(names):
        usable = ~np.any([chunk[name].missing for name in required], axis=0)
        dropped += Counter({name: int(chunk[name].missing.sum()) for name in required})
        filled += Counter({name: int(chunk[name].missing[usable].sum()) for name in names})
        for survey in surveys:
            survey.add(chunk[survey.name].only(usable), used + np.arange(usable.sum()))
        masks.append(usable)
        used += int(usable.sum())
    usable, notes = np.concatenate(masks), list(table.notes)
    for survey in surveys:
        if dropped[survey.name] == len(usable) or 0 < used == filled[survey.name]:
            advice = ": leave it out with --ignore" if survey.role == "feature" else ""
            raise AcvaeError(f"{table.name}: column {quoted(survey.name)} has no values{advice}")
    if dropped:
        features = {survey.name for survey in surveys if survey.role == "feature"}
        notes.append(
            f"Dropped {len(usable) - used:,} of the {len(usable):,} rows of {table.name} for "
            f"missing values ({conversion.by_column(dropped)})"
            + ("; --missing fill keeps more." if features & dropped.keys() else ".")
        )
    if filled:
        notes.append(f"{table.name}: {conversion.filled_note(filled)}")
    return usable, notes


def _fitted(columns: list[Column], train: Rows) -> list[Column]:
    """The columns with the means, scales and commonest categories of the training rows."""
    summaries: list[list[np.ndarray]] = [[] for _ in columns]
    for chunk in train.chunks([column.name for column in columns]):
        for column, summary in zip(columns, summaries, strict=True):
            cells = chunk[column.name]
            values = conversion.stored(column, cells)[~cells.missing]
            if column.categories:
                summary.append(np.bincount(values.astype(int), minlength=len(column.categories)))
            elif len(values):
                low, high = values.min(), values.max()
                summary.append(np.array([len(values), values.mean(), values.var(), low, high]))
    return [_fit(column, np.array(s)) for column, s in zip(columns, summaries, strict=True)]


def _fit(column: Column, summaries: np.ndarray) -> Column:
    if column.categories:
        return dataclasses.replace(column, fill=float(summaries.sum(axis=0).argmax()))
    if not len(summaries):
        raise AcvaeError(f"column {quoted(column.name)} has no values in the training rows")
    counts, means, variances, lows, highs = summaries.T
    shares = counts / counts.sum()
    mean = float((shares * means).sum())
    if column.kind == "bernoulli":
        return dataclasses.replace(column, fill=mean)
    if lows.min() == highs.max():  # its variance is rounding error alone
        return dataclasses.replace(column, mean=float(lows[0]))
    variance = (shares * (variances + (means - mean) ** 2)).sum()
    return dataclasses.replace(column, mean=mean, scale=float(np.sqrt(variance)) or 1.0)


def _decisions(schema: Schema, surveys: list[Survey]) -> Iterator[str]:
    by_name = {survey.name: survey for survey in surveys}
    for role, column in (("Nuisance", schema.nuisance), ("Target", schema.target)):
        if column and column.categories:
            yield f"{role}: {column.name}, categorical ({listed(column.categories)})."
        elif column:
            hint = f" If its numbers name groups, give --kind {column.name}=categorical."
            yield (
                f"{role}: {column.name}, continuous (mean {column.mean:.4g}, standard deviation "
                f"{column.scale:.4g}).{hint if by_name[column.name].may_be_classes() else ''}"
            )
    for kind in KINDS:
        names = [
            f"{column.name} ({len(column.categories)})" if kind == "categorical" else column.name
            for column in schema.features
            if column.kind == kind
        ]
        if names:
            likelihood = kind if kind == "categorical" else kind.title()
            yield f"{counted(len(names), likelihood + ' column')}: {listed(names, 30)}."
    for column in filter(None, (schema.nuisance, schema.target, *schema.features)):
        spellings = Counter(map(spelling, column.categories))
        if alike := [label for label in column.categories if spellings[spelling(label)] > 1]:
            yield f"Warning: in {column.name}, these are different categories: {listed(alike)}."
