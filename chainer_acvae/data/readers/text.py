"""A text file, or a sheet turned into one, and its first lines."""

import codecs
import csv
import io
import itertools
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from chainer_acvae.core import AcvaeError, flag
from chainer_acvae.data.limits import MAX_TEXT_BYTES

LINE_BYTES = 2**21  # no row may be longer
SAMPLE_LINES = 500
TAIL_BYTES = 2**16


class NotText(AcvaeError):
    pass


class Text(NamedTuple):
    path: Path
    encoding: str | None = None
    content: bytes | None = None  # instead of the file's

    def open(self) -> pa.NativeFile:
        return pa.input_stream(self.path if self.content is None else pa.py_buffer(self.content))

    @property
    def codec(self) -> str:
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name

    def undecodable(self) -> NotText:
        return NotText(
            f"{self.path} is not {self.encoding or 'UTF-8'} text: name its encoding, as with "
            f"{flag('encoding', 'cp1252')} for Excel's CSV, or utf-16 for its Unicode text"
        )

    def sample(self) -> str:
        path = self.path
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise AcvaeError(
                f"{path} is larger than {MAX_TEXT_BYTES // 2**30} GiB, the limit for a text file: "
                "save it as Parquet, or take a sample of the rows"
            )
        try:
            with self.open() as file:
                head = file.read(LINE_BYTES)
            text = codecs.getincrementaldecoder(self.codec)().decode(head)
        except UnicodeError:
            raise self.undecodable() from None
        except OSError as error:
            raise AcvaeError(f"cannot read {path}: {error}") from None
        if "\0" in text:
            raise self.undecodable()
        if self.codec != "utf-8-sig" and head.startswith(codecs.BOM_UTF8):
            raise AcvaeError(
                f"{path} is marked as UTF-8, not {self.encoding}: give {flag('encoding', 'utf-8')}"
            )
        if len(head) < LINE_BYTES:
            return text
        whole_lines = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
        if len(whole_lines.splitlines()) < 2:
            raise AcvaeError(
                f"{path}: its first two lines are over the limit of {LINE_BYTES:,} bytes"
            )
        return whole_lines

    def unfinished_end(self) -> str:
        """The last lines, if the very last has no line end. A compressed file has its own check."""
        with self.open() as file:
            if not file.seekable():
                return ""
            file.seek(max(0, file.size() - TAIL_BYTES))
            end = file.read().decode(self.codec, "ignore")
        return "" if end.endswith(("\n", "\r")) else end


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def first_lines(sample: str, separator: str) -> list[Line]:
    """The first lines that are not blank."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    lines = []
    try:
        for cells in itertools.islice(reader, SAMPLE_LINES):
            cells = cells[:-1] if separator == " " and cells[-1:] == [""] else cells
            lines.append(Line(reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error:  # a huge cell: the wrong separator, or a quote that Arrow will report
        pass
    return [line for line in lines if line.filled]
