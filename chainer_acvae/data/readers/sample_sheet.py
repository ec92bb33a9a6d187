"""Joins a sample sheet to a table of features, by the column that identifies the samples."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from chainer_acvae.core import AcvaeError, ambiguity, counted, flag, listed, quoted, warning
from chainer_acvae.data.readers.cells import Cells
from chainer_acvae.data.readers.table import ROW, UNNAMED, Table

IDENTIFYING = re.compile(r"(?i)id$|sample|subject|name$|barcode|^__index")
SPELLING = re.compile(r"[\W_]|^X(?=\d)|(?<!\d)0+(?=\d)")  # R puts an X before a digit
MOST_LACKING = 0.2  # of the samples; a sheet that lacks more may be cut off, or another study's
MOST_CANDIDATES = 12
AT_EACH_END = 12  # of the columns: text there may be identifiers, under any name


def joined(table: Table, sheet: Table, may_be_partial: bool) -> Table:
    """The table's rows, in its order. A row of the sheet may serve several."""
    chunks = list(sheet.chunks(sheet.columns))
    described = {name: _whole([chunk[name] for chunk in chunks]) for name in sheet.columns}
    key, sheet_key, names = _keys(table, sheet, described)
    known = _names(described[sheet_key])
    rows = _one_row_each(known, described, sheet.name)
    places = pd.Index(known[rows]).get_indexer(names)
    partners = pa.array(rows[places], mask=places < 0)
    added = {
        name: _in_decimals_of(table, cells)
        for name, cells in described.items()
        if name not in table.columns
    }

    def read(wanted: Sequence[str]) -> Iterator[pa.Table]:
        start, own = 0, [name for name in wanted if name not in added]
        for piece in table.read(own or [key]):
            chosen, start = partners[start : start + len(piece)], start + len(piece)
            if len(chosen) < len(piece):
                raise AcvaeError(f"{table.name} changed while it was being read")
            for name in filter(added.__contains__, wanted):
                piece = piece.append_column(name, added[name].take(chosen))
            yield piece.select([*wanted, ROW])

    by = quoted(key) if key == sheet_key else f"{quoted(key)} and its {quoted(sheet_key)}"
    notes = [*table.notes, *sheet.notes]
    notes.append(f"Joined {sheet.name} by {by}. The sheet's columns are not features.")
    if both := [n for n in described if n in table.columns and n != key and not UNNAMED.match(n)]:
        notes.append(f"Both files have {listed(both)}; the values of {table.name} are used.")
    if (alone := places < 0).any():
        whose = listed([name or "(no name)" for name in dict.fromkeys(names[alone])], 20)
        lacking = f"{counted(int(alone.sum()), 'sample')} of {table.name}"
        if may_be_partial or alone.mean() <= MOST_LACKING:
            notes.append(warning(f"{sheet.name} has no row for {lacking}: {whose}."))
        else:
            notes.append(
                ambiguity(
                    f"{sheet.name} covers only {(~alone).sum():,} of the {len(alone):,} samples of "
                    f"{table.name}, and lacks {whose}. If it is cut off, or is another study's, "
                    f"replace it. To drop those samples, give {flag('partial_sheet', True)}."
                )
            )
    if unused := list(known[np.delete(rows, places[~alone])]):
        lacking = f"{counted(len(unused), 'sample')} of the sheet"
        notes.append(f"{table.name} has no row for {lacking}: {listed(unused, 20)}.")
    return dataclasses.replace(
        table,
        name=f"{table.name} with {sheet.name}",
        columns=(*table.columns, *added),
        read=read,
        notes=tuple(notes),
        annotations=table.annotations | {key, *added},
        advice=None,
    )


def _whole(parts: list[Cells]) -> Cells:
    values, rows = pa.concat_arrays([p.as_given() for p in parts]), [p.rows for p in parts]
    return Cells(lambda: values, np.concatenate(rows), parts[0].column, parts[0].origin)


def _names(cells: Cells) -> np.ndarray:
    """With "" where one is missing."""
    codes, labels = cells.labels()
    return np.array([*labels, ""], object)[codes]


def _keys(table: Table, sheet: Table, described: dict[str, Cells]) -> tuple[str, str, np.ndarray]:
    """The two columns that share most names, and the table's names.

    Columns of one name come first. Row numbers would pair the rows by position, so never count.
    """
    theirs = {}
    for name, cells in described.items():
        if not (cells.are_fractions() or (UNNAMED.match(name) and cells.count_the_rows())):
            theirs[name] = set(_names(cells)) - {""}
    # A site or an outcome has far fewer values than the identifiers have.
    most = max(map(len, theirs.values()), default=0)
    least = max(0.5 * most, 0.2 * len(described[sheet.columns[0]]))
    theirs = {name: found for name, found in theirs.items() if len(found) > least}
    shared = [name for name in theirs if name in table.columns and not UNNAMED.match(name)]
    likely = [*shared, table.columns[0], *filter(IDENTIFYING.search, table.columns)]
    likely = list(dict.fromkeys([*likely[:MOST_CANDIDATES], *table.columns[1:2]]))
    first = next(table.chunks([*table.columns[:AT_EACH_END], *table.columns[-AT_EACH_END:]]))
    likely += [name for name, cells in first.items() if name not in likely and cells.are_words()]
    chunks = list(table.chunks(likely))
    cells_of = {name: _whole([chunk[name] for chunk in chunks]) for name in likely}
    ours = {name: _names(cells) for name, cells in cells_of.items() if not cells.are_fractions()}
    distinct = {name: set(names) for name, names in ours.items()}

    def rank(pair: tuple[str, str]) -> tuple[bool, bool, int]:
        name, other = pair
        is_numbering = bool(UNNAMED.match(name)) and cells_of[name].count_the_rows()
        return name == other and name in shared, not is_numbering, matches(name, other)

    def matches(name: str, other: str) -> int:
        return len(distinct[name] & theirs[other])

    def may_pair(name: str, other: str) -> bool:
        """Whole numbers, such as ages, can match by chance."""
        if name == other or cells_of[name].numbers is None:
            return matches(name, other) > 0
        is_identifier = IDENTIFYING.search(name) or len(distinct[name]) == len(ours[name])
        return bool(is_identifier) and 2 * matches(name, other) > len(distinct[name])

    if pairs := [pair for pair in itertools.product(ours, theirs) if may_pair(*pair)]:
        key, sheet_key = max(pairs, key=rank)
        return key, sheet_key, ours[key]
    if any(2 * len(found.intersection(table.columns)) > len(found) for found in theirs.values()):
        raise AcvaeError(
            f"the samples of {sheet.name} seem to be in columns of {table.name}: "
            f"give {flag('samples_in_columns', True)}"
        )
    if alike := _spelt_otherwise(distinct.values(), theirs.values()):
        raise AcvaeError(
            f"{table.name} and the sheet {sheet.name} spell their identifiers differently, as "
            f"{quoted(alike[0])} and {quoted(alike[1])}: make them the same. Spreadsheets drop "
            "leading zeros, and R changes names unless it is given check.names=FALSE"
        )
    mine = cells_of[next(iter(ours), likely[0])]
    other = described[next(iter(theirs), sheet.columns[0])]
    raise AcvaeError(
        f"{table.name} and the sheet {sheet.name} ({flag('samples')}) share no identifiers: "
        f"{quoted(mine.column)} begins {listed(mine.labels(3)[1])}, and the sheet's "
        f"{quoted(other.column)} begins {listed(other.labels(3)[1])}. Name the samples alike in "
        "both files, as rows are never paired by position"
    )


def _spelt_otherwise(
    ours: Iterable[set[str]], theirs: Iterable[set[str]]
) -> tuple[str, str] | None:
    """One name in both spellings, if most of two columns differ in no more than that."""

    def by_core(names: set[str]) -> dict[str, str]:
        return {SPELLING.sub("", name).casefold(): name for name in sorted(names)}

    for mine, other in itertools.product(map(by_core, ours), map(by_core, theirs)):
        alike = [
            (name, other[core]) for core, name in mine.items() if other.get(core, name) != name
        ]
        if 2 * len(alike) > len(mine):
            return alike[0]
    return None


def _one_row_each(known: np.ndarray, described: dict[str, Cells], source: str) -> np.ndarray:
    """The places of the rows that have a name. A row may be repeated, but not contradicted."""
    frame = pd.DataFrame({n: c.labels()[0] for n, c in described.items() if not UNNAMED.match(n)})
    frame = frame.set_axis(range(frame.shape[1]), axis=1).assign(name=known)
    names = frame[known != ""].drop_duplicates()["name"]
    if twice := list(names[names.duplicated()].unique()):
        raise AcvaeError(f"{source} has rows that differ for one sample: {listed(twice)}")
    return names.index.to_numpy()


def _in_decimals_of(table: Table, cells: Cells) -> pa.Array:
    """The joined table has one decimal mark, and the sheet may have another."""
    if cells.decimal != table.decimal and cells.are_fractions():
        return pa.array(cells.finite_numbers(), from_pandas=True)
    return cells.as_given()
