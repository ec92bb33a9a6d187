"""Chainer's iterator and updater for every method."""

import math
from collections import defaultdict

from chainer_acvae.core import Array, chainer, stream
from chainer_acvae.core.statistics import STATISTICS
from chainer_acvae.data import Split
from chainer_acvae.methods import Batch, Method
from chainer_acvae.nn import Networks
from chainer_acvae.training.batches import DeviceSplit, Steps
from chainer_acvae.training.optimizer_settings import OptimizerSettings
from chainer_acvae.training.replay import Replay

# Training losses are read at every 20th batch of an epoch; an update does not need them.
LOSS_INTERVAL = 20


class EpochIterator(chainer.dataset.Iterator):
    """Shuffled batches without end. An epoch's order and noise follow from its number."""

    def __init__(self, method: Method, split: Split) -> None:
        self._config, self.rows = method.config, DeviceSplit(method, split)
        self.steps_per_epoch = math.ceil(len(split) / method.config.batch_size)
        self.epoch, self.step, self.is_new_epoch = 0, 0, False
        self.previous_epoch_detail: float | None = None  # Chainer's triggers read it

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
        self.previous_epoch_detail = self.epoch_detail
        self.step = (self.step + len(steps.rows)) % self.steps_per_epoch
        self.is_new_epoch = self.step == 0
        if self.is_new_epoch:
            self.epoch += 1
        return steps

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self.step / self.steps_per_epoch

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        self.epoch = serializer("epoch", self.epoch)


class Updater(chainer.training.StandardUpdater):
    def __init__(self, method: Method, split: Split) -> None:
        self.batches = EpochIterator(method, split)
        super().__init__(self.batches, method.optimizers, auto_new_epoch=False)
        self._method, self._replay = method, Replay(method, self.batches.rows)
        self._losses: dict[str, list[Array]] = defaultdict(list)
        self._settings = OptimizerSettings(method.optimizers)

    def update_core(self) -> None:
        self.iteration += self.advance(log=True) - 1

    def advance(self, log: bool) -> int:
        """Takes a step or, where they are replayed, several of one epoch. Gives their number."""
        stride, taken = self._replay.stride(), 0
        while taken < stride:
            until_log = -self.batches.step % LOSS_INTERVAL if log else stride
            is_logged = until_log == 0
            steps = self.batches.take(1 if is_logged else min(stride - taken, until_log))
            for name, loss in self._replay(steps, with_losses=is_logged).items():
                self._losses[name].append(loss)
            taken += len(steps.rows)
            if self.is_new_epoch or len(steps.rows) == until_log:
                break
        self._count_epochs()
        return taken

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        self._settings.serialize(serializer)  # first: a frozen parameter has no moments to load
        super().serialize(serializer)
        self._serialize_unoptimised(serializer)
        self._count_epochs()
        if isinstance(serializer, chainer.Deserializer):
            for optimizer in self._method.optimizers.values():
                _restore_scalar_moments(optimizer)

    def _serialize_unoptimised(self, serializer: chainer.AbstractSerializer) -> None:
        """Chainer saves only what an optimiser has. A method may move a network by hand."""
        targets = [optimizer.target for optimizer in self._method.optimizers.values()]
        optimised = {link for target in targets for link in target.links()}
        others = {name: net for name, net in self._method.nets.items() if net not in optimised}
        is_loading = isinstance(serializer, chainer.Deserializer)
        if is_loading and not any(key.startswith("model:unoptimised") for key in serializer.npz):
            return  # before version 6, a snapshot had none
        if others:
            Networks(others).serialize(serializer["model:unoptimised"])

    def _count_epochs(self) -> None:
        for optimizer in self._method.optimizers.values():
            optimizer.epoch = self.epoch

    def take_losses(self) -> dict[str, float]:
        """The mean of each reported figure since the last call. Only this waits for the device."""
        losses, self._losses = self._losses, defaultdict(list)
        total = STATISTICS[self._method.config.arithmetic].total
        return {name: total([*map(float, each)]) / len(each) for name, each in losses.items()}


def _restore_scalar_moments(optimizer: chainer.Optimizer) -> None:
    """A file keeps a scalar as a float64, and Chainer adopts a moment as it finds it."""
    for parameter in optimizer.target.params():
        if parameter.ndim == 0 and parameter.update_rule:
            moments = parameter.update_rule.state or {}
            for name in moments:
                moments[name] = moments[name].astype(parameter.dtype)
