"""The one training loop: Chainer's Trainer, with a record of metrics after each epoch."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae import interrupts, methods
from chainer_acvae.core import AcvaeError, Config, chainer
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.metrics import Evaluator
from chainer_acvae.training.updater import Updater

Record: TypeAlias = dict[str, Any]  # a line of log.jsonl


class Observer(chainer.training.Extension):
    """An extension of the Trainer that is also told what precedes it. This one says nothing."""

    def note(self, message: str) -> None: ...

    def reading(self, file: str, number: int, rows: int) -> None: ...

    def begin(self, training: "Training", folder: Path) -> None: ...

    def step(self, number: int) -> None: ...

    def epoch(self, record: Record) -> None: ...

    def __call__(self, trainer: Any) -> None:
        self.step(trainer.updater.iteration)
        if trainer.observation:
            self.epoch(trainer.observation)


class Training:
    """A method, its optimisers and its history, in memory. `config` names a real device."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self.config, self.dataset = config, dataset
        self.method = methods.build(config, dataset.schema.layouts)
        self.model = Model(self.method, dataset.schema)
        self.updater = Updater(self.method, dataset.train)
        self.history: list[Record] = []
        self._evaluate = Evaluator(self.model, dataset.test)

    def run(self, *extensions: Callable[[Any], object], until: Any = None) -> None:
        """Train up to `config.epochs`, or to the first step at which `until()` holds.

        Extensions run after each step or, where steps are replayed, after up to twenty. At an
        epoch's end, `trainer.observation` is its record.
        """

        def measure(trainer: Any) -> None:
            if self.updater.is_new_epoch:
                self.history.append(self.record())
                chainer.report(self.history[-1])

        def finished(trainer: Any) -> bool:
            return self.updater.epoch >= self.config.epochs or bool(until and until())

        # Trainer insists on making a folder; this one exists, and nothing is written there.
        trainer = chainer.training.Trainer(self.updater, finished, out=os.curdir)
        for extension in (measure, *extensions):
            trainer.extend(extension, trigger=lambda trainer: True)
        with self._stepping():
            trainer.run(show_loop_exception_msg=False)

    def skip_to(self, epoch: int) -> Record:
        """The steps of `run`, with a record of the last epoch alone: short ones cost less so."""
        with self._stepping():
            while self.updater.epoch < epoch:
                self.updater.advance(log=False)
            return self.record()

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[None]:
        with (
            threadpool_limits(self.config.threads, "blas"),
            chainer.using_device(self.method.device),
            interrupts.never_lost(),
            np.errstate(all="ignore"),  # a real overflow shows in the record
        ):
            yield

    def state(self) -> dict[str, np.ndarray]:
        """Weights, Adam's moments and step counts, as Chainer serialises them."""
        serializer = chainer.serializers.DictionarySerializer()
        serializer.save(self.updater)
        return serializer.target

    @staticmethod
    def weights_in(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Under the names that a model gives them. Chainer stores them as model:PLAYER/NAME."""
        return {k.partition("/")[2]: array for k, array in state.items() if k.startswith("model:")}

    def restore(self, state: dict[str, np.ndarray], history: list[Record]) -> None:
        chainer.serializers.NpzDeserializer(state).load(self.updater)
        self.history = history

    def record(self) -> Record:
        """Measure the epoch that has just ended."""
        epoch, weights = self.updater.epoch, self.method.networks.weights()
        losses = {f"train_{name}": value for name, value in self.updater.take_losses().items()}
        figures = self._evaluate() | losses
        broken = [name for name in (*losses, *figures) if not math.isfinite(figures[name] or 0)]
        broken += [name for name, array in weights.items() if not np.isfinite(array).all()]
        if broken:
            raise Diverged(f"{broken[0]} turned non-finite in epoch {epoch}")
        return {"epoch": epoch, **figures, "weights_sha256": weights_sha256(weights)}


class Diverged(AcvaeError):
    """A loss, a metric or a weight is no longer finite."""
