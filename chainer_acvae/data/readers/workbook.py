"""An Excel workbook's first sheet, under the rules of its CSV."""

import dataclasses
import re
import zipfile
import zlib
from pathlib import Path

import pandas as pd

from chainer_acvae.core import AcvaeError, Config, listed, quoted, refusing, warning
from chainer_acvae.data.limits import MAX_WORKBOOK_BYTES
from chainer_acvae.data.readers.delimited import open_delimited
from chainer_acvae.data.readers.table import Table
from chainer_acvae.data.readers.text import Text

MERGED = re.compile(rb'mergeCell ref="([A-Z]+(\d+):[A-Z]+(\d+))"')


def open_workbook(path: Path, reading: Config) -> Table:
    causes = zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError, OSError
    with refusing(f"{path} is damaged, or is not an Excel workbook", *causes):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES // 2**20} MiB"
                raise AcvaeError(f"{path} unpacks to more than {limit}: save the sheet as CSV")
            with pd.ExcelFile(path, engine="openpyxl") as book:
                sheet = pd.read_excel(book, header=None, dtype=object, na_filter=False)
                first, *others = book.sheet_names
                # openpyxl lists merged cells only if it holds an object for every cell.
                merged = MERGED.findall(archive.read(book.book.worksheets[0]._worksheet_path))
    content = sheet.to_csv(header=False, index=False).encode()
    table = open_delimited(Text(path, content=content), reading)
    if merged:
        table = dataclasses.replace(table, notes=(*table.notes, *_of_merged(table, merged)))
    if not others:
        return table
    notes = f"Read the first sheet of {path}, {quoted(first)}.", *table.notes
    return dataclasses.replace(table, name=f"{path}'s first sheet", notes=notes)


def _of_merged(table: Table, merged: list[tuple[bytes, bytes, bytes]]) -> list[str]:
    """They are not filled in, as stored runs must find the same rows in their files."""
    first_row = next(table.chunks(table.columns[:1]))[table.columns[0]].rows[0]
    by_row = sorted((int(top), int(bottom), name.decode()) for name, top, bottom in merged)
    if not (ranges := [name for _, bottom, name in by_row if bottom >= first_row]):
        return []
    return [
        warning(
            f"{table.name} has merged cells ({listed(ranges, 3)}), and all but the first of each "
            "are read as missing. Unmerge them, and fill in every row."
        )
    ]
