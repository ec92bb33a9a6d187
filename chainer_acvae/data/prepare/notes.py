"""What the user is told about a table."""

from collections import Counter
from collections.abc import Iterator

from chainer_acvae.core import counted, listed
from chainer_acvae.data.prepare.survey import Gaps, Survey
from chainer_acvae.data.readers.cells import spelling
from chainer_acvae.data.readers.table import Table
from chainer_acvae.data.schema import Schema
from chainer_acvae.nn import CATEGORICAL, KINDS


def missing(table: Table, gaps: Gaps, surveys: list[Survey]) -> Iterator[str]:
    yield from table.notes
    if gaps.dropped:
        could_fill = any(s.role == "feature" and s.name in gaps.dropped for s in surveys)
        yield (
            f"Dropped {(~gaps.usable).sum():,} of the {len(gaps.usable):,} rows of {table.name} "
            f"for missing values ({_by_column(gaps.dropped)})"
            + ("; --missing fill keeps more." if could_fill else ".")
        )
    if gaps.filled:
        yield f"{table.name}: {filled(gaps.filled)}"


def _by_column(counts: Counter[str]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.most_common()])


def filled(counts: Counter[str]) -> str:
    return (
        f"Filled {counted(counts.total(), 'missing value')} with the training mean or the "
        f"commonest category ({_by_column(counts)})."
    )


def decisions(schema: Schema, surveys: list[Survey]) -> Iterator[str]:
    by_name = {survey.name: survey for survey in surveys}
    for role, column in (("Nuisance", schema.nuisance), ("Target", schema.target)):
        if column and column.categories:
            yield f"{role}: {column.name}, categorical ({listed(column.categories)})."
        elif column:
            seen = by_name[column.name]
            may_be_classes = not seen.kind and seen.whole and not seen.too_many
            hint = f" If its numbers name groups, give --kind {column.name}=categorical."
            yield (
                f"{role}: {column.name}, continuous (mean {column.mean:.4g}, standard deviation "
                f"{column.scale:.4g}).{hint if may_be_classes else ''}"
            )
    for kind in KINDS.values():
        names = [
            f"{column.name} ({len(column.categories)})" if kind is CATEGORICAL else column.name
            for column in schema.features
            if column.kind == kind.name
        ]
        if names:
            yield f"{counted(len(names), kind.label + ' column')}: {listed(names, 30)}."
    for column in filter(None, (schema.nuisance, schema.target, *schema.features)):
        spellings = Counter(map(spelling, column.categories))
        if alike := [label for label in column.categories if spellings[spelling(label)] > 1]:
            yield f"Warning: in {column.name}, these are different categories: {listed(alike)}."
