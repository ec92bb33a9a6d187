"""Which columns of a variable are Bernoulli, Gaussian and categorical."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.devices import Array, array_module

# Without a floor, a column with one very common value has unbounded likelihood.
MIN_VARIANCE = 0.01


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
    def features(self) -> int:
        return self.bernoulli + self.gaussian + sum(self.categorical)

    @property
    def outputs(self) -> int:
        return self.features + self.gaussian

    @functools.cached_property
    def blocks(self) -> tuple["Block", ...]:
        kinds = [("bernoulli", self.bernoulli), ("gaussian", self.gaussian)]
        kinds += [("categorical", size) for size in self.categorical]
        blocks, feature, output = [], 0, 0
        for kind, size in kinds:
            width = 2 * size if kind == "gaussian" else size
            if size:
                blocks.append(
                    Block(kind, slice(feature, feature + size), slice(output, output + width))
                )
            feature, output = feature + size, output + width
        return tuple(blocks)

    def expand(self, stored: Array) -> Array:
        """Features from stored rows. One-hot groups exist only a batch at a time."""
        if not self.categorical:
            return stored
        xp = array_module(stored)
        source, level = _one_hot_plan(self, xp, getattr(stored.device, "id", None))
        one_hot = (stored.take(source, axis=1) == level).astype(stored.dtype)
        numeric = self.bernoulli + self.gaussian
        return xp.concatenate([stored[:, :numeric], one_hot], axis=1) if numeric else one_hot

    def point_estimate(self, outputs: np.ndarray) -> np.ndarray:
        """Stored rows from a network's outputs: the means, and the likeliest categories."""
        columns = []
        for kind, _, place in self.blocks:
            block = outputs[:, place]
            if kind == "bernoulli":
                columns.append(0.5 + 0.5 * np.tanh(0.5 * block))
            elif kind == "gaussian":
                columns.append(block[:, : self.gaussian])
            else:
                columns.append(block.argmax(axis=1)[:, None].astype(outputs.dtype))
        return np.concatenate(columns, axis=1)


class Block(NamedTuple):
    kind: str
    features: slice
    outputs: slice


class Layouts(NamedTuple):
    """The layouts of the data, the nuisance and the target."""

    x: Layout
    s: Layout
    y: Layout = Layout()


@functools.lru_cache(maxsize=32)
def _one_hot_plan(layout: Layout, xp: Any, device_id: int | None) -> tuple[Array, Array]:
    """For each one-hot slot, its stored column and its category; kept on the device."""
    columns = np.arange(len(layout.categorical)) + layout.bernoulli + layout.gaussian
    levels = list(itertools.chain.from_iterable(map(range, layout.categorical)))
    return xp.asarray(np.repeat(columns, layout.categorical)), xp.asarray(levels, "float32")
