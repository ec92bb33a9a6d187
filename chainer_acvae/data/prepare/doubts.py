"""Warnings about columns that can be trained on, but are probably not what they are taken for."""

import re
from collections.abc import Callable, Iterator

from chainer_acvae.core import flag, leave_out, listed, quoted, warning
from chainer_acvae.data.prepare.decide import IDENTIFIER_NAME
from chainer_acvae.data.prepare.survey import Survey
from chainer_acvae.data.readers import amounts
from chainer_acvae.data.readers.table import UNNAMED
from chainer_acvae.data.schema import Column

SPELT_OUT = 3  # columns for each kind of doubt; the others are only named
NEARLY_ALL = 0.9
ID_WORD = re.compile(
    r"(?i)(^|[\W_])(id|uu?id|guid|identifier)([\W_]|\d*$)|^(subject|participant|patient|index|row)$"
)
MONTH = r"(\d{1,2}|[A-Za-z]{3,9}\.?)"
DATE = re.compile(
    rf"(\d{{4}}[-/.]{MONTH}([-/.]\d{{1,2}})?|\d{{1,2}}[-/. ]{MONTH}[-/. ]\d{{2,4}}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})([ T]\d{1,2}:\d\d.*)?"
)


def lost_groups(seen: Survey, column: Column) -> str | None:
    if not column.lost:
        return None
    return (
        f"every row whose {quoted(seen.name)} is {listed(column.lost, 20)} was dropped for a "
        f"missing value, so the model does not know of it; {flag('missing', 'fill')} keeps them."
    )


def sentinel(seen: Survey, column: Column) -> str | None:
    codes = [end.value for end, other in (seen.ends, seen.ends[::-1]) if end.is_sentinel(other)]
    if not codes or seen.is_text:
        return None
    option = flag("na_values", ",".join(codes))
    return (
        f"{quoted(seen.name)} holds {' and '.join(codes)}, apart from its other values. If that "
        f"stands for a missing one, give {option}."
    ) + "".join(f" The first is in row {end.row}." for end in seen.ends if end.value == codes[0])


def outlier(seen: Survey, column: Column) -> str | None:
    for end, other in (seen.ends, seen.ends[::-1]) if column.continuous else ():
        if end.is_outlier(other) and not end.is_sentinel(other):
            return (
                f"{quoted(seen.name)} is {end.value} in row {end.row}, so far from its other "
                "values that scaling flattens them. Correct it, or transform the column."
            )
    return None


def identifiers(seen: Survey, column: Column) -> str | None:
    if seen.role != "feature" or seen.kind or seen.measured:
        return None
    if UNNAMED.fullmatch(seen.name):
        return (
            f"{quoted(seen.name)} has no name in the header, and is used as a feature. "
            f"If it is a row index, {leave_out()}."
        )
    if not (seen.is_text or seen.whole) or len(seen.first_rows) <= 2:
        return None
    close = seen.is_text or seen.high - seen.low < 2 * seen.count
    varied = close and seen.variety >= NEARLY_ALL
    if varied or IDENTIFIER_NAME.search(seen.name) or ID_WORD.search(seen.name):
        return f"{quoted(seen.name)} is used as a feature. If it holds identifiers, {leave_out()}."
    return None


def dates(seen: Survey, column: Column) -> str | None:
    labels = column.categories
    if (
        seen.role != "feature"
        or seen.kind
        or 2 * sum(bool(DATE.fullmatch(x)) for x in labels) <= len(labels)
    ):
        return None
    return (
        f"{quoted(seen.name)} holds dates, and each is taken for a category, so later dates will "
        f"be refused. Turn them into a number such as days, or {leave_out()}."
    )


def units(seen: Survey, column: Column) -> str | None:
    if seen.kind or not (example := amounts.example(column.categories)):
        return None
    return (
        f"{quoted(seen.name)} holds numbers with a unit or sign, such as {quoted(example)}, and is "
        f"taken for {len(column.categories)} categories. Save the numbers alone or, if they are "
        f"labels, give {flag('kinds', {seen.name: 'categorical'})}."
    )


def numbered_groups(seen: Survey, column: Column) -> str | None:
    if (
        seen.role == "feature"
        or seen.kind
        or not (column.continuous and seen.whole)
        or seen.too_many
    ):
        return None
    option = flag("kinds", {seen.name: "categorical"})
    return (
        f"the {seen.role} {quoted(seen.name)} is taken for a quantity. If its "
        f"{len(seen.first_rows)} numbers name groups, give {option}."
    )


DOUBTS: list[Callable[[Survey, Column], str | None]] = [
    lost_groups,
    numbered_groups,
    sentinel,
    outlier,
    dates,
    units,
    identifiers,
]


def doubts(surveys: list[Survey], columns: list[Column]) -> Iterator[str]:
    pairs = sorted(zip(surveys, columns, strict=True), key=lambda pair: pair[0].role == "feature")
    for doubt in DOUBTS:
        found = {seen.name: text for seen, column in pairs if (text := doubt(seen, column))}
        texts, others = list(found.values())[:SPELT_OUT], list(found)[SPELT_OUT:]
        if others:
            texts[-1] += f" Likewise {listed(others)}."
        yield from map(warning, texts)
