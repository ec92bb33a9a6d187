"""What a model knows about its data: the fitted preprocessing, stored with it as JSON."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chainer_acvae.layout import Layout, Layouts


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # bernoulli, gaussian or categorical
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    nuisance: Column
    target: Column | None = None
    features: tuple[Column, ...] = ()  # empty for images
    image_shape: tuple[int, ...] | None = None

    @property
    def layouts(self) -> Layouts:
        x = Layout(math.prod(self.image_shape)) if self.image_shape else _layout(*self.features)
        return Layouts(x, _layout(self.nuisance), _layout(self.target) if self.target else Layout())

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
