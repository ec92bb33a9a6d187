"""The one training loop: Chainer's Trainer, with a record of metrics after each epoch."""

import math
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae import methods
from chainer_acvae.compat import chainer
from chainer_acvae.config import Config
from chainer_acvae.datasets import Dataset
from chainer_acvae.errors import AcvaeError
from chainer_acvae.evaluation.metrics import Evaluator
from chainer_acvae.networks import weights_sha256
from chainer_acvae.training.updater import Updater

Record: TypeAlias = dict[str, Any]  # a line of log.jsonl


class Training:
    """A method, its optimisers and its history, in memory. `config` names a real device."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self.config, self.dataset = config, dataset
        self.method = methods.build(config, dataset.schema.layouts)
        self.updater = Updater(self.method, dataset.train)
        self.history: list[Record] = []
        self._evaluate = Evaluator(self.method, dataset.test)

    def run(
        self,
        after_epoch: Callable[[Record], None] = lambda record: None,
        after_step: Callable[[], object] = lambda: None,
        until: Callable[[], bool] = lambda: False,
    ) -> None:
        """Train up to `config.epochs`, or to the first step at which `until` holds."""

        def report(trainer: Any) -> None:
            after_step()
            if self.updater.is_new_epoch:
                self.history.append(self.record())
                after_epoch(self.history[-1])

        def finished(trainer: Any) -> bool:
            return self.updater.epoch >= self.config.epochs or until()

        # Trainer insists on making a folder; this one exists, and nothing is written there.
        trainer = chainer.training.Trainer(self.updater, finished, out=os.curdir)
        trainer.extend(report, trigger=lambda trainer: True)
        with (
            threadpool_limits(self.config.threads, "blas"),
            chainer.using_device(self.method.device),
            np.errstate(all="ignore"),  # a real overflow shows in the record
        ):
            trainer.run(show_loop_exception_msg=False)

    def state(self) -> dict[str, np.ndarray]:
        """Weights, Adam's moments and step counts, as Chainer serialises them."""
        serializer = chainer.serializers.DictionarySerializer()
        serializer.save(self.updater)
        return serializer.target

    def restore(self, state: dict[str, np.ndarray], history: list[Record]) -> None:
        chainer.serializers.NpzDeserializer(state).load(self.updater)
        self.history = history

    def record(self) -> Record:
        """Measure the epoch that has just ended."""
        epoch, weights = self.updater.epoch, self.method.networks.weights()
        losses = {f"train_{name}": value for name, value in self.updater.take_losses().items()}
        figures = self._evaluate() | losses
        broken = [name for name in (*losses, *figures) if not math.isfinite(figures[name])]
        broken += [name for name, array in weights.items() if not np.isfinite(array).all()]
        if broken:
            raise Diverged(f"{broken[0]} turned non-finite in epoch {epoch}")
        return {"epoch": epoch, **figures, "weights_sha256": weights_sha256(weights)}


class Diverged(AcvaeError):
    """A loss, a metric or a weight is no longer finite."""
