"""Starts or resumes the run in a folder."""

import dataclasses
from pathlib import Path
from typing import Any

from chainer_acvae import data, methods
from chainer_acvae.core import AcvaeError, flag
from chainer_acvae.core.config import ADJUSTABLE, Config
from chainer_acvae.core.devices import resolve_device
from chainer_acvae.training import cautions, environment
from chainer_acvae.training.folder import Manifest, RunFolder, run_name
from chainer_acvae.training.loop import Diverged, Observer, Training


def run(
    out: str | Path | None,
    options: dict[str, Any],
    resume: bool,
    observer: Observer,
    snapshot_interval: int = 1,  # in epochs
) -> tuple[RunFolder, Training]:
    """`options` are the settings that the user gave; a resumed run supplies the others."""
    folder = RunFolder(out or Path("runs", run_name(methods.configure(**options))))
    resuming = resume and folder.config.exists()
    if resuming:
        config = _resumed_config(folder, options)
    else:
        config = methods.configure(**options)
        _refuse_other_run(folder)
        # A run killed before its first write starts again, but only if we know which run it is.
        if resume and not folder.path.is_dir() and set(options) <= set(ADJUSTABLE):
            raise AcvaeError(f"nothing to resume: there is no folder {folder.path}")
        if resume:
            observer.note(f"No run has started in {folder.path}; starting it.")

    config = environment.resolve(
        config.replace(device=resolve_device(config.device, observer.note))
    )
    if options.get("threads") not in (None, config.threads):
        observer.note(environment.THREADS_IGNORED)
    is_own = folder.read_manifest().trained_on if resuming else lambda dataset: True
    dataset = data.reopen(config, is_own, observer.reading)
    training = Training(config, dataset)
    if training.method.engine.name != config.engine:  # the files must say what really ran
        training = Training(config := config.replace(engine="stock"), dataset)
    manifest = Manifest(config, dataset.sha256(), environment.describe(config))
    with folder.locked():
        if resuming:
            manifest = _restore(folder, training, manifest, observer)
        else:
            _refuse_other_run(folder)  # one may have come while the data loaded
        folder.write_manifest(manifest)
        if training.history:
            folder.publish(training)

        def snapshot(trainer: Any) -> None:
            left = config.epochs - len(training.history)
            if trainer.observation and not left % snapshot_interval:
                folder.save(training, manifest.data_sha256)

        observer.begin(training, folder.path)
        for caution in cautions.uncensored(config):
            observer.note(caution)
        try:
            training.run(snapshot, observer)
        except Diverged as error:
            done = len(training.history)
            kept = f"{folder.path} keeps epoch {done}" if done else "no epoch had finished"
            raise Diverged(
                f"{error}; {kept}. Try smaller weights or {flag('learning_rate')}"
            ) from None
    for caution in cautions.collapsed(training.model, dataset.train):
        observer.note(caution)
    return folder, training


def _refuse_other_run(folder: RunFolder) -> None:
    if folder.config.exists() and not folder.has_results():
        folder.read_manifest()  # ours, so a run that finished no epoch: there is nothing to lose
    elif folder.config.exists():
        raise AcvaeError(
            f"{folder.path} already holds a run: go on with {flag('resume', True)}, "
            f"or choose another {flag('out')}"
        )
    elif folder.has_results():
        raise AcvaeError(f"{folder.path} already holds results, but has no config.json")
    else:
        folder.refuse_contents()


def _resumed_config(folder: RunFolder, options: dict[str, Any]) -> Config:
    stored = folder.read_manifest().config
    config = methods.configure(**dataclasses.asdict(stored) | options)
    # Data may move. Their hash, once they are loaded, says whether they are the same.
    if differing := stored.with_data_of(config).differences(config):
        changes = ", ".join(
            f"{flag(name)} is {getattr(stored, name)}, not {getattr(config, name)}"
            for name in differing
        )
        raise AcvaeError(f"{folder.path} holds another run: its {changes}")
    return config


def _restore(folder: RunFolder, training: Training, now: Manifest, observer: Observer) -> Manifest:
    """Load the snapshot, and give the manifest for the run as it goes on."""
    before = folder.read_manifest()
    same_run = before.config.with_data_of(now.config)
    if before.data_sha256 != now.data_sha256:
        if same_run != before.config:
            files = " and ".join(same_run.files)
            raise AcvaeError(f"{folder.path} holds another run: its data are not those in {files}")
        raise AcvaeError(f"the data have changed since the run in {folder.path} began")
    folder.restore(training, now.data_sha256)
    done = len(training.history)
    if done > now.config.epochs:
        raise AcvaeError(
            f"{folder.path} has finished {done} epochs, more than the {now.config.epochs} asked for"
        )
    if done == now.config.epochs:
        return dataclasses.replace(before, config=same_run.replace(epochs=done))
    if not done:
        return now
    moves = before.moves
    latest = moves[-1]["environment"] if moves else before.environment
    if changes := environment.differences(latest, now.environment):
        verb = "may" if latest.get("arithmetic", "chainer") == now.config.arithmetic else "will"
        observer.note(f"The bits {verb} differ from an unbroken run's: {'; '.join(changes)}.")
        moves += ({"after_epoch": done, "environment": now.environment},)
    return dataclasses.replace(before, config=now.config, moves=moves)
