"""What the user is told about a table."""

from collections import Counter
from collections.abc import Iterator

from chainer_acvae.core import AcvaeError, Config, counted, flag, listed, quoted, warning
from chainer_acvae.data.readers.cells import spelling
from chainer_acvae.data.schema import Schema, Split
from chainer_acvae.nn import CATEGORICAL, KINDS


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
