"""A text file as a table. The first lines show the separator, the header and the decimal mark."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from chainer_acvae.core import AcvaeError, Config, ambiguity, flag, items, quoted
from chainer_acvae.data.readers.cells import AMBIGUOUS, MISSING
from chainer_acvae.data.readers.header import Header, as_number, find_header, without_units
from chainer_acvae.data.readers.table import ROW, Table, column_names, two_columns
from chainer_acvae.data.readers.text import SAMPLE_LINES, Line, Text, first_lines
from chainer_acvae.data.readers.text_rows import TextRows

SEPARATORS = "\t;,|"  # the first wins a tie, since commas also occur inside numbers
SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
LEAST_OTHERS = 5  # cells, to show what the last one should look like
FRACTION = re.compile(r"[+-]?\d*[.,]\d+")
QUOTED_AND_SPACED = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # a header of R's write.table


def open_delimited(text: Text, reading: Config) -> Table:
    path, sample = text.path, text.sample()
    if sample.startswith("!Series_"):
        raise AcvaeError(
            f"{path} is a GEO series matrix: save it without the lines that begin with '!', and "
            f"give {flag('samples_in_columns', True)}, with a sample sheet as {flag('samples')}"
        )
    separator, lines = _split(sample, SEPARATORS if text.content is None else ",")
    if not lines:
        raise AcvaeError(f"{path} is empty")
    header = find_header(path, lines, separator, sample.startswith('"'), items(reading.columns))
    if header.doubt:
        _refuse_other_separator(path, lines, header, separator)
        if reading.samples_in_columns and all(map(FRACTION.match, header.cells[1:])):
            raise AcvaeError(f"{path} seems to have no header: add a row that names the samples")
    elif not reading.samples_in_columns:  # whose first row may well be labels
        codes = [code.rpartition("=")[2] for code in items(reading.na_values)]
        header = without_units(path, header, [*items(reading.na_values), *codes])
    used = {n for line in header.body for n, cell in enumerate(line.cells) if cell}
    places: dict[str, list[int]] = {}
    for place, name in enumerate(column_names(header.cells)):
        if header.cells[place] or place in used:
            places.setdefault(name, []).append(place)
    names = [f" {place}" for place in range(len(header.cells))]  # a user's never start with a space
    for name, (first, *_) in places.items():
        names[first] = name
    twins = [(name, place) for name, (_, *others) in places.items() for place in others]
    rows = TextRows(
        text, separator, header.last_line, names, separator != " " and f'{separator} "' in sample
    )

    def read(wanted: Sequence[str]) -> Iterator[pa.Table]:
        doubled = [(name, place) for name, place in twins if name in wanted]
        for piece in rows.pieces():
            for name, place in doubled:
                if not pc.utf8_trim_whitespace(piece[name]).equals(
                    pc.utf8_trim_whitespace(piece[place])
                ):
                    raise two_columns(str(path), name)
            yield piece if 2 * len(wanted) > len(names) else piece.select([*wanted, ROW])

    notes = [*header.notes, *(f"{path} has the column {name!r} twice." for name, _ in twins[:3])]
    if (cell := _cut_cell(text, header, separator)) is not None:
        notes.append(
            ambiguity(
                f"{path} seems to be cut off inside its last cell: {quoted(header.cells[-1])} is "
                f"{quoted(cell)} in that row alone, and the line has no end. Copy the file again "
                "or, if it is whole, end it with a line break."
            )
        )
    decimal = _decimal_mark(header.body, separator)
    return Table(str(path), tuple(places), read, decimal, notes=tuple(notes), doubt=header.doubt)


def _cut_cell(text: Text, header: Header, separator: str) -> str | None:
    """The last cell, if it is only the start of a value such as the others in its column."""
    end = "\n".join(text.unfinished_end().splitlines()[1:][-SAMPLE_LINES:])
    lines = first_lines(end, separator)
    if not lines or len(lines[-1].cells) != len(header.cells):
        return None
    last = lines[-1].cells
    rows = {tuple(line.cells) for line in (*header.body, *lines) if len(line.cells) == len(last)}
    cell, others = last[-1], Counter(row[-1] for row in rows - {tuple(last)})
    if cell in others or others.total() < LEAST_OTHERS:
        return None
    lengths = {len(other) for other in others if other not in MISSING}
    is_shortest = len(cell) < min(lengths, default=0)
    numbers = [number for number in map(as_number, others) if number is not None]
    if 2 * len(numbers) <= len(others):
        longer = [count for other, count in others.items() if other.startswith(cell)]
        is_cut = bool(longer) and (is_shortest or max(longer) > 1)
    elif (number := as_number(cell)) is None or not cell[-1].isdecimal():
        is_cut = cell == "" or cell.endswith(("-", ".", ","))
    else:
        is_cut = is_shortest and (len(lengths) == 1 or not min(numbers) <= number <= max(numbers))
    return cell if is_cut else None


def _split(sample: str, separators: str) -> tuple[str, list[Line]]:
    """The separator, and the first lines split by it. Spaces are the last resort."""
    candidates = {separator: first_lines(sample, separator) for separator in separators}
    best = max(separators, key=lambda separator: _regularity(candidates[separator]))
    regular = _regularity(candidates[best])
    if separators[1:]:
        spaced = first_lines(sample, " ")
        by_spaces = _regularity(spaced)
        fits_better = by_spaces > 2 * regular and by_spaces >= max(2, 0.9 * len(spaced))
        if QUOTED_AND_SPACED.match(sample) or fits_better:
            return " ", spaced
    return (best, candidates[best]) if regular else (",", candidates[","])


def _refuse_other_separator(path: Path, lines: list[Line], header: Header, separator: str) -> None:
    """A header with a separator of its own passes for a title, and the first row for the header."""
    width = len(header.cells)
    for line in (line for line in lines if line.number < header.last_line):
        text = separator.join(line.cells)
        for other in (other for other in SEPARATOR_NAMES if other != separator):
            if other in text and len(text.split(other)) in (width - 1, width):
                raise AcvaeError(
                    f"{path}: the header and the rows have different separators, "
                    f"{SEPARATOR_NAMES[other]} in line {line.number} and "
                    f"{SEPARATOR_NAMES[separator]} below it. Give the header the rows' separator"
                )


def _regularity(lines: list[Line]) -> int:
    """How many lines split into the same number of cells."""
    return max(Counter(len(line.cells) for line in lines if line.cells[1:]).values(), default=0)


def _decimal_mark(lines: list[Line], separator: str) -> str | None:
    if separator == ",":
        return "."
    votes = Counter(
        match[1]
        for line in lines
        for cell in line.cells
        if (match := re.fullmatch(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?", cell))
        and not re.match(AMBIGUOUS, cell)
    )
    if votes:
        return votes.most_common(1)[0][0]
    return None if separator == ";" else "."
