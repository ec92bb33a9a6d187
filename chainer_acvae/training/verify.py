"""Trains a run again from its configuration, and compares every epoch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from chainer_acvae import data, methods
from chainer_acvae.core import AcvaeError, Config
from chainer_acvae.engines.kernels import numpy_exp
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.environment import Environment
from chainer_acvae.training.folder import Manifest
from chainer_acvae.training.loop import Observer, Record, Training

HASH = "weights_sha256"
# Logged figures are means of float32 terms. They may differ by about two of its last places.
LAST_DIGITS, LEAST_GAP = 2.4e-7, 4e-6
Where: TypeAlias = dict[str, Any]  # a device, a thread count or an engine


@dataclass(frozen=True)
class Recorded:
    """What is known of a run. A table has only its last epoch, and some of that epoch's figures."""

    name: Path
    manifest: Manifest
    log: dict[int, Record]
    weights: dict[str, np.ndarray] | None

    def replay(self, epochs: int | None, where: Where) -> Config:
        """The run as it began, unless `where` names another device, thread count or engine."""
        first, last, config = min(self.log), max(self.log), self.manifest.config
        if epochs is not None and not first <= epochs <= last:
            raise AcvaeError(f"--epochs must be from {first} to {last}, the epochs on record")
        began = {key: self.manifest.environment.get(key) for key in ("threads", "device")}
        if (arithmetic := self.manifest.arithmetics()[0]) != config.arithmetic:
            began["engine"] = "portable" if arithmetic == "portable" else "fused"
        if arithmetic == "portable":
            began |= {"threads": None, "device": "cpu"}
        config = config.replace(epochs=epochs or last, **began | where)
        return environment.resolve(methods.on_usable_engine(config, where.get("engine")))

    def check_model(self) -> None:
        if self.weights and weights_sha256(self.weights) != self.log[max(self.log)][HASH]:
            model = self.name / "model.h5"
            raise AcvaeError(f"{model} does not hold the weights of the log's last epoch")


@dataclass(frozen=True)
class Verdict:
    epoch: int  # the first that differs, or else the last that was compared
    record: Record  # of that epoch, as it is here
    same_weights: bool
    differences: list[str]  # empty if the run is verified
    last_digits: dict[str, float]  # the largest gap in each figure that differs only by rounding
    environment: list[str]


def verify(recorded: Recorded, config: Config, observer: Observer) -> Verdict:
    """Nothing is written."""
    training = Training(config, data.reopen(config, recorded.manifest.trained_on))
    training.checks_saving = False
    log, stored = recorded.log, recorded.weights
    differences: dict[str, str] = {}
    last_digits: dict[str, float] = {}

    def compare(record: Record) -> None:
        before = log.get(record["epoch"], {})
        if "epoch" not in before:  # a table's row, which is compared only in what it has
            before = record | before
        changes, gaps = compare_records(before, record)
        differences.update(changes)
        for name, gap in gaps.items():
            last_digits[name] = max(last_digits.get(name, 0), gap)

    now = environment.describe(config)
    if changes := _environment_changes(recorded.manifest, now, training):
        observer.note("\n  ".join(["Changes in the environment:", *changes]))
    observer.begin(training, recorded.name)
    with numpy_exp.as_recorded(recorded.manifest.environment, now) as differs:
        if differs:
            observer.note("NumPy's exp differs here. The fused engine rounds it as the run did.")
        training.run(observer, after_epoch=compare, until=lambda: differences)
    epoch, last, in_model = len(training.history), max(log), []
    if stored and epoch == last:
        in_model = _weight_differences(stored, training.method.networks.weights())
    elif not differences:
        recorded.check_model()
    same_weights = HASH not in differences and not in_model
    lines = [*differences.values(), *in_model]
    return Verdict(epoch, training.history[-1], same_weights, lines, last_digits, changes)


def compare_records(before: Record, record: Record) -> tuple[dict[str, str], dict[str, float]]:
    """What differs in an epoch, in words; and the gaps that are only rounding."""
    differences, last_digits = {}, {}
    for name, value in record.items():
        if before.get(name) == value:
            continue
        if before.get(HASH) == record[HASH] and _is_rounding(name, before.get(name), record):
            last_digits[name] = abs(value - before[name])
        else:
            differences[name] = _change(name, before.get(name), value)
    return differences, last_digits


def _is_rounding(name: str, before: object, record: Record) -> bool:
    """Whether another C library's `log1p` or `exp` can explain the gap."""
    if not (isinstance(before, float) and isinstance(record[name], float)):
        return False
    # The training loss is a difference, so it has the rounding of its largest term.
    largest_term = abs(record.get("nll", 0)) if name == "train_loss" else 0
    gap = abs(record[name] - before)
    return gap <= max(LAST_DIGITS * max(abs(record[name]), largest_term), LEAST_GAP)


def _change(name: str, before: object, value: object) -> str:
    change = f"{name} was {before}, is {value}"
    if isinstance(before, float) and isinstance(value, float):
        change += f" (by {value - before:+.3g})"
    return change


def _weight_differences(stored: dict[str, np.ndarray], again: dict[str, np.ndarray]) -> list[str]:
    if weights_sha256(stored) == weights_sha256(again):
        return []
    if any(np.shape(stored.get(name, ())) != array.shape for name, array in again.items()):
        return ["model.h5 holds networks of other shapes"]
    gap, name = max((np.abs(stored[name] - array).max(), name) for name, array in again.items())
    return [f"the weights in model.h5 differ by up to {gap:.3g}, in {name}"]


def _environment_changes(manifest: Manifest, now: Environment, training: Training) -> list[str]:
    changes = environment.differences(manifest.environment, now)
    if any(change.startswith("random_streams") for change in changes):
        changes.append(
            f"the cause of any difference is that NumPy {np.__version__} draws other random "
            f"numbers from a seed than NumPy {manifest.environment.get('numpy')}: install that one"
        )
    if not manifest.trained_on(training.dataset):
        changes.append("the data are not those that the run trained on")
    if manifest.extensions:
        changes.append(
            f"the run had the extensions {', '.join(manifest.extensions)}; if they change the "
            "training, it repeats only with their like in chainer_acvae.verify(extensions=...)"
        )
    for move in manifest.moves:
        moved = environment.differences(manifest.environment, move["environment"])
        if moved and move["after_epoch"] < training.config.epochs:
            changes.append(
                f"the run was resumed after epoch {move['after_epoch']}: {'; '.join(moved)}"
            )
    return changes
