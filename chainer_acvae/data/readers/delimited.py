"""CSV and TSV files. The first lines show the separator and the header; Arrow reads the rest."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chainer_acvae.core import AcvaeError, counted, quoted
from chainer_acvae.data.limits import MAX_TEXT_BYTES, check_size
from chainer_acvae.data.readers.cells import AMBIGUOUS
from chainer_acvae.data.readers.table import ROW, Table, column_names, numbered

SEPARATORS = "\t;,|"  # the first wins a tie, since commas also occur inside numbers
BLOCK_BYTES = 2**21  # no row may be longer
SAMPLE_LINES = 500


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def open_delimited(path: Path) -> Table:
    sample = _sample(path)
    candidates = {separator: _lines(sample, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda separator: _regularity(candidates[separator]))
    if not _regularity(candidates[separator]):
        separator = ","
    lines = candidates[separator]
    if not lines:
        raise AcvaeError(f"{path} is empty")
    # A title fills few cells, even if a spreadsheet has padded it with separators.
    fullest = max(line.filled for line in lines)
    start = next(n for n, line in enumerate(lines) if 2 * line.filled > fullest)
    header, body = lines[start], lines[start + 1 :]
    if not body:
        raise AcvaeError(f"{path} has a header and no rows")
    check_size(path, 0, header.filled)
    width = Counter(len(line.cells) for line in body).most_common(1)[0][0]
    used = sorted({n for line in (header, *body) for n, cell in enumerate(line.cells) if cell})
    regular = [line for line in body if len(line.cells) == width]
    if any(header.cells[width:]) or any(any(line.cells[len(header.cells) :]) for line in regular):
        raise AcvaeError(
            f"{path}: line {header.number} should be the header, but it has "
            f"{counted(len(header.cells), 'cell')} and the rows have {width}. Delete any title, "
            f"name every column, and put quotes round a cell that contains {separator!r}"
        )
    names = column_names(header.cells + [""] * width)
    columns = {names[n]: n for n in used if n < width}
    reader = _Reader(path, separator, header.number, width, f'{separator} "' in sample)

    def read(wanted: Sequence[str]) -> Iterator[pa.Table]:
        for piece in reader.pieces():
            piece = piece.select([*(columns[name] for name in wanted), width])
            yield piece.rename_columns([*wanted, ROW])

    notes = (f"Took line {header.number} of {path} as its header.",) if start else ()
    decimal = _decimal_mark(body, separator)
    return Table(str(path), tuple(names[n] for n in used if n < width), read, decimal, notes=notes)


class _Reader(NamedTuple):
    path: Path
    separator: str
    header_line: int
    width: int
    spaces_before_quotes: bool  # Arrow then takes the quotes for text

    def pieces(self) -> Iterator[pa.Table]:
        """Every cell as text, so that 007 stays 007. Rows are numbered as in a spreadsheet."""
        names, ragged = [f"#{n}" for n in range(self.width)], []

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.separator, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES,
            skip_rows=self.header_line,
            column_names=names,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        row = self.header_line + 1
        try:
            with pyarrow.csv.open_csv(self.path, reading, parsing, as_text) as batches:
                for batch in batches:
                    yield self._tidied(numbered(pa.table(batch), row))
                    row += len(batch)
        except (pa.ArrowException, OSError) as error:
            if ragged:
                raise AcvaeError(
                    f"{self.path}, row {ragged[0].number}: {quoted(ragged[0].text)} has "
                    f"{counted(ragged[0].actual_columns, 'cell')}, and the header has {self.width}"
                ) from None
            if "UTF8" in str(error):
                raise _not_text(self.path) from None
            raise AcvaeError(
                f"cannot read {self.path} past row {row - 1}; it is damaged, a quote is left "
                f"open, or a row is over {BLOCK_BYTES:,} bytes ({error})"
            ) from None

    def _tidied(self, piece: pa.Table) -> pa.Table:
        """Without its blank rows."""
        for place in range(self.width):
            self._refuse_swallowed_rows(piece[place].combine_chunks(), piece[ROW])
        blank = np.arange(len(piece))
        for place in range(self.width):
            if not len(blank):
                break
            cells = pc.utf8_trim_whitespace(piece[place].take(blank))
            blank = blank[pc.equal(cells, "").to_numpy()]
        if len(blank):
            piece = piece.take(np.delete(np.arange(len(piece)), blank))
        if self.spaces_before_quotes:
            texts = [
                pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in piece.columns[:-1]
            ]
            piece = pa.table([*texts, piece[ROW]], piece.column_names)
        return piece

    def _refuse_swallowed_rows(self, cells: pa.Array, rows: pa.ChunkedArray) -> None:
        """A stray quote can make one cell of several rows, and leave the count of cells right."""
        text = bytes(cells.buffers()[2])  # far quicker to search than the cells
        if b"\n" not in text and b"\r" not in text:
            return
        for cell, row in zip(cells.to_pylist(), rows.to_pylist(), strict=True):
            counts = [line.count(self.separator) for line in re.split("\r\n?|\n", cell)]
            ends = counts[1:] and counts[0] + counts[-1]  # the two halves of a row
            if self.width - 1 in (*counts[1:], ends):
                raise AcvaeError(f"{self.path}, row {row}: a quote is left open")


def _sample(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise AcvaeError(
            f"{path} is larger than {MAX_TEXT_BYTES // 2**30} GiB, the limit for a text file: "
            "save it as Parquet, or take a sample of the rows"
        )
    try:
        with pa.input_stream(path) as file:
            head = file.read(BLOCK_BYTES)
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        raise _not_text(path) from None
    except OSError as error:
        raise AcvaeError(f"cannot read {path}: {error}") from None
    if "\0" in text:
        raise _not_text(path)
    if len(head) < BLOCK_BYTES:
        return text
    whole_lines = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    if len(whole_lines.splitlines()) < 2:
        raise AcvaeError(f"{path}: its first two lines are over the limit of {BLOCK_BYTES:,} bytes")
    return whole_lines


def _not_text(path: Path) -> AcvaeError:
    return AcvaeError(f"{path} is not UTF-8 text: save it again with that encoding (CSV UTF-8)")


def _lines(sample: str, separator: str) -> list[Line]:
    """The first lines that are not blank."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    lines = []
    try:
        for cells in itertools.islice(reader, SAMPLE_LINES):
            lines.append(Line(reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error:  # a huge cell: the wrong separator, or a quote that Arrow will report
        pass
    return [line for line in lines if line.filled]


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
