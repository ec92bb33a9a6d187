"""Prepared data: rows as training sees them, and the fitted preprocessing that a model stores."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chainer_acvae.nn import GAUSSIAN, KINDS, Layout, Layouts

# Stored only where they say something.
OPTIONAL = ("constant", "lost", "other_nuisances", "signal_shape", "codes_by_column")


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # its name in KINDS
    categories: tuple[str, ...] = ()  # a Bernoulli column has two, or holds numbers in 0..1
    mean: float = 0.0  # a number is stored as (number − mean) / scale
    scale: float = 1.0
    fill: float = 0.0  # the stored value that stands in for a missing one
    # Models stored without these two have the same columns all the same.
    constant: bool = field(default=False, compare=False)  # in the training rows
    lost: tuple[str, ...] = field(default=(), compare=False)  # labels of dropped rows alone

    @property
    def continuous(self) -> bool:
        return KINDS[self.kind] is GAUSSIAN

    def is_new(self, stored: np.ndarray) -> bool:
        """Whether any of these values is a group that training did not see."""
        return bool(self.categories and stored.max(initial=0) >= len(self.categories))


@dataclass(frozen=True)
class Schema:
    nuisance: Column
    target: Column | None = None
    features: tuple[Column, ...] = ()  # in the user's order; empty for an array of images
    image_shape: tuple[int, ...] | None = None
    other_nuisances: tuple[Column, ...] = ()
    signal_shape: tuple[int, ...] = ()  # of a row, if the features are an array's, by channel
    # Of a user's table: for each feature with gaps, the largest share of a group that lacks it.
    gaps: Mapping[str, float] | None = field(default=None, compare=False)
    # Whether `na_values` names columns. In released models, COLUMN=CODE is plain text.
    codes_by_column: bool = field(default=False, compare=False)

    @property
    def nuisances(self) -> tuple[Column, ...]:
        return self.nuisance, *self.other_nuisances

    @property
    def stored_nuisances(self) -> list[Column]:
        """In the order of the columns of s."""
        return _by_kind(self.nuisances)

    @property
    def nuisance_place(self) -> int:
        """The first nuisance's column in s."""
        return self.stored_nuisances.index(self.nuisance)

    @property
    def layouts(self) -> Layouts:
        pixels = self.image_shape and Layout.of(bernoulli=math.prod(self.image_shape))
        shape = self.image_shape or self.signal_shape
        shape = (1, *shape) if self.image_shape and len(shape) == 2 else shape  # grey
        x = dataclasses.replace(pixels or _layout(*self.features), shape=shape)
        y = _layout(self.target) if self.target else Layout()
        return Layouts(x, _layout(*self.nuisances), y)

    @property
    def stored_features(self) -> list[Column]:
        """The features in the order of x's columns."""
        return _by_kind(self.features)

    def to_json(self) -> dict[str, Any]:
        def known(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in pairs if value or key not in OPTIONAL}

        stored = dataclasses.asdict(self, dict_factory=known)
        if self.gaps is None:
            del stored["gaps"]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        def column(fields: Mapping[str, Any]) -> Column:
            categories, lost = (tuple(fields.get(name, ())) for name in ("categories", "lost"))
            return dataclasses.replace(Column(**fields), categories=categories, lost=lost)

        return cls(
            nuisance=column(stored["nuisance"]),
            target=stored["target"] and column(stored["target"]),
            features=tuple(map(column, stored["features"])),
            image_shape=stored["image_shape"] and tuple(stored["image_shape"]),
            other_nuisances=tuple(map(column, stored.get("other_nuisances", ()))),
            signal_shape=tuple(stored.get("signal_shape", ())),
            gaps=stored.get("gaps"),
            codes_by_column=stored.get("codes_by_column", False),
        )


def _by_kind(columns: Sequence[Column]) -> list[Column]:
    return sorted(columns, key=lambda column: list(KINDS).index(column.kind))


def _layout(*columns: Column) -> Layout:
    def size(kind: str) -> int | list[int]:
        own = [len(column.categories) for column in columns if column.kind == kind]
        return own if KINDS[kind].one_hot else len(own)

    return Layout.of(**{kind: size(kind) for kind in KINDS})


@dataclass(frozen=True)
class Split:
    """Rows in the stored form of `Layout` and in the run's dtype.

    A held-out row's group that training did not see is numbered beyond the column's categories.
    """

    x: np.ndarray
    s: np.ndarray
    y: np.ndarray | None = None
    subjects: np.ndarray | None = None  # with --split-by, a number that stands for each one's name

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | np.ndarray) -> "Split":
        y, subjects = (None if part is None else part[rows] for part in (self.y, self.subjects))
        return Split(self.x[rows], self.s[rows], y, subjects)

    def joined(self, other: "Split") -> "Split":
        def both(name: str) -> np.ndarray | None:
            first = getattr(self, name)
            return None if first is None else np.concatenate([first, getattr(other, name)])

        x, s = np.concatenate([self.x, other.x]), np.concatenate([self.s, other.s])
        return Split(x, s, both("y"), both("subjects"))

    @property
    def has_target(self) -> np.ndarray:
        """A mask. Only rows that training dropped can lack it."""
        return np.ones(len(self), bool) if self.y is None else ~np.isnan(self.y[:, 0])


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    train: Split
    test: Split  # the validation rows, if the run asked for those
    notes: tuple[str, ...] = ()  # what was decided about the data, for the run to print
    split_warnings: tuple[str, ...] = ()  # those notes that put every held-out score in doubt
    new_groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # labels, by nuisance
    add_incomplete: Callable[["Dataset"], "Dataset"] | None = None
    trains: Sequence[bool] | np.ndarray = ()  # for each row of the file, whether it is in `train`

    def as_released(self) -> "Dataset":
        """With the rows that training dropped for a missing value, and that encoding fills."""
        if not self.add_incomplete:
            return self
        return dataclasses.replace(self.add_incomplete(self), add_incomplete=None)

    def for_fitting_maps(self) -> "Dataset":
        """`as_released`, but for the rows that lack the target."""
        whole = self.as_released()
        if whole is self:
            return self
        train, test = (rows[rows.has_target] for rows in (whole.train, whole.test))
        return dataclasses.replace(whole, train=train, test=test)

    @property
    def has_new_groups(self) -> bool:
        return any(map(Column.is_new, self.schema.stored_nuisances, self.test.s.T))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for split in (self.train, self.test):
            for array in (split.x, split.s, split.y):
                if array is not None:
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
