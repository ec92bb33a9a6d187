"""Batches assembled on the device, from an order and noise that were drawn on the host."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from chainer_acvae.core import Array
from chainer_acvae.data import Split
from chainer_acvae.methods import Batch, Method

# Noise goes to the device in blocks of about this many numbers, not once per step.
NOISE_BLOCK = 2**21


class Steps(NamedTuple):
    """What was drawn for some batches of one size."""

    rows: Array  # their numbers, in a line for each batch
    noise: Array  # a line for each row

    def split(self, count: int) -> tuple["Steps", "Steps"]:
        cut = count * self.rows.shape[1]
        first = Steps(self.rows[:count], self.noise[:cut])
        rest = Steps(self.rows[count:], self.noise[cut:])
        return first, rest


class DeviceSplit:
    """A split that stays on the method's device."""

    def __init__(self, method: Method, split: Split) -> None:
        self._method = method
        self._x, self._s = method.device.send([split.x, split.s])
        self._y = method.device.send(split.y) if method.supervised else None

    def __len__(self) -> int:
        return len(self._x)

    def blocks(
        self, size: int, noise_rng: np.random.Generator, order: Array = None
    ) -> Iterator[Steps]:
        """Every row once. The last batch is short if `size` does not divide the rows."""
        method, config = self._method, self._method.config
        order = method.device.send(np.arange(len(self)) if order is None else order)
        per_row = method.noise_draws * config.k * config.latent
        batches_per_block = max(1, NOISE_BLOCK // max(1, size * per_row))
        in_whole_batches = len(self) // size * size
        edges = *range(0, in_whole_batches, size * batches_per_block), in_whole_batches, len(self)
        for start, stop in itertools.pairwise(edges):
            if start < stop:
                # Drawn in float64 whatever the dtype, so that both see the same numbers.
                noise = noise_rng.standard_normal((stop - start, per_row)).astype(config.dtype)
                rows = order[start:stop].reshape(-1, min(size, stop - start))
                yield Steps(rows, method.device.send(noise))

    def batches(self, size: int, noise_rng: np.random.Generator) -> Iterator[Batch]:
        for steps in self.blocks(size, noise_rng):
            while len(steps.rows):
                step, steps = steps.split(1)
                yield self.first_batch(step)

    def first_batch(self, steps: Steps) -> Batch:
        rows = steps.rows[0]
        return self.batch(lambda array: array.take(rows, axis=0), steps.noise[: len(rows)])

    def batch(self, take: Callable[[Array], Array], noise: Array) -> Batch:
        """`take` gives the batch's rows of an array."""
        method, (x, s, y) = self._method, self._method.layouts
        noise = noise.reshape(method.noise_draws, method.config.k, len(noise), method.config.latent)
        target = None if self._y is None else y.expand(take(self._y))
        return Batch(x.expand(take(self._x)), s.expand(take(self._s)), target, noise)
