"""Arrays and DataFrames, from a file or from Python, as tables or as images."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from chainer_acvae.core import AcvaeError, flag, refusing
from chainer_acvae.core.compat import cuda
from chainer_acvae.data.limits import check_size
from chainer_acvae.data.readers.table import (
    Table,
    column_names,
    numbered,
    rows_at_once,
    two_columns,
)

Given: TypeAlias = ArrayLike | pd.DataFrame  # or what converts to one, as CuPy's and Polars' do
INDEXED = pd.Series, pd.DataFrame
SAMPLED_ROWS = 1_000
LEAST_LEVELS = 16  # fifths and thirds are multiples of 1/255 too


@dataclass(frozen=True)
class Arrays:
    name: str
    x: np.ndarray | pd.DataFrame  # a DataFrame only if its columns have names
    vectors: Mapping[str, pd.Series]  # a value for each row of x, such as s and y
    flaws: Mapping[str, str] = field(default_factory=dict)  # why a file's other arrays are not
    test: "Arrays | None" = None  # if the same file has a test set
    x_name: str = "x"  # in the file

    @classmethod
    def of(cls, name: str, x: Given, vectors: Mapping[str, Given]) -> "Arrays":
        x = x.to_pandas() if hasattr(x, "to_pandas") else x  # Polars and Arrow
        if not (isinstance(x, pd.DataFrame) and any(isinstance(c, str) for c in x.columns)):
            x = as_array("x", x)
        if x.ndim < 2 or not len(x):  # these two are in the words that scikit-learn expects
            problem = f"x must have a row for each sample, but its shape is {x.shape}"
            if x.ndim < 2:
                problem += ". Reshape your data"
            raise AcvaeError(f"{name}: {problem}")
        if not x.size:
            problem = f"0 feature(s) (shape={x.shape}) while a minimum of 1 is required."
            raise AcvaeError(f"{name} has {problem}")
        check_size(name, len(x), math.prod(x.shape[1:]))
        return cls(name, x, {key: as_vector(key, v, len(x)) for key, v in vectors.items()})

    @property
    def notes(self) -> tuple[str, ...]:
        if self.x_name in ("x", "X"):
            return ()
        return (f"Read {self.x_name} of {self.name} as x; {flag('array')} names another.",)

    @property
    def width(self) -> int:
        return math.prod(self.x.shape[1:])

    def holds_images(self) -> bool:
        """Grey ones or, with an axis for the colours, others."""
        x = self.x
        if x.ndim not in (3, 4) or x.dtype.kind not in "buif":
            return False
        return bool(x.dtype == np.uint8 or (x.min() >= 0 and x.max() <= 1))

    def holds_bytes(self) -> bool:
        """Whole numbers from 0 to 255, in any type."""
        x = np.asarray(self.x)
        in_range = x.dtype.kind in "uif" and x.min() >= 0 and x.max() <= 255
        return bool(in_range and (x == x.astype(np.uint8)).all())

    def holds_levels(self) -> bool:
        """The grey levels of bytes, up to white: as they are, or divided by 255."""
        x = np.asarray(self.x)
        if self.holds_bytes():
            return bool(x.max() == 255)
        if x.dtype.kind != "f" or not (x.min() >= 0 and x.max() == 1):
            return False
        levels = np.unique(x[:SAMPLED_ROWS])
        return len(levels) > LEAST_LEVELS and in_255ths(levels)

    def require_shape(self, shape: tuple[int, ...]) -> None:
        """Of signals. As many values in another shape would be misread."""
        if self.x.shape[1:] not in (shape, (math.prod(shape),)):
            wanted = ", ".join(map(str, shape))
            raise AcvaeError(
                f"{self.name}: x must have the shape (N, {wanted}), not {self.x.shape}"
            )

    def table(self, names: Sequence[str] | None = None) -> Table:
        """x beside the vectors. `names` are for an array's columns; by default x0, x1, ..."""
        if isinstance(self.x, pd.DataFrame):
            named: dict[str, pd.Series] = {}
            for name, (_, series) in zip(column_names(self.x.columns), self.x.items(), strict=True):
                if name in self.vectors:
                    continue
                if named.setdefault(name, series) is not series and not named[name].equals(series):
                    raise two_columns(self.name, name)
            return table_of(self.name, [*named.items(), *self.vectors.items()])
        names = [f"x{n}" for n in range(self.width)] if names is None else names
        if len(names) != self.width:
            raise AcvaeError(
                f"{self.name} has {self.width:,} columns, and the model takes {len(names):,}"
            )
        flat = self.x.reshape(len(self.x), -1)
        columns = [(name, flat[:, n]) for n, name in enumerate(names)]
        return table_of(self.name, [*columns, *self.vectors.items()], frozenset(names))

    def pixels(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """A row per image, from 0 to 1."""
        x = np.asarray(self.x)
        if x.shape[1:] not in (shape, (math.prod(shape),), (1, *shape), (*shape, 1)):
            raise AcvaeError(
                f"{self.name}: images must have the shape (N, {math.prod(shape)}) or "
                f"(N, {', '.join(map(str, shape))}), not {x.shape}"
            )
        if x.dtype.kind not in "buif" or not (x.min() >= 0 and x.max() <= self.white):
            found = f"from {x.min()} to {x.max()}" if x.dtype.kind in "uif" else "not numbers"
            raise AcvaeError(
                f"{self.name}: pixels must be whole numbers in 0..255, or lie in 0..1; "
                f"these are {x.dtype}, {found}"
            )
        return np.ascontiguousarray(np.divide(x.reshape(len(x), -1), self.white, dtype=dtype))

    @cached_property
    def white(self) -> int:
        """The brightest pixel's value. Numbers that are all 0 or 1 are a binarised image."""
        return 255 if self.holds_bytes() and np.asarray(self.x).max() > 1 else 1


def in_255ths(values: np.ndarray) -> bool:
    return bool(abs(255 * values - np.rint(255 * values)).max() <= 1e-3)


def as_array(name: str, values: Given) -> np.ndarray:
    if hasattr(values, "toarray"):
        raise AcvaeError(f"{name} is sparse: give {name}.toarray()")
    if isinstance(values, cuda.ndarray):
        values = values.get()
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.array(values.tolist(), object)  # with None for what is masked
    with refusing(f"{name} is not a rectangular array", ValueError, TypeError):
        array = np.asarray(values)
    if array.dtype.kind in "cV":
        cause = ". Complex data not supported" if array.dtype.kind == "c" else ""
        raise AcvaeError(f"{name} holds {array.dtype}, not real numbers or text{cause}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_vector(name: str, values: Given, rows: int) -> pd.Series:
    """A value for each row; a single value serves them all."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series | pd.Categorical):
        values = as_array(name, values)
        values = np.broadcast_to(values, rows) if not values.ndim else values
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (rows,):
        raise AcvaeError(
            f"{name} must hold one label or number for each of the {rows:,} rows, "
            f"but its shape is {values.shape}"
        )
    return pd.Series(values)


def check_order(x: Given, others: Mapping[str, Given]) -> None:
    """scikit-learn pairs rows by position, and pandas by label. Where they differ, either may be
    meant: one of the two was shuffled, or one had its index reset."""
    for name, other in others.items():
        if not (isinstance(x, INDEXED) and isinstance(other, INDEXED)):
            continue
        if len(x) != len(other) or x.index.equals(other.index):
            continue
        shared = other.index.isin(x.index) if x.index.nlevels == other.index.nlevels else False
        # Some numbers are shared by chance, where one index was reset.
        if np.all(shared) or (np.any(shared) and other.index.dtype.kind not in "iu"):
            problem = f"the index of {name} has the rows' labels in another order"
            cure = "pair by label with .loc[X.index], or by position with .to_numpy()"
            raise AcvaeError(f"{problem}: {cure}")


def table_of(
    name: str,
    columns: Sequence[tuple[str, np.ndarray | pd.Series]],
    measured: frozenset[str] = frozenset(),
) -> Table:
    by_name = dict(columns)

    def read(names: Sequence[str]) -> Iterator[pa.Table]:
        step = rows_at_once(len(names))
        for start in range(0, len(columns[0][1]), step):
            piece = {n: _in_arrow(n, by_name[n], slice(start, start + step)) for n in names}
            yield numbered(pa.table(piece), start + 1)

    return Table(name, tuple(key for key, _ in columns), read, measured=measured)


def _in_arrow(name: str, column: np.ndarray | pd.Series, rows: slice) -> pa.Array:
    values = column.iloc[rows] if isinstance(column, pd.Series) else column[rows]
    try:
        if isinstance(values.dtype, pd.CategoricalDtype):  # as text, which pd.cut's are not
            values = pd.Series(values).cat.rename_categories(str)
        elif values.dtype == object:  # which may mix types
            values = pd.Series(values).astype("string")
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, UnicodeError):
        raise AcvaeError(f"{name!r} holds {values.dtype}, not plain numbers or text") from None
