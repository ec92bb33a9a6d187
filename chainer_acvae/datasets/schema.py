"""What a model knows about its data: the fitted preprocessing, stored with it as JSON."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chainer_acvae.layout import Layout, Layouts

KINDS = ("bernoulli", "gaussian", "categorical")  # in the order of the stored form


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # bernoulli, gaussian or categorical
    categories: tuple[str, ...] = ()  # a Bernoulli column has two, or holds numbers in 0..1
    mean: float = 0.0  # a number is stored as (number − mean) / scale
    scale: float = 1.0
    fill: float = 0.0  # the stored value that stands in for a missing one


@dataclass(frozen=True)
class Schema:
    nuisance: Column
    target: Column | None = None
    features: tuple[Column, ...] = ()  # in the user's order; empty for images
    image_shape: tuple[int, ...] | None = None

    @property
    def layouts(self) -> Layouts:
        x = Layout(math.prod(self.image_shape)) if self.image_shape else _layout(*self.features)
        return Layouts(x, _layout(self.nuisance), _layout(self.target) if self.target else Layout())

    @property
    def stored_features(self) -> list[Column]:
        """The features in the order of x's columns."""
        return sorted(self.features, key=lambda column: KINDS.index(column.kind))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        def column(fields: Mapping[str, Any]) -> Column:
            return Column(**{**fields, "categories": tuple(fields["categories"])})

        return cls(
            nuisance=column(stored["nuisance"]),
            target=stored["target"] and column(stored["target"]),
            features=tuple(map(column, stored["features"])),
            image_shape=stored["image_shape"] and tuple(stored["image_shape"]),
        )


def _layout(*columns: Column) -> Layout:
    kinds = [column.kind for column in columns]
    sizes = tuple(len(column.categories) for column in columns if column.kind == "categorical")
    return Layout(kinds.count("bernoulli"), kinds.count("gaussian"), sizes)
