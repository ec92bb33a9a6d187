"""Chainer's iterator and updater for every method."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from chainer_acvae.core import Array, chainer, stream
from chainer_acvae.core.statistics import STATISTICS
from chainer_acvae.data import Split
from chainer_acvae.methods import Batch, Method
from chainer_acvae.training.batches import DeviceSplit

# Training losses are read at every 20th batch of an epoch; an update does not need them.
LOSS_INTERVAL = 20


class EpochIterator(chainer.dataset.Iterator):
    """Shuffled batches without end. An epoch's order and noise follow from its number."""

    def __init__(self, method: Method, split: Split) -> None:
        self._config, self._rows = method.config, DeviceSplit(method, split)
        self._batches: Iterator[Batch] = iter(())
        self.steps_per_epoch = math.ceil(len(split) / method.config.batch_size)
        self.epoch, self.step, self.is_new_epoch = 0, 0, False

    def __next__(self) -> Batch:
        if self.step == 0:
            seed = self._config.seed
            order = stream(seed, "order", self.epoch).permutation(len(self._rows))
            noise = stream(seed, "noise", self.epoch)
            self._batches = self._rows.batches(self._config.batch_size, noise, order)
        self.step = (self.step + 1) % self.steps_per_epoch
        self.is_new_epoch = self.step == 0
        self.epoch += self.is_new_epoch
        return next(self._batches)

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self.step / self.steps_per_epoch

    def serialize(self, serializer: Any) -> None:
        self.epoch = serializer("epoch", self.epoch)


class Updater(chainer.training.StandardUpdater):
    def __init__(self, method: Method, split: Split) -> None:
        self.batches = EpochIterator(method, split)
        super().__init__(self.batches, method.optimizers, auto_new_epoch=False)
        self._method = method
        self._losses: dict[str, list[Array]] = defaultdict(list)

    def update_core(self) -> None:
        read_losses = self.batches.step % LOSS_INTERVAL == 0
        reported = self._method.step(next(self.batches))
        if read_losses:
            for name, loss in reported.items():
                self._losses[name].append(getattr(loss, "array", loss))

    def take_losses(self) -> dict[str, float]:
        """The mean of each reported figure since the last call. Only this waits for the device."""
        losses, self._losses = self._losses, defaultdict(list)
        total = STATISTICS[self._method.config.arithmetic].total
        return {name: total([*map(float, each)]) / len(each) for name, each in losses.items()}
