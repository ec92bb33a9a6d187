"""Trains a run again from its configuration, and compares every epoch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import data
from chainer_acvae.core import AcvaeError, storage
from chainer_acvae.core.config import RANGES
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.folder import Manifest, RunFolder
from chainer_acvae.training.loop import Observer, Record, Training


@dataclass(frozen=True)
class Verdict:
    epoch: int  # the first that differs, or else the last that was compared
    finished_epochs: int
    differences: list[str]  # empty if the run is identical
    environment: list[str]


def verify(
    path: str | Path, epochs: int | None, where: dict[str, Any], observer: Observer
) -> Verdict:
    """`where` may name another device, thread count or engine. Nothing is written."""
    folder = RunFolder(path)
    manifest, log = folder.read_manifest(), folder.read_log()
    stored_weights, _ = storage.read_archive(folder.model, "model")
    if epochs is not None and not RANGES["epochs"][0] <= epochs <= len(log):
        raise AcvaeError(
            f"--epochs must be from 1 to {len(log)}, the epochs that this run finished"
        )
    # The thread count and the device that the run began with.
    began = {key: manifest.environment.get(key) for key in ("threads", "device")}
    config = manifest.config.replace(epochs=epochs or len(log), **began | where)
    config = environment.resolve(config)
    training = Training(config, data.load(config))
    differences: list[str] = []

    def compare(trainer: Any) -> None:
        if record := trainer.observation:
            differences.extend(_record_differences(log[record["epoch"] - 1], record))

    observer.begin(training, folder.path)
    training.run(observer, compare, until=lambda: differences)
    epoch = len(training.history)
    if epoch == len(log):
        differences += _weight_differences(stored_weights, training.method.networks.weights())
    elif not differences and weights_sha256(stored_weights) != log[-1].get("weights_sha256"):
        raise AcvaeError(f"{folder.model} does not hold the weights of the log's last epoch")
    return Verdict(epoch, len(log), differences, _environment_changes(manifest, training))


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
    if manifest.data_sha256 != training.dataset.sha256():
        changes.append("the data are not those that the run trained on")
    for move in manifest.moves:
        moved = environment.differences(manifest.environment, move["environment"])
        if moved and move["after_epoch"] < len(training.history):
            changes.append(
                f"the run was resumed after epoch {move['after_epoch']}: {'; '.join(moved)}"
            )
    return changes
