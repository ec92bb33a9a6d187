"""The rows of a text file, with every cell as text so that 007 stays 007."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chainer_acvae.core import AcvaeError, counted, quoted
from chainer_acvae.data.readers.table import CELLS_AT_ONCE, ROW, numbered
from chainer_acvae.data.readers.text import LINE_BYTES, Text

# Each block costs time for each column, so wide tables get larger ones; but Arrow holds 32 of them.
BLOCK_BYTES_PER_COLUMN = 1600


class TextRows(NamedTuple):
    text: Text
    separator: str
    skipped_lines: int
    names: list[str]
    spaces_before_quotes: bool  # Arrow then takes the quotes for text

    def pieces(self) -> Iterator[pa.Table]:
        """Rows are numbered as in a spreadsheet."""
        try:
            yield from map(self._tidied, self._spaced() if self.separator == " " else self._split())
        except UnicodeError:
            raise self.text.undecodable() from None

    def _ragged(self, row: int, line: str, cells: int) -> AcvaeError:
        return AcvaeError(
            f"{self.text.path}, row {row}: {quoted(line)} has {counted(cells, 'cell')}, "
            f"and the header has {len(self.names)}"
        )

    def _damaged(self, row: int, error: Exception) -> AcvaeError:
        return AcvaeError(
            f"cannot read {self.text.path} past row {row}; it is damaged, a quote is left "
            f"open, or a row is over {LINE_BYTES:,} bytes ({error})"
        )

    def _split(self) -> Iterator[pa.Table]:
        ragged = []

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.separator, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=max(LINE_BYTES, BLOCK_BYTES_PER_COLUMN * len(self.names)),
            skip_rows=self.skipped_lines,
            column_names=self.names,
            encoding=self.text.codec.removesuffix("-sig"),
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string()))
        row = self.skipped_lines + 1
        try:
            with pyarrow.csv.open_csv(self.text.open(), reading, parsing, as_text) as batches:
                for batch in batches:
                    self._refuse_swallowed_rows(batch.columns, row)
                    yield numbered(pa.Table.from_batches([batch]), row)
                    row += len(batch)
        except (pa.ArrowException, OSError) as error:
            if ragged:
                raise self._ragged(
                    ragged[0].number, ragged[0].text, ragged[0].actual_columns
                ) from None
            if "UTF8" in str(error):
                raise self.text.undecodable() from None
            raise self._damaged(row - 1, error) from None

    def _spaced(self) -> Iterator[pa.Table]:
        """Arrow cannot take a run of spaces for one separator."""
        width, row = len(self.names), self.skipped_lines + 1
        with io.TextIOWrapper(self.text.open(), self.text.codec, newline="") as file:
            lines = (line.strip(" \r\n") + "\n" for line in itertools.islice(file, row - 1, None))
            reader = csv.reader(lines, delimiter=" ", skipinitialspace=True, strict=True)
            try:
                while rows := list(itertools.islice(reader, 1 + CELLS_AT_ONCE // width)):
                    for number, cells in enumerate(rows, row):
                        if cells and len(cells) != width:
                            raise self._ragged(number, " ".join(cells), len(cells))
                    by_column = zip(*(cells or [""] * width for cells in rows), strict=True)
                    columns = [pa.array(column, pa.string()) for column in by_column]
                    self._refuse_swallowed_rows(columns, row)
                    yield numbered(pa.table(columns, self.names), row)
                    row += len(rows)
            except (csv.Error, OSError) as error:
                raise self._damaged(self.skipped_lines + reader.line_num - 1, error) from None

    def _tidied(self, piece: pa.Table) -> pa.Table:
        """Without its blank rows."""
        blank = np.arange(len(piece))
        for place in range(len(self.names)):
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

    def _refuse_swallowed_rows(self, columns: list[pa.Array], first_row: int) -> None:
        """A stray quote can make one cell of several rows, and leave the count of cells right."""
        if not _has_line_ends(pa.concat_arrays(columns)):
            return
        for cells in filter(_has_line_ends, columns):
            for row, cell in enumerate(cells.to_pylist(), first_row):
                counts = [line.count(self.separator) for line in re.split("\r\n?|\n", cell)]
                halves = counts[0] + counts[-1]  # of a row
                if len(counts) > 1 and len(self.names) - 1 in (*counts[1:], halves):
                    raise AcvaeError(f"{self.text.path}, row {row}: a quote is left open")


def _has_line_ends(cells: pa.Array) -> bool:
    text = bytes(cells.buffers()[2] or b"")  # far quicker to search than the cells
    return b"\n" in text or b"\r" in text
