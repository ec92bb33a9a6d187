"""Which of a text file's first lines is its header, and what its columns are called."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from chainer_acvae.core import AcvaeError, Notice, counted, flag, listed
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.amounts import AMOUNT
from chainer_acvae.data.readers.cells import MISSING, NUMBER
from chainer_acvae.data.readers.text import Line

MOST_FURTHER_LINES = 3
NOT_MEASURED = re.compile(r"(?i)[<>]\s?.?LO[DQ]|n\.?d\.?$|b[dq]l$")


class Header(NamedTuple):
    cells: list[str]  # one for each column; some may be empty
    last_line: int  # that is not a row
    body: list[Line]
    notes: tuple[str, ...] = ()
    doubt: str = ""


def find_header(
    path: Path, lines: list[Line], separator: str, quoted: bool, given: list[str]
) -> Header:
    """`quoted` says that the file begins with a quote, as R's do. `given` are the user's names."""
    # A title fills few cells, even if a spreadsheet has padded it with separators.
    fullest = max(line.filled for line in lines)
    start = next(n for n, line in enumerate(lines) if 2 * line.filled > fullest)
    first, body = lines[start], lines[start + 1 :]
    check_size(path, 0, first.filled)
    width = Counter(len(line.cells) for line in body or [first]).most_common(1)[0][0]
    literal = {name for name in given if not name.endswith("*")}
    notes: tuple[str, ...]
    if given and not (literal & set(first.cells) and not _looks_like_a_row(first, body)):
        notes = (f"Took line {first.number} of {path} as its first row.",) if start else ()
        return Header(_named(path, given, width), first.number - 1, [first, *body], notes)
    if not body:
        raise AcvaeError(f"{path} has a header and no rows")
    notes = (f"Took line {first.number} of {path} as its header.",) if start else ()
    cells, regular = first.cells, [line for line in body if len(line.cells) == width]
    surplus = any(any(line.cells[len(cells) :]) for line in regular)
    if (
        surplus
        and len(cells) == width - 1
        and (quoted or separator != ",")
        and _have_row_names(regular)
    ):
        cells, surplus = ["", *cells], False  # as R's write.table leaves them
        notes += (f"The header of {path} is a cell short, so its first column has no name.",)
    if surplus or any(cells[width:]):
        raise AcvaeError(
            f"{path}: line {first.number} should be the header, but it has "
            f"{counted(len(cells), 'cell')} and the rows have {width}. Delete any title, "
            f"name every column, and put quotes round a cell that contains {separator!r}"
        )
    doubt = ""
    if _looks_like_a_row(first, regular):
        doubt = (
            "It seems to have no header: name its columns in order, as with "
            f"{flag('columns', 'a,b,site')}, or {flag('columns', 'x*,site')} for many"
        )
    return Header((cells + [""] * width)[:width], first.number, body, notes, doubt)


def without_units(path: Path, header: Header, absent: list[str]) -> Header:
    """Past further lines of the header, such as units or a questionnaire's questions."""
    for _ in range(MOST_FURTHER_LINES):
        line, *body = header.body
        if not (body and (units := _units(line, body, absent))):
            break
        note = f"Skipped line {line.number} of {path} as a second header ({listed(units[:3])})."
        header = Header(header.cells, line.number, body, (*header.notes, Notice(note)))
    return header


def _units(line: Line, body: list[Line], absent: list[str]) -> list[str]:
    """Its text over the columns of numbers; or nothing, if it could be a row."""
    units, like_a_row = [], 0
    rows = (row.cells for row in body if len(row.cells) >= len(line.cells))
    for cell, *below in zip(line.cells, *rows, strict=False):
        if cell in MISSING:
            continue
        values = [value for value in below if value not in MISSING][:20]
        is_like_others = cell in below or _shape(cell) in map(_shape, values)
        if is_like_others or _is_number(cell) or cell in absent or NOT_MEASURED.match(cell):
            like_a_row += 1
        elif 2 * sum(map(_is_number, values)) > len(values) and not AMOUNT.fullmatch(cell):
            units.append(cell)
    return units if len(set(units)) > 2 * like_a_row else []


def _shape(cell: str) -> str:
    """What identifiers such as P7 and P12 have in common."""
    return re.sub(r"\d+", "0", cell)


def _named(path: Path, given: list[str], width: int) -> list[str]:
    stars = [place for place, name in enumerate(given) if name.endswith("*")]
    if len(stars) == 1:
        place, count = stars[0], width - len(given) + 1
        filled = [f"{given[place][:-1]}{number}" for number in range(count)]
        given = [*given[:place], *filled, *given[place + 1 :]]
    if len(given) != width:
        raise AcvaeError(
            f"{flag('columns')} gives {counted(len(given), 'name')}, but {path} has {width:,}"
        )
    return given


def _is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell.replace(",", ".")))


def as_number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _is_number(cell) else None


def _have_row_names(rows: list[Line]) -> bool:
    names = {line.cells[0] for line in rows}
    measured = any(_is_number(name) and not name.isdecimal() for name in names)
    return len(names) == len(rows) and not measured


def _looks_like_a_row(first: Line, body: list[Line]) -> bool:
    """A number over each column of numbers, and over a column of labels one of them."""
    if first.cells[-2:] == [str(len(first.cells) - n) for n in (2, 1)]:  # as pandas numbers them
        return False
    alike = False
    for cell, *below in zip(first.cells, *(line.cells for line in body), strict=False):
        values = [value for value in below if value not in MISSING]
        if cell in MISSING or not values:
            continue
        if all(map(_is_number, values[:20])):
            if not _is_number(cell):
                return False
        elif cell not in values and 10 * len(set(values)) <= len(values):
            return False
        alike = alike or _is_number(cell) or cell in values
    return alike
