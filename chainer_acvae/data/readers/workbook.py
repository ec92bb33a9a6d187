"""An Excel workbook's first sheet, under the rules of its CSV."""

import dataclasses
import re
import zipfile
import zlib
from pathlib import Path

import pandas as pd
from openpyxl.utils import range_boundaries

from chainer_acvae.core import AcvaeError, Config, listed, quoted, refusing
from chainer_acvae.data import former
from chainer_acvae.data.limits import MAX_WORKBOOK_BYTES
from chainer_acvae.data.readers.delimited import open_delimited
from chainer_acvae.data.readers.table import Table
from chainer_acvae.data.readers.text import Text

MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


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
    name, notes = str(path), []
    if others:
        name = f"{path}'s first sheet"
        notes.append(f"Read the first sheet of {path}, {quoted(first)}.")
    ranges = [] if former.RULES.get() else [cells.decode() for cells in merged]
    if ranges and sheet.size and (filled := _fill(sheet, ranges, not reading.columns)):
        notes.append(f"A merged cell's value holds for all its cells: {listed(filled, 3)}.")
    content = sheet.to_csv(header=False, index=False).encode()
    table = open_delimited(Text(path, content=content), reading)
    return dataclasses.replace(table, name=name, notes=(*notes, *table.notes))


def _fill(sheet: pd.DataFrame, merged: list[str], has_header: bool) -> list[str]:
    """Gives the ranges that it filled. Those of the header, titles and footnotes stay."""
    cells_in_row = (sheet != "").sum(axis=1).to_numpy()
    width = cells_in_row.max()
    top_row = 1 + (2 * cells_in_row > width).argmax()
    first_row = top_row + 1 if has_header else top_row
    filled = []
    for cells in sorted(merged, key=range_boundaries):
        left, top, right, bottom = range_boundaries(cells)
        if first_row <= top <= len(sheet) and left <= sheet.shape[1] and right - left + 1 < width:
            sheet.iloc[top - 1 : bottom, left - 1 : right] = sheet.iat[top - 1, left - 1]
            filled.append(cells)
    return filled
