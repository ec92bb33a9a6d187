"""How much data is accepted. Whatever is beyond a limit is refused before it is loaded."""

from chainer_acvae.core import AcvaeError

MAX_CATEGORIES = 1_000  # per column
MAX_COLUMNS = 20_000
MAX_FEATURES = 50_000  # inputs of the encoder, with one for each category
MAX_CELLS = 2**31
MAX_TEXT_BYTES = 2**32  # a cell takes at least two bytes, so this is within MAX_CELLS
MAX_WORKBOOK_BYTES = 2**28  # unpacked; a sheet is read whole, and slowly
MAX_MAGNITUDE = 1e30
MIN_ROWS = 10


def check_size(source: object, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise AcvaeError(f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise AcvaeError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells: take a sample of the rows"
        )
