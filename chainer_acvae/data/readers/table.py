"""A table from any source, read a chunk at a time so that only the result takes memory."""

import fnmatch
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chainer_acvae.core import AcvaeError, quoted, suggestion
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.cells import Cells

CELLS_AT_ONCE = 2**21
ROW = ""  # the column of row numbers; no column of a user's has an empty name


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    # Gives the named columns and ROW, in pieces of any length. It is called once per pass.
    read: Callable[[Sequence[str]], Iterable[pa.Table]]
    decimal: str | None = "."  # None if the file does not show which mark it uses
    measured: frozenset[str] = frozenset()  # an array's columns: never codes or identifiers
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_size(self.name, 0, len(self.columns))
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise AcvaeError(
                f"{self.name} has two columns named {quoted(repeated[0])} in its header"
            )

    def require(self, names: Iterable[str], purpose: str = "", preface: str = "") -> None:
        present = set(self.columns)
        wanted = list(names)
        for name in wanted:
            if name not in present:
                spare = sorted(present.difference(wanted))
                hint = f"; {suggestion(name, spare, 'its other columns')}" if spare else ""
                absence = f"{self.name} has no column {quoted(name)}"
                raise AcvaeError(preface + absence + purpose + hint)

    def matching(self, given: str, option: str) -> list[str]:
        """The columns meant by a name, by names with commas between, or by a pattern such as x*."""
        if given in self.columns:
            return [given]
        names = []
        for part in filter(None, map(str.strip, given.split(","))):
            found = [c for c in self.columns if fnmatch.fnmatchcase(c, part.replace("[", "[[]"))]
            self.require(found or [part], f" for {option}")
            names += found
        return names

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        """Chunks are cut by rows, so that sums over them do not depend on the file's format."""
        names = list(dict.fromkeys(names))
        self.require(names)
        rows = 0
        for piece in _even_pieces(self.read(names), rows_at_once(len(names))):
            rows += len(piece)
            check_size(self.name, rows, len(names))
            numbers = piece[ROW].to_numpy()
            yield {
                name: Cells(piece[name].combine_chunks(), numbers, name, self.name, self.decimal)
                for name in names
            }
        if not rows:
            raise AcvaeError(f"{self.name} has no rows")


class Rows(NamedTuple):
    """Some of a table's rows."""

    table: Table
    chosen: np.ndarray

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        start = 0
        for chunk in self.table.chunks(names):
            stop = start + len(chunk[names[0]])
            if stop > len(self.chosen):
                break
            yield {name: cells.only(self.chosen[start:stop]) for name, cells in chunk.items()}
            start = stop
        if stop != len(self.chosen):
            raise AcvaeError(f"{self.table.name} changed while it was being read")


def rows_at_once(columns: int) -> int:
    return max(1024, CELLS_AT_ONCE // columns)


def numbered(piece: pa.Table, first: int) -> pa.Table:
    return piece.append_column(ROW, pa.array(np.arange(first, first + len(piece))))


def column_names(header: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(name).strip() or f"column {n}" for n, name in enumerate(header, 1))


def in_memory(name: str, content: pa.Table) -> Table:
    return Table(name, tuple(content.column_names), lambda n: [numbered(content.select(n), 1)])


def _even_pieces(pieces: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting = None
    for piece in pieces:
        waiting = piece if waiting is None else pa.concat_tables([waiting, piece])
        while len(waiting) >= size:
            yield waiting.slice(0, size)
            waiting = waiting.slice(size)
    if waiting is not None and len(waiting):
        yield waiting
