"""A table with a row for each feature and a column for each sample, as omics files have."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from chainer_acvae.core import AcvaeError, counted, flag, listed, quoted, refusing, warning
from chainer_acvae.data.limits import MAX_COLUMNS, check_size
from chainer_acvae.data.readers.table import Table, column_names, numbered

TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")


def transposed(table: Table) -> Table:
    """It is held in memory, since each sample needs a cell of every row."""
    content = _whole(table)
    first = next(table.chunks(table.columns[:10] + table.columns[-1:]))
    texts = [name for name, cells in first.items() if cells.are_words()]
    key = table.columns[0]
    if texts and (first[key].count_the_rows() or not pa.types.is_string(content[key].type)):
        key = texts[0]
    # Such as a gene's symbol and description; unless the features themselves are labels.
    about = [name for name in texts if name != key] if len(texts) < len(first) else []
    if first[key].are_fractions():
        key, features = "", tuple(f"x{n}" for n in range(len(content)))
    else:
        features = column_names(content[key].to_pylist())
    if repeated := [name for name, count in Counter(features).items() if count > 1]:
        raise AcvaeError(f"{table.name} has several rows for {listed(repeated)}: keep one of each")
    if not (samples := [name for name in table.columns if name != key and name not in about]):
        raise AcvaeError(f"{table.name} has no column of a sample")

    columns = [content[name].combine_chunks() for name in samples]
    kinds = {column.type for column in columns}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    roomy = pa.large_string() if kind == pa.string() else kind  # for over 2 GiB of text
    with refusing(f"{table.name} holds more than numbers and text", pa.ArrowException):
        cells = pa.concat_arrays([column.cast(roomy) for column in columns])
    starts = np.arange(len(samples)) * len(features)
    identifier = "sample name" if "sample" in features else "sample"
    places = {name: place for place, name in enumerate(features)}

    def read(names: Sequence[str]) -> Iterator[pa.Table]:
        found = [
            samples if n == identifier else cells.take(starts + places[n]).cast(kind) for n in names
        ]
        yield numbered(pa.table(found, list(names)), 1)

    note = (
        f"Read {table.name} as {counted(len(samples), 'sample')} in columns; their names are the "
        f"column {quoted(identifier)}."
    )
    if about:
        note += f" Left out the text in {listed(about)}."
    totals = [
        warning(
            f"the row {quoted(name)} is read as a feature. If it adds up the others, delete it."
        )
        for name in filter(TOTAL.fullmatch, features)
    ]
    return Table(
        f"{table.name} (transposed)",
        (identifier, *features),
        read,
        table.decimal,
        notes=(*table.notes, note, *totals),
        annotations=frozenset([identifier]),
        advice=lambda absent: (
            f"Name a sheet of each sample's name and {quoted(absent)} with {flag('samples')}"
        ),
    )


def _whole(table: Table) -> pa.Table:
    pieces, rows = [], 0
    for piece in table.read(table.columns):
        pieces.append(piece)
        check_size(table.name, rows := rows + len(piece), len(table.columns))
        if rows >= MAX_COLUMNS:  # the samples' names take a column
            raise AcvaeError(
                f"{table.name} has {MAX_COLUMNS:,} features or more, which is past the limit: "
                "keep those that vary most"
            )
    if not rows:
        raise AcvaeError(f"{table.name} has no rows")
    return pa.concat_tables(pieces)


def where_else(table: Table, absent: str) -> str:
    """Where a column may be, if the table is no more than names and their measurements."""
    key, *others = table.columns[:10]
    chunk = next(table.chunks([key, *others]))
    names = chunk[key]
    turned = flag("samples_in_columns", True)
    if absent in names.labels()[1]:
        return f"Its samples seem to be in columns ({listed(others[:3])}, ...): give {turned}"
    # The names may be followed by more text, such as a gene's symbol.
    measured = list(itertools.dropwhile(lambda name: chunk[name].are_words(), others))
    are_names = not names.are_fractions() and len(names.labels()[1]) >= 0.5 * len(names)
    if not (are_names and measured) or any(chunk[name].are_words() for name in measured):
        return ""
    return (
        f"If it is in a sample sheet, name that with {flag('samples')}. If the samples are the "
        f"columns ({listed(measured[:3])}, ...), give {turned} too"
    )
