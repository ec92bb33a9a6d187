"""Chainer's iterator and updater for every method."""

import math
from collections import defaultdict
from typing import Any

from chainer_acvae.core import Array, chainer, stream
from chainer_acvae.core.statistics import STATISTICS
from chainer_acvae.data import Split
from chainer_acvae.methods import Batch, Method
from chainer_acvae.training.batches import DeviceSplit, Steps
from chainer_acvae.training.replay import Replay

# Training losses are read at every 20th batch of an epoch; an update does not need them.
LOSS_INTERVAL = 20


class EpochIterator(chainer.dataset.Iterator):
    """Shuffled batches without end. An epoch's order and noise follow from its number."""

    def __init__(self, method: Method, split: Split) -> None:
        self._config, self.rows = method.config, DeviceSplit(method, split)
        self.steps_per_epoch = math.ceil(len(split) / method.config.batch_size)
        self.epoch, self.step, self.is_new_epoch = 0, 0, False

    def __next__(self) -> Batch:
        return self.rows.first_batch(self.take(1))

    def take(self, most: int) -> Steps:
        """The next steps, which are of one size and one epoch."""
        if self.step == 0:
            seed = self._config.seed
            order = stream(seed, "order", self.epoch).permutation(len(self.rows))
            noise = stream(seed, "noise", self.epoch)
            self._blocks = self.rows.blocks(self._config.batch_size, noise, order)
        if self.step == 0 or not len(self._drawn.rows):
            self._drawn: Steps = next(self._blocks)
        steps, self._drawn = self._drawn.split(most)
        self.step = (self.step + len(steps.rows)) % self.steps_per_epoch
        self.is_new_epoch = self.step == 0
        self.epoch += self.is_new_epoch
        return steps

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self.step / self.steps_per_epoch

    def serialize(self, serializer: Any) -> None:
        self.epoch = serializer("epoch", self.epoch)


class Updater(chainer.training.StandardUpdater):
    def __init__(self, method: Method, split: Split) -> None:
        self.batches = EpochIterator(method, split)
        super().__init__(self.batches, method.optimizers, auto_new_epoch=False)
        self._method, self._replay = method, Replay(method, self.batches.rows)
        self._losses: dict[str, list[Array]] = defaultdict(list)

    def update_core(self) -> None:
        self.iteration += self.advance(log=True) - 1

    def advance(self, log: bool) -> int:
        """Takes a step or, where they are replayed, several of one epoch. Gives their number."""
        stride, taken = self._replay.stride(), 0
        while not taken or (taken < stride and not self.is_new_epoch):
            until_log = -self.batches.step % LOSS_INTERVAL if log else stride
            steps = self.batches.take(min(stride - taken, until_log or 1))
            for name, loss in self._replay(steps, with_losses=not until_log).items():
                self._losses[name].append(loss)
            taken += len(steps.rows)
            if until_log == len(steps.rows):
                break
        return taken

    def take_losses(self) -> dict[str, float]:
        """The mean of each reported figure since the last call. Only this waits for the device."""
        losses, self._losses = self._losses, defaultdict(list)
        total = STATISTICS[self._method.config.arithmetic].total
        return {name: total([*map(float, each)]) / len(each) for name, each in losses.items()}
