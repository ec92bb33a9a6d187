"""Columns that can be trained on, but are probably not what they are taken for."""

import re
from collections.abc import Callable, Iterator

from chainer_acvae.core import ambiguity, flag, leave_out, listed, quoted, warning
from chainer_acvae.data.prepare.decide import IDENTIFIER_NAME
from chainer_acvae.data.prepare.extremes import about_code
from chainer_acvae.data.prepare.survey import Survey
from chainer_acvae.data.readers import amounts
from chainer_acvae.data.readers.cells import Missing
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
    if seen.role != "nuisance" or not column.lost:
        return None
    return (
        f"{_all_dropped(seen, column)} Give {flag('missing', 'fill')} to keep those rows or, if "
        f"they all lack one column, {leave_out()}."
    )


def lost_labels(seen: Survey, column: Column) -> str | None:
    if seen.role == "nuisance" or not column.lost:
        return None
    return f"{_all_dropped(seen, column)} {flag('missing', 'fill')} keeps those rows."


def _all_dropped(seen: Survey, column: Column) -> str:
    return (
        f"every row whose {quoted(seen.name)} is {listed(column.lost, 20)} lacks a value and is "
        "dropped, so the model would not know of it."
    )


def sentinels(pairs: list[tuple[Survey, Column]], missing: Missing) -> Iterator[str]:
    """In a column of labels, such a code is one more label, and does no harm."""
    found: dict[str, dict[str, int]] = {}
    for seen, column in pairs:
        for end, other in (seen.ends, seen.ends[::-1]):
            is_code = column.continuous and end.is_sentinel(other)
            if is_code and (seen.name, end.value) not in missing.real:
                found.setdefault(end.value, {})[seen.name] = end.row
    for code, rows in found.items():
        where = f"apart from the other values, first in row {min(rows.values())}"
        in_range = (s.low <= float(code) <= s.high for s, _ in pairs if s.name not in rows)
        yield ambiguity(about_code(code, list(rows), where, missing, any(in_range)))


def outlier(seen: Survey, column: Column) -> str | None:
    for end, other in (seen.ends, seen.ends[::-1]):
        if column.continuous and end.is_outlier(other) and not end.is_sentinel(other):
            return (
                f"{quoted(seen.name)} is {end.value} in row {end.row}, so far from its other "
                "values that scaling flattens them. Correct it, or transform the column."
            )
    return None


def identifiers(seen: Survey, column: Column) -> str | None:
    if seen.role != "feature" or seen.kind or seen.measured:
        return None
    as_feature = flag("kinds", {seen.name: column.kind})
    cure = f"{leave_out(seen.name)}. If it is a feature, give {as_feature}."
    if UNNAMED.fullmatch(seen.name):
        return f"{quoted(seen.name)} has no name in the header. If it is a row index, {cure}"
    if not (seen.is_text or seen.whole) or len(seen.first_rows) <= 2:
        return None
    close = seen.is_text or seen.high - seen.low < 2 * seen.count
    varied = close and seen.variety >= NEARLY_ALL
    if varied or IDENTIFIER_NAME.search(seen.name) or ID_WORD.search(seen.name):
        return f"{quoted(seen.name)} may hold identifiers. If it does, {cure}"
    return None


def dates(seen: Survey, column: Column) -> str | None:
    labels = column.categories
    are_dates = 2 * sum(bool(DATE.fullmatch(label)) for label in labels) > len(labels)
    if seen.role != "feature" or seen.kind or not are_dates:
        return None
    return (
        f"{quoted(seen.name)} holds dates. Turn them into a number such as days, or "
        f"{leave_out(seen.name)}. To take each for a category, give "
        f"{flag('kinds', {seen.name: 'categorical'})}."
    )


def units(seen: Survey, column: Column) -> str | None:
    if seen.kind or not (example := amounts.example(column.categories)):
        return None
    return (
        f"{quoted(seen.name)} holds numbers with a unit or sign, such as {quoted(example)}. Save "
        f"the numbers alone or, if they are {len(column.categories)} labels, give "
        f"{flag('kinds', {seen.name: 'categorical'})}."
    )


def numbered_groups(seen: Survey, column: Column) -> str | None:
    may_be_groups = column.continuous and seen.whole and not seen.too_many
    if seen.role != "nuisance" or seen.kind or not may_be_groups:
        return None
    groups, quantity = (flag("kinds", {seen.name: kind}) for kind in ("categorical", "gaussian"))
    return (
        f"the nuisance {quoted(seen.name)} has {len(seen.first_rows)} whole numbers. If they "
        f"name groups, give {groups}. If they are a quantity, give {quantity}."
    )


# Each with how it is told: an ambiguity stops a new run, and a warning does not.
DOUBTS: list[tuple[Callable[[Survey, Column], str | None], Callable[[str], str]]] = [
    (lost_groups, ambiguity),
    (numbered_groups, ambiguity),
    (dates, ambiguity),
    (units, ambiguity),
    (identifiers, ambiguity),
    (lost_labels, warning),
    (outlier, warning),
]


def doubts(surveys: list[Survey], columns: list[Column], missing: Missing) -> Iterator[str]:
    pairs = sorted(zip(surveys, columns, strict=True), key=lambda pair: pair[0].role == "feature")
    yield from sentinels(pairs, missing)
    for doubt, told_as in DOUBTS:
        found = {seen.name: text for seen, column in pairs if (text := doubt(seen, column))}
        texts, others = list(found.values())[:SPELT_OUT], list(found)[SPELT_OUT:]
        if others:
            texts[-1] += f" Likewise {listed(others)}."
        yield from map(told_as, texts)
