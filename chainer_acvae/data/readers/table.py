"""A table from any source, read a chunk at a time so that only the result takes memory."""

import contextlib
import dataclasses
import re
from collections import Counter, UserDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chainer_acvae.core import AcvaeError, Config, flag, items, listed, quoted, suggestion
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.amounts import markers_in
from chainer_acvae.data.readers.cells import MISSING, NUMBER, Cells, Missing, Origin
from chainer_acvae.data.readers.chunk import Chunk
from chainer_acvae.data.readers.names import assignments, found, named

CELLS_AT_ONCE = 2**21
CELLS_REMEMBERED, ROWS_REMEMBERED = 2**26, 2**18
ROW = ""  # the column of row numbers; no column of a user's has an empty name
UNNAMED = re.compile(r"(column \d+|Unnamed: \d+|\.\.\.\d+)$")  # as we, pandas and readr call one


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    # Gives the named columns and ROW, in pieces of any length. It is called once per pass.
    read: Callable[[Sequence[str]], Iterable[pa.Table]]
    decimal: str | None = "."  # None if the file does not show which mark it uses
    measured: frozenset[str] = frozenset()  # an array's columns: never codes or identifiers
    notes: tuple[str, ...] = ()
    missing: Missing = Missing()
    annotations: frozenset[str] = frozenset()  # never features: a sample sheet's columns, and names
    doubt: str = ""  # about the header, to add to whatever goes wrong with a column's name
    advice: Callable[[str], str] | None = None  # on where a column that it lacks may be

    def __post_init__(self) -> None:
        check_size(self.name, 0, len(self.columns))
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise two_columns(self.name, repeated[0])

    def require(self, names: Iterable[str], purpose: str = "", preface: str = "") -> None:
        present = set(self.columns)
        wanted = list(names)
        for name in wanted:
            if name not in present:
                spare = sorted(present.difference(wanted))
                hint = f"; {suggestion(name, spare, 'its other columns')}" if spare else ""
                absence = f"{self.name} has no column {quoted(name)}"
                hint = f". {self.doubt}" if self.doubt else hint
                with contextlib.suppress(AcvaeError):  # its rows may be unreadable too
                    if self.advice and (advice := self.advice(name)):
                        hint += f" {advice}" if hint.endswith("?") else f". {advice}"
                raise AcvaeError(preface + absence + purpose + hint)

    def read_as(self, config: Config, codes_by_column: bool = True) -> "Table":
        """With the user's choices of what is missing, and what is not."""
        real = set()
        for columns, text in self.assignments(config.not_missing):
            if not (columns and text and (text in MISSING or re.match(NUMBER, text))):
                example = flag("not_missing", {"region": "NA"})
                choices = listed(MISSING[1:], len(MISSING))
                raise AcvaeError(
                    f"give a column, and a number or one of {choices}, as in {example}: "
                    f"not {quoted(text)}"
                )
            real |= {(name, text) for name in found(columns, self.columns)}
        pairs = [("", given) for given in config.na_values]
        if codes_by_column:
            pairs = self.assignments(config.na_values)
        everywhere: list[str] = []
        by_column: dict[str, list[str]] = defaultdict(list)
        for columns, text in pairs:
            codes = markers_in([text], self.decimal)
            if not columns:
                everywhere += codes
            for name in found(columns, self.columns):
                by_column[name] += codes
        missing = Missing(tuple(everywhere), by_column, frozenset(real), config.na_values)
        return dataclasses.replace(self, missing=missing)

    def assignments(self, values: Iterable[str]) -> list[tuple[str, str]]:
        return [pair for given in values for pair in assignments(given, self.columns)]

    def require_assigned(self, config: Config, setting: str) -> None:
        """A later file may lack a column that training named, so `read_as` cannot insist."""
        for columns, _ in self.assignments(getattr(config, setting)):
            self.matching(columns, flag(setting))

    def renamed(self, names: Mapping[str, str]) -> "Table":
        before = {new: old for old, new in names.items()}

        def read(wanted: Sequence[str]) -> Iterator[pa.Table]:
            for piece in self.read([before.get(name, name) for name in wanted]):
                yield piece.rename_columns([names.get(name, name) for name in piece.column_names])

        columns = tuple(names.get(name, name) for name in self.columns)
        return dataclasses.replace(self, columns=columns, read=read)

    def matching(self, given: str, option: str) -> list[str]:
        """The columns meant by a name, by names with commas between, or by a pattern such as x*."""
        if named(given, self.columns) not in self.columns:
            absent = [part for part in items([given]) if not found(part, self.columns)]
            self.require(absent, f" for {option}")
        return found(given, self.columns)

    def chunks(
        self, names: Sequence[str], numeric: Collection[str] = (), size: int = 0
    ) -> Iterator[dict[str, Cells]]:
        """They are cut by rows, so that sums over them do not depend on the file's format."""
        names = list(dict.fromkeys(names))
        self.require(names)
        size = size or rows_at_once(len(names))
        origin = Origin(self.name, self.decimal, self.missing)
        rows, chunk = 0, Chunk(names, size, origin, numeric)
        for piece in self.read(names):
            rows += len(piece)
            check_size(self.name, rows, len(names))
            while len(piece):
                fitting, piece = piece[: size - chunk.size], piece[size - chunk.size :]
                chunk.add(fitting, fitting[ROW].to_numpy())
                if chunk.size == size:
                    yield chunk.cells()
                    chunk = Chunk(names, size, origin, numeric)
        if not rows:
            raise AcvaeError(f"{self.name} has no rows")
        if chunk.size:
            yield chunk.cells()


class Parsed:
    """Some columns of a table, in chunks. They are parsed once, if they are few enough to hold."""

    def __init__(
        self, table: Table, names: list[str], numeric: Collection[str], subject: str | None
    ) -> None:
        """`subject` is the column to split by."""
        self.table, self.names, self._numeric, self._subject = table, names, numeric, subject
        self._held: list[dict[str, Cells]] = []
        if subject:
            table.require([subject], f" for {flag('split_by')}")

    def __iter__(self) -> Iterator[dict[str, Cells]]:
        if self._held:
            yield from self._held
            return
        names = [*self.names, self._subject] if self._subject else self.names
        held: list[dict[str, Cells]] = []
        rows, most_rows = 0, min(ROWS_REMEMBERED, CELLS_REMEMBERED // len(names))
        for chunk in self.table.chunks(names, self._numeric, rows_at_once(len(self.names))):
            rows += len(chunk[names[0]])
            held = [*held, chunk] if rows <= most_rows else []
            yield chunk
        self._held = held

    def forget(self) -> None:
        self._held = []


class Rows(NamedTuple):
    """Some of a table's rows."""

    parsed: Parsed
    chosen: np.ndarray

    def chunks(self) -> Iterator[Mapping[str, Cells]]:
        start = 0
        for chunk in self.parsed:
            stop = start + len(chunk[self.parsed.names[0]])
            if stop > len(self.chosen):
                break
            yield _Chosen(chunk, self.chosen[start:stop])
            start = stop
        if stop != len(self.chosen):
            raise AcvaeError(f"{self.parsed.table.name} changed while it was being read")


class _Chosen(UserDict[str, Cells]):
    """Picks a column's rows when it is asked for, so that no second chunk is held."""

    def __init__(self, chunk: dict[str, Cells], chosen: np.ndarray) -> None:
        self.data, self._chosen = chunk, chosen

    def __getitem__(self, name: str) -> Cells:
        return self.data[name].only(self._chosen)


def two_columns(source: str, name: str) -> AcvaeError:
    return AcvaeError(f"{source} has two columns named {quoted(name)}, whose values differ")


def rows_at_once(columns: int) -> int:
    return max(1024, CELLS_AT_ONCE // columns)


def numbered(piece: pa.Table, first: int) -> pa.Table:
    return piece.append_column(ROW, pa.array(np.arange(first, first + len(piece))))


def column_names(header: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(name).strip() or f"column {n}" for n, name in enumerate(header, 1))


def in_memory(name: str, content: pa.Table) -> Table:
    return Table(name, tuple(content.column_names), lambda n: [numbered(content.select(n), 1)])
