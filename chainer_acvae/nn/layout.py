"""How rows are laid out: which columns are of which kind, and what a batch holds."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.core import Array, array_module, side_by_side
from chainer_acvae.nn.kinds import BERNOULLI, CATEGORICAL, GAUSSIAN


@dataclass(frozen=True)
class Layout:
    """The three forms of a variable, each with its blocks in this order:

    stored:   Bernoulli values | Gaussian values | one category number per column
    features: Bernoulli values | Gaussian values | one one-hot group per column
    outputs:  logits | means | raw variances | one group of logits per column
    """

    bernoulli: int = 0
    gaussian: int = 0
    categorical: tuple[int, ...] = ()

    @property
    def columns(self) -> int:
        return self.bernoulli + self.gaussian + len(self.categorical)

    @property
    def features(self) -> int:
        return self.bernoulli + self.gaussian + sum(self.categorical)

    @property
    def outputs(self) -> int:
        return self.blocks[-1].outputs.stop

    @functools.cached_property
    def blocks(self) -> tuple["Block", ...]:
        kinds: list[tuple[Any, int]] = [(BERNOULLI, self.bernoulli), (GAUSSIAN, self.gaussian)]
        kinds += [(CATEGORICAL, size) for size in self.categorical]
        blocks, feature, output = [], 0, 0
        for kind, size in kinds:
            end, output_end = feature + size, output + size * kind.outputs_per_feature
            if size:
                blocks.append(Block(kind, slice(feature, end), slice(output, output_end)))
            feature, output = end, output_end
        return tuple(blocks)

    def expand(self, stored: Array) -> Array:
        """Features from stored rows. One-hot groups exist only a batch at a time."""
        if not self.categorical:
            return stored
        source, level = _one_hot_plan(self, array_module(stored), getattr(stored.device, "id", 0))
        one_hot = (stored.take(source, axis=1) == level).astype(stored.dtype)
        numeric = self.bernoulli + self.gaussian
        return side_by_side(stored[:, :numeric], one_hot) if numeric else one_hot

    def point_estimate(self, outputs: Array) -> Array:
        """Stored rows from a network's outputs: the means, and the likeliest categories."""
        return side_by_side(*(kind.point_estimate(outputs[:, at]) for kind, _, at in self.blocks))


class Block(NamedTuple):
    kind: Any  # one of KINDS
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
def _one_hot_plan(layout: Layout, xp: Any, device_id: int) -> tuple[Array, Array]:
    """For each one-hot slot, its stored column and its category; kept on the device."""
    columns = np.arange(len(layout.categorical)) + layout.bernoulli + layout.gaussian
    levels = list(itertools.chain.from_iterable(map(range, layout.categorical)))
    return xp.asarray(np.repeat(columns, layout.categorical)), xp.asarray(levels, "float32")
