"""Trains a run again from its configuration, and compares every epoch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import data
from chainer_acvae.core import AcvaeError, Config
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.folder import Manifest
from chainer_acvae.training.loop import Observer, Record, Training


@dataclass(frozen=True)
class Recorded:
    """What is known of a run. A table has only its last epoch, and some of that epoch's figures."""

    name: Path
    manifest: Manifest
    log: dict[int, Record]
    weights: dict[str, np.ndarray] | None

    def replay(self, epochs: int | None, where: dict[str, Any]) -> Config:
        """The run as it began, unless `where` names another device, thread count or engine."""
        first, last, config = min(self.log), max(self.log), self.manifest.config
        if epochs is not None and not first <= epochs <= last:
            raise AcvaeError(f"--epochs must be from {first} to {last}, the epochs on record")
        began = {key: self.manifest.environment.get(key) for key in ("threads", "device")}
        if (arithmetic := self.manifest.arithmetics()[0]) != config.arithmetic:
            began["engine"] = "portable" if arithmetic == "portable" else "fused"
        if arithmetic == "portable":
            began |= {"threads": None, "device": "cpu"}
        return environment.resolve(config.replace(epochs=epochs or last, **began | where))


@dataclass(frozen=True)
class Verdict:
    epoch: int  # the first that differs, or else the last that was compared
    weights_sha256: str
    differences: list[str]  # empty if the run is identical
    environment: list[str]


def verify(recorded: Recorded, config: Config, observer: Observer) -> Verdict:
    """Nothing is written."""
    training, log, stored = Training(config, data.load(config)), recorded.log, recorded.weights
    differences: list[str] = []

    def compare(trainer: Any) -> None:
        if record := trainer.observation:
            before = log.get(record["epoch"], {})
            differences.extend(_record_differences(before if 1 in log else record | before, record))

    if changes := _environment_changes(recorded.manifest, training):
        observer.note("\n  ".join(["Changes in the environment:", *changes]))
    observer.begin(training, recorded.name)
    training.run(observer, compare, until=lambda: differences)
    epoch, last = len(training.history), max(log)
    if stored and epoch == last:
        differences += _weight_differences(stored, training.method.networks.weights())
    elif stored and not differences and weights_sha256(stored) != log[last].get("weights_sha256"):
        model = recorded.name / "model.h5"
        raise AcvaeError(f"{model} does not hold the weights of the log's last epoch")
    return Verdict(epoch, training.history[-1]["weights_sha256"], differences, changes)


def _record_differences(stored: Record, again: Record) -> list[str]:
    lines = []
    for name, value in again.items():
        before = stored.get(name)
        if before != value:
            gap = f" (by {value - before:+.3g})" if type(before) is type(value) is float else ""
            lines.append(f"{name} was {before}, is {value}{gap}")
    return lines


def _weight_differences(stored: dict[str, np.ndarray], again: dict[str, np.ndarray]) -> list[str]:
    if weights_sha256(stored) == weights_sha256(again):
        return []
    if any(np.shape(stored.get(name, ())) != array.shape for name, array in again.items()):
        return ["model.h5 holds networks of other shapes"]
    gap, name = max((np.abs(stored[name] - array).max(), name) for name, array in again.items())
    return [f"the weights in model.h5 differ by up to {gap:.3g}, in {name}"]


def _environment_changes(manifest: Manifest, training: Training) -> list[str]:
    changes = environment.differences(manifest.environment, environment.describe(training.config))
    if any(change.startswith("random_streams") for change in changes):
        changes.append(
            f"the cause of any difference is that NumPy {np.__version__} draws other random "
            f"numbers from a seed than NumPy {manifest.environment.get('numpy')}: install that one"
        )
    if manifest.data_sha256 not in ("", training.dataset.sha256()):
        changes.append("the data are not those that the run trained on")
    for move in manifest.moves:
        moved = environment.differences(manifest.environment, move["environment"])
        if moved and move["after_epoch"] < training.config.epochs:
            changes.append(
                f"the run was resumed after epoch {move['after_epoch']}: {'; '.join(moved)}"
            )
    return changes
