"""Rows that are given from Python, as a file for the run's folder.

Resuming, verifying and auditing then find them as they find any other data.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from chainer_acvae.core import AcvaeError, refusing
from chainer_acvae.data.readers.arrays import Arrays, check_order

NAMES = ("x", "s", "y")  # of a tuple's members
FORMS = "a file's name, a DataFrame, arrays (x, s) or (x, s, y), or a Chainer dataset of these"


def as_file(setting: str, rows: Any) -> tuple[str, bytes]:
    """The ending of its name, and its content."""
    vectors = _by_name(setting, rows)
    x = vectors.pop("x")
    check_order(x, vectors)
    arrays, file = Arrays.of(setting, x, vectors), io.BytesIO()
    if isinstance(arrays.x, pd.DataFrame):
        table = arrays.table()
        content = pa.concat_tables(table.read(table.columns)).select(table.columns)
        pyarrow.parquet.write_table(content, file)
        return ".parquet", file.getvalue()
    with refusing(f"{setting}: x must hold numbers, or be a DataFrame", ValueError, TypeError):
        x = arrays.x.astype(float) if arrays.x.dtype == object else arrays.x
    plain: dict[str, Any] = {name: _plain(vector) for name, vector in arrays.vectors.items()}
    np.savez(file, x=x, **plain)
    return ".npz", file.getvalue()


def _by_name(setting: str, rows: Any) -> dict[str, Any]:
    if isinstance(rows, pd.DataFrame) or hasattr(rows, "to_pandas"):
        return {"x": rows}
    if isinstance(rows, Mapping) and "x" in rows:
        return dict(rows)
    if isinstance(rows, tuple) and len(rows) in (2, 3):
        return dict(zip(NAMES, rows, strict=False))
    with refusing(f"{setting} must be {FORMS}", TypeError, KeyError, IndexError):
        if isinstance(rows[0], Mapping | tuple):
            examples = [_by_name(setting, rows[n]) for n in range(len(rows))]
            return {name: [example[name] for example in examples] for name in examples[0]}
    raise AcvaeError(f"{setting} must be {FORMS}")


def _plain(vector: pd.Series) -> np.ndarray:
    """NumPy would pickle any other."""
    values = vector.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    return vector.astype("string").fillna("").to_numpy(str)
