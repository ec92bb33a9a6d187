"""How rows are laid out: which columns are of which kind, and what a batch holds."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.core import Array, array_module, side_by_side
from chainer_acvae.nn.kinds import KINDS, Kind

MOST_COLOURS = 4


@dataclass(frozen=True)
class Layout:
    """A variable as blocks of columns, in the order of `KINDS`. It has three forms:

    stored:   values, or one category number for each one-hot block
    features: values, or one-hot groups
    outputs:  what a network gives for each block
    """

    sizes: tuple[tuple[str, int], ...] = ()  # each block's kind, and its number of features
    # Of a signal or an image, whose features are its values in the order of the user's array.
    shape: tuple[int, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, **sizes: int | Sequence[int]) -> "Layout":
        """By kind: how many columns there are or, if it is one-hot, each one's categories."""
        ordered = sorted(sizes, key=list(KINDS).index)
        return cls(tuple((kind, int(n)) for kind in ordered for n in np.ravel(sizes[kind]) if n))

    @property
    def channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] <= MOST_COLOURS and self.shape[0] > 1

    @property
    def channels_first(self) -> tuple[int, ...]:
        """A row's shape as Chainer's convolutions take it."""
        if self.channels_last:
            return self.shape[2], *self.shape[:2]
        return self.shape or (self.features,)

    def channels(self) -> np.ndarray:
        """For each channel, the places of its features."""
        places, count = np.arange(self.features), self.channels_first[0]
        return places.reshape(-1, count).T if self.channels_last else places.reshape(count, -1)

    def count(self, kind: Kind) -> int:
        """The stored columns of one kind."""
        return sum(1 if kind.one_hot else size for name, size in self.sizes if name == kind.name)

    @functools.cached_property
    def columns(self) -> int:
        return sum(map(self.count, KINDS.values()))

    @functools.cached_property
    def features(self) -> int:
        return sum(size for _, size in self.sizes)

    @property
    def outputs(self) -> int:
        return self.blocks[-1].outputs.stop

    @functools.cached_property
    def groups(self) -> tuple[int, ...]:
        """The sizes of the one-hot blocks, which come last."""
        return tuple(size for name, size in self.sizes if KINDS[name].one_hot)

    @property
    def is_groups(self) -> bool:
        return 0 < len(self.groups) == self.columns

    @functools.cached_property
    def blocks(self) -> tuple["Block", ...]:
        blocks, feature, output = [], 0, 0
        for name, size in self.sizes:
            end, output_end = feature + size, output + size * KINDS[name].outputs_per_feature
            blocks.append(Block(KINDS[name], slice(feature, end), slice(output, output_end)))
            feature, output = end, output_end
        return tuple(blocks)

    def expand(self, stored: Array) -> Array:
        """Features from stored rows. One-hot groups exist only a batch at a time."""
        if not self.groups:
            return stored
        source, level = _one_hot_plan(self, array_module(stored), getattr(stored.device, "id", 0))
        one_hot = (stored.take(source, axis=1) == level).astype(stored.dtype)
        numeric = self.columns - len(self.groups)
        return side_by_side(stored[:, :numeric], one_hot) if numeric else one_hot

    def point_estimate(self, outputs: Array) -> Array:
        """Stored rows from a network's outputs: the means, and the likeliest categories."""
        return side_by_side(*(kind.point_estimate(outputs[:, at]) for kind, _, at in self.blocks))


class Block(NamedTuple):
    kind: Any  # a Kind; only those that a network predicts have `score` and `entropy`
    features: slice
    outputs: slice


class Layouts(NamedTuple):
    """The layouts of the data, the nuisance and the target."""

    x: Layout
    s: Layout
    y: Layout = Layout()


class Batch(NamedTuple):
    """B rows of features, with standard normal noise of shape (draws, k, B, latent)."""

    x: Array
    s: Array
    y: Array | None
    noise: Array

    def tiled(self, rows: Array) -> Array:
        """`rows` once for each of the k samples, to match the k·B codes."""
        k = self.noise.shape[1]
        return rows if k == 1 else array_module(rows).tile(rows, (k, 1))


@functools.lru_cache(maxsize=32)
def _one_hot_plan(layout: Layout, xp: ModuleType, device_id: int) -> tuple[Array, Array]:
    """For each one-hot slot, its stored column and its category; kept on the device."""
    columns = np.arange(layout.columns - len(layout.groups), layout.columns)
    levels = list(itertools.chain.from_iterable(map(range, layout.groups)))
    return xp.asarray(np.repeat(columns, layout.groups)), xp.asarray(levels, "float32")
