"""A table from any source, read a chunk at a time so that only the result takes memory."""

import contextlib
import dataclasses
import fnmatch
import re
from collections import Counter, UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chainer_acvae.core import AcvaeError, Config, flag, items, listed, quoted, suggestion
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.amounts import markers_in
from chainer_acvae.data.readers.cells import MISSING, Cells, Origin
from chainer_acvae.data.readers.wide import WideChunk

CELLS_AT_ONCE = 2**21
WIDE, CELLS_REMEMBERED = 512, 2**26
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
    absent: tuple[str, ...] = ()  # as in `Origin`
    not_missing: frozenset[tuple[str, str]] = frozenset()  # likewise
    annotations: frozenset[str] = frozenset()  # never features: a sample sheet's columns, and names
    verbatim: frozenset[str] = frozenset()  # columns whose numbers must stay as they are written
    memory: "Memory | None" = None  # only if every pass reads the same columns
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
                        hint += f"{'' if hint.endswith('?') else '.'} {advice}"
                raise AcvaeError(preface + absence + purpose + hint)

    def read_as(self, config: Config) -> "Table":
        """With the user's choices of what is missing, and what is not."""
        labels = set()
        for given in config.not_missing:
            column, _, text = (part.strip() for part in given.rpartition("="))
            if not (column and text and text in MISSING):
                example = flag("not_missing", {"region": "NA"})
                choices = listed(MISSING[1:], len(MISSING))
                raise AcvaeError(
                    f"give a column and one of {choices}, as in {example}: not {quoted(given)}"
                )
            labels |= {(name, text) for name in self._found(column)}
        absent = tuple(markers_in(config.na_values, self.decimal))
        return dataclasses.replace(self, absent=absent, not_missing=frozenset(labels))

    def renamed(self, names: Mapping[str, str]) -> "Table":
        before = {new: old for old, new in names.items()}

        def read(wanted: Sequence[str]) -> Iterator[pa.Table]:
            for piece in self.read([before.get(name, name) for name in wanted]):
                yield piece.rename_columns([names.get(name, name) for name in piece.column_names])

        columns = tuple(names.get(name, name) for name in self.columns)
        return dataclasses.replace(self, columns=columns, read=read)

    def matching(self, given: str, option: str) -> list[str]:
        """The columns meant by a name, by names with commas between, or by a pattern such as x*."""
        if given not in self.columns:
            self.require(
                [part for part in items([given]) if not self._found(part)], f" for {option}"
            )
        return self._found(given)

    def _found(self, given: str) -> list[str]:
        if given in self.columns:
            return [given]
        patterns = [part.replace("[", "[[]") for part in items([given])]
        return [c for pattern in patterns for c in self.columns if fnmatch.fnmatchcase(c, pattern)]

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        """Chunks are cut by rows, so that sums over them do not depend on the file's format."""
        names = list(dict.fromkeys(names))
        self.require(names)
        if self.memory and self.memory.whole:
            yield from self.memory.chunks
            return
        rows = 0
        for chunk in (self._wide if len(names) > WIDE else self._narrow)(names):
            rows += len(chunk[names[0]])
            check_size(self.name, rows, len(names))
            if self.memory:
                self.memory.offer(chunk, rows * len(names))
            yield chunk
        if not rows:
            raise AcvaeError(f"{self.name} has no rows")
        if self.memory:
            self.memory.whole = bool(self.memory.chunks)

    @property
    def _origin(self) -> Origin:
        return Origin(self.name, self.decimal, self.absent, self.not_missing)

    def _narrow(self, names: list[str]) -> Iterator[dict[str, Cells]]:
        waiting = []
        for piece, last in _cut(self.read(names), rows_at_once(len(names))):
            waiting += [piece] if piece else []
            if last:
                joined, waiting = pa.concat_tables(waiting), []
                rows = joined[ROW].to_numpy()
                yield {n: Cells(joined[n].combine_chunks, rows, n, self._origin) for n in names}

    def _wide(self, names: list[str]) -> Iterator[dict[str, Cells]]:
        size, chunk = rows_at_once(len(names)), None
        for piece, last in _cut(self.read(names), size):
            chunk = chunk or WideChunk(names, size, self._origin, self.verbatim)
            if piece:
                chunk.add(piece, piece[ROW].to_numpy())
            if last:
                yield chunk.cells()
                chunk = None


class Memory:
    """A wide table's chunks, so that it is parsed once, if they are few enough to hold."""

    def __init__(self) -> None:
        self.chunks: list[dict[str, Cells]] = []
        self.whole = False

    def offer(self, chunk: dict[str, Cells], cells_so_far: int) -> None:
        fits = len(chunk) > WIDE and cells_so_far <= CELLS_REMEMBERED
        self.chunks = [*self.chunks, chunk] if fits else []


class Rows(NamedTuple):
    """Some of a table's rows."""

    table: Table
    chosen: np.ndarray

    def chunks(self, names: Sequence[str]) -> Iterator[Mapping[str, Cells]]:
        start = 0
        for chunk in self.table.chunks(names):
            stop = start + len(chunk[names[0]])
            if stop > len(self.chosen):
                break
            yield _Chosen(chunk, self.chosen[start:stop])
            start = stop
        if stop != len(self.chosen):
            raise AcvaeError(f"{self.table.name} changed while it was being read")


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


def _cut(pieces: Iterable[pa.Table], size: int) -> Iterator[tuple[pa.Table | None, bool]]:
    """Pieces that do not cross a multiple of `size` rows, and whether each ends a chunk."""
    rows = 0
    for piece in pieces:
        while len(piece) > size - rows:
            yield piece.slice(0, size - rows), True
            piece, rows = piece.slice(size - rows), 0
        if len(piece):
            rows = (rows + len(piece)) % size
            yield piece, not rows
    if rows:
        yield None, True
