"""The one training loop: Chainer's Trainer, with a record of metrics after each epoch."""

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae import interrupts, methods
from chainer_acvae.core import AcvaeError, Config, chainer
from chainer_acvae.data import Dataset
from chainer_acvae.engines import tied
from chainer_acvae.engines.adam import is_plain_adam
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.inference import given_weights
from chainer_acvae.inference.model import Model
from chainer_acvae.methods.engine_rule import fall_back
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import lost_state
from chainer_acvae.training.extensions import Extension, Extensions, rates_of
from chainer_acvae.training.metrics import Evaluator
from chainer_acvae.training.updater import Updater

Record: TypeAlias = dict[str, Any]  # a line of log.jsonl
Trainer: TypeAlias = chainer.training.Trainer


class Observer(chainer.training.Extension):
    """An extension that only looks on, and is also told what precedes it. This one is silent."""

    def note(self, message: str) -> None: ...

    def reading(self, file: str, number: int, rows: int) -> None: ...

    def begin(self, training: "Training", folder: Path) -> None: ...

    def step(self, number: int) -> None: ...

    def epoch(self, record: Record) -> None: ...

    def __call__(self, trainer: Trainer) -> None:
        self.step(trainer.updater.iteration)
        if "weights_sha256" in trainer.observation:
            self.epoch(trainer.observation)


def _objection_to(extensions: Iterable[object]) -> str | None:
    if any(type(each).__call__ is not Observer.__call__ for each in extensions):
        return "the Trainer has an extension that is not an Observer"
    return None


class Training:
    """A method, its optimisers and its history, in memory. `config` names a real device."""

    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        asked_engine: str | None = None,
        extensions: Extensions | None = None,
        from_snapshot: bool = False,  # which holds later weights than `config.weights`
    ) -> None:
        """`self.config` names the engine that really runs. One that was asked for must be it."""
        self.extensions = extensions or Extensions()
        self.out = os.curdir  # where they write
        objection = _objection_to(extension for extension, _ in self.extensions.entries)
        if objection and config.engine != "stock":
            fall_back(objection, "portable" if config.engine == "portable" else asked_engine)
            config = config.replace(engine="stock")
        self.config = methods.on_usable_engine(config, asked_engine)
        self.dataset, self._asked_engine = dataset, asked_engine
        self.method = methods.build(self.config, dataset.schema.layouts)
        self.notes: list[str] = []
        if config.weights and not from_snapshot:
            self.notes = given_weights.load_into(self.method, Path(config.weights))
        self.model = Model(self.method, dataset.schema)
        self.updater = Updater(self.method, dataset.train)
        self._first_rates = {name: dict(each) for name, each in rates_of(self.updater).items()}
        self.history: list[Record] = []
        is_edited = not methods.is_tied(config.replace(network="mlp"))
        self.checks_saving = is_edited or config.network == "own"
        self._evaluate = Evaluator(self.model, dataset.test)

    def run(
        self,
        *extensions: Extension,
        after_epoch: Callable[[Record], object] = lambda record: None,
        until: Callable[[], object] = lambda: False,
    ) -> None:
        """Train up to `config.epochs`, or to the first step at which `until()` holds.

        An `Observer` is called after each step or, where steps are replayed, after up to twenty.
        Any other extension is called after each step, on the stock engine. At an epoch's end,
        `trainer.observation` is its record. `self.extensions` come first, and see its numbers.
        """

        def measure(trainer: Trainer) -> None:
            if self.updater.is_new_epoch:
                self.history.append(self.record())
                numbers = self.history[-1].items()
                chainer.report({k: v for k, v in numbers if isinstance(v, int | float)})

        def conclude(trainer: Trainer) -> None:
            if self.updater.is_new_epoch:
                record, networks = self.history[-1], self.method.networks
                if own and weights_sha256(networks.weights()) != record["weights_sha256"]:
                    record |= self.record()  # an extension has changed them since
                chainer.report(record)
                after_epoch(record)

        def finished(trainer: Trainer) -> bool:
            if self.updater.batches.step == 0:
                self._check_engine([*extensions, *(extension for extension, _ in own)])
            return self.updater.epoch >= self.config.epochs or bool(until())

        own = self.extensions.entries
        vars(finished)["get_training_length"] = lambda: (self.config.epochs, "epoch")
        if self.updater.batches.step:  # a run that was stopped within an epoch may have been edited
            self._check_engine(extensions)
        trainer = chainer.training.Trainer(self.updater, finished, out=self.out)
        trainer.extend(measure, trigger=lambda trainer: True, priority=math.inf)
        self.extensions.add_to(trainer, self._first_rates)
        for extension in (conclude, *extensions):
            trainer.extend(extension, trigger=lambda trainer: True, priority=-math.inf)
        with self._stepping():
            trainer.run(show_loop_exception_msg=False)

    def skip_to(self, epoch: int) -> Record:
        """The steps of `run`, with a record of the last epoch alone: short ones cost less so."""
        self._check_engine()
        with self._stepping():
            while self.updater.epoch < epoch:
                self.updater.advance(log=False)
            return self.record()

    def _check_engine(self, extensions: Sequence[object] = ()) -> None:
        """Fused has stock's bits, so stock can take over from it between any two steps."""
        if self.config.engine == "stock":
            return
        objection = self.method.objection()
        for player, optimizer in self.method.optimizers.items():
            if not is_plain_adam(optimizer, optimizer.target.params()):
                objection = f"the {player} optimiser is not plain Adam"
        if objection := _objection_to(extensions) or objection:
            is_portable = self.config.engine == "portable"
            fall_back(objection, "portable" if is_portable else self._asked_engine)
            self.config, self.method.engine = self.config.replace(engine="stock"), StockEngine()

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[None]:
        with (
            threadpool_limits(self.config.threads, "blas"),
            chainer.using_device(self.method.device),
            interrupts.never_lost(),
            np.errstate(all="ignore"),  # a real overflow shows in the record
        ):
            if self.checks_saving:
                self._check_saving()
            yield

    def _check_saving(self) -> None:
        self.checks_saving = False
        try:
            lost_state.check(self.config, self.dataset)
        except AcvaeError as error:
            if not self.history:
                raise
            warnings.warn(f"The run has begun, so it goes on, but {error}.", stacklevel=1)

    def state(self) -> dict[str, np.ndarray]:
        """Weights, Adam's moments and step counts, as Chainer serialises them."""
        return chainer.serializers.npz.serialize(self.updater) | self.extensions.state()

    @staticmethod
    def weights_in(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Under the names that a model gives them. Chainer stores them as model:PLAYER/NAME."""
        return {k.partition("/")[2]: array for k, array in state.items() if k.startswith("model:")}

    def restore(self, state: dict[str, np.ndarray], history: list[Record]) -> None:
        chainer.serializers.NpzDeserializer(state).load(self.updater)
        self.extensions.restore(state)
        self.history = history

    def record(self) -> Record:
        """Measure the epoch that has just ended."""
        epoch, weights = self.updater.epoch, self.method.networks.weights()
        losses = {f"train_{name}": value for name, value in self.updater.take_losses().items()}
        with self.method.seeded("own evaluation"):
            figures = self._evaluate() | losses
        broken = [name for name in (*losses, *figures) if not math.isfinite(figures[name] or 0)]
        broken += [name for name, array in weights.items() if not np.isfinite(array).all()]
        if broken:
            raise Diverged(f"{broken[0]} turned non-finite in epoch {epoch}")
        return {"epoch": epoch, **figures, "weights_sha256": weights_sha256(weights)}


class Diverged(AcvaeError):
    """A loss, a metric or a weight is no longer finite."""


tied.watch("chainer_acvae/training/")
