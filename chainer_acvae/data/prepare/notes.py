"""What the user is told about a table."""

from collections import Counter
from collections.abc import Iterator, Mapping

from chainer_acvae.core import AcvaeError, Config, Notice, counted, flag, listed, quoted, warning
from chainer_acvae.data.prepare.survey import Gaps, Survey
from chainer_acvae.data.readers.cells import spelling
from chainer_acvae.data.readers.table import Table
from chainer_acvae.data.schema import Schema, Split
from chainer_acvae.nn import CATEGORICAL, KINDS


def missing(table: Table, gaps: Gaps, surveys: list[Survey]) -> Iterator[str]:
    yield from table.notes
    if table.doubt:
        yield warning(f"the first row of {table.name} was taken for names. {table.doubt}.")
    if gaps.dropped:
        could_fill = any(s.role == "feature" and s.name in gaps.dropped for s in surveys)
        yield Notice(
            f"Dropped {(~gaps.usable).sum():,} of the {len(gaps.usable):,} rows of {table.name} "
            f"for missing values ({_by_column(gaps.dropped)})"
            + (f"; {flag('missing', 'fill')} keeps more." if could_fill else ".")
        )
    if gaps.filled:
        yield Notice(f"{table.name}: {filled(gaps.filled)}")
    yield from missing_words(gaps.words)


def missing_words(words: Mapping[str, list[str]]) -> Iterator[str]:
    if words:
        (name, (word, *_)), *others = words.items()
        yield Notice(
            f"The text {quoted(word)} in {quoted(name)} was taken for missing. If it is a label, "
            f"train with {flag('not_missing', {name: word})}."
            + f" Likewise {listed([f'{w[0]} in {n}' for n, w in others])}."
            * bool(others)
        )


def _by_column(counts: Counter[str]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.most_common()])


def filled(counts: Counter[str]) -> str:
    return (
        f"Filled {counted(counts.total(), 'missing value')} with the training mean or the "
        f"commonest category ({_by_column(counts)})."
    )


def decisions(schema: Schema) -> Iterator[str]:
    for role, column in (*(("Nuisance", c) for c in schema.nuisances), ("Target", schema.target)):
        if column and column.categories:
            yield f"{role}: {column.name}, categorical ({listed(column.categories)})."
        elif column:
            yield (
                f"{role}: {column.name}, continuous (mean {column.mean:.4g}, standard deviation "
                f"{column.scale:.4g})."
            )
    for kind in KINDS.values():
        names = [
            f"{column.name} ({len(column.categories)})" if kind is CATEGORICAL else column.name
            for column in schema.features
            if column.kind == kind.name
        ]
        if names:
            yield f"{counted(len(names), kind.label + ' column')}: {listed(names, 30)}."
    if constant := [column.name for column in schema.features if column.constant]:
        yield f"Constant in the training rows, and so when decoded: {listed(constant)}."
    for column in filter(None, (*schema.nuisances, schema.target, *schema.features)):
        spellings = Counter(map(spelling, column.categories))
        if alike := [label for label in column.categories if spellings[spelling(label)] > 1]:
            yield warning(f"in {column.name}, these are different categories: {listed(alike)}.")


def held_out(schema: Schema, rows: Split) -> Iterator[str]:
    measured = schema.target if schema.target and schema.target.continuous else None
    for column, values in (
        *zip(schema.stored_nuisances, rows.s.T, strict=True),
        (measured, rows.y),
    ):
        if column and values is not None and len(values) and values.min() == values.max():
            yield warning(
                f"{column.name} has one value in the held-out rows, so R2 and mutual "
                "information are undefined there, and other scores say little."
            )


def new_groups(new: dict[str, dict[str, int]], config: Config) -> Iterator[str]:
    for name, labels in new.items():
        found = f"held-out rows have {listed(list(labels))} for {quoted(name)}, unseen in training"
        if labels and config.cond == "full":
            raise AcvaeError(f"{found}, and this encoder reads it: give {flag('cond', 'partial')}")
        if labels:
            yield (
                f"New groups: {found}. The decoder is given no group for those rows, and only the "
                "audit's adversaries can be scored on them."
            )
