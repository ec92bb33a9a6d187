"""Batches assembled on the device, from an order and noise that were drawn on the host."""

from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import Array
from chainer_acvae.data import Split
from chainer_acvae.methods import Batch, Method

# Noise goes to the device in blocks of about this many numbers, not once per step.
NOISE_BLOCK = 2**21


class DeviceSplit:
    """A split that stays on the method's device."""

    def __init__(self, method: Method, split: Split) -> None:
        self._method = method
        self._x, self._s = method.device.send([split.x, split.s])
        self._y = method.device.send(split.y) if method.supervised else None

    def __len__(self) -> int:
        return len(self._x)

    def batches(
        self, size: int, noise_rng: np.random.Generator, order: Array = None
    ) -> Iterator[Batch]:
        """Every row once. The last batch is short if `size` does not divide the rows."""
        method, config, layouts = self._method, self._method.config, self._method.layouts
        order = method.device.send(np.arange(len(self)) if order is None else order)
        per_row = method.noise_draws * config.k * config.latent
        block_rows = size * max(1, NOISE_BLOCK // max(1, size * per_row))
        for start in range(0, len(self), size):
            stop = min(start + size, len(self))
            offset = start % block_rows
            if not offset:
                # Drawn in float64 whatever the dtype, so that both see the same numbers.
                drawn = noise_rng.standard_normal(min(block_rows, len(self) - start) * per_row)
                block = method.device.send(drawn.astype(config.dtype))
            noise = block[offset * per_row : (offset + stop - start) * per_row]
            rows = order[start:stop]
            shape = (method.noise_draws, config.k, stop - start, config.latent)
            y = None if self._y is None else layouts.y.expand(self._y.take(rows, axis=0))
            x, s = self._x.take(rows, axis=0), self._s.take(rows, axis=0)
            yield Batch(layouts.x.expand(x), layouts.s.expand(s), y, noise.reshape(shape))
