"""Starts or resumes the run in a folder."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chainer_acvae import data, methods
from chainer_acvae.core import AcvaeError, flag, listed, refuse_ambiguous, warning
from chainer_acvae.core.config import ADJUSTABLE, Config
from chainer_acvae.core.devices import resolve_device
from chainer_acvae.training import cautions, environment, given_rows, recipe
from chainer_acvae.training.extensions import Extensions
from chainer_acvae.training.folder import Manifest, RunFolder, run_name, start_sha256
from chainer_acvae.training.loop import Diverged, Observer, Record, Training
from chainer_acvae.training.steps import StepRecorder


def run(
    out: str | Path | None,
    options: dict[str, Any],
    resume: bool,
    observer: Observer,
    snapshot_interval: int | None = None,  # in epochs
    extensions: Extensions | None = None,
) -> tuple[RunFolder, Training]:
    """`options` are the settings that the user gave; a resumed run supplies the others."""
    names, files = given_rows.as_files(options)
    folder = RunFolder(out or _default_folder(options | names))
    options = options | {setting: folder.path / name for setting, name in names.items()}
    with given_rows.kept_in(folder, files):
        return folder, _train(folder, options, resume, observer, snapshot_interval, extensions)


def _train(
    folder: RunFolder,
    options: dict[str, Any],
    resume: bool,
    observer: Observer,
    snapshot_interval: int | None,
    extensions: Extensions | None,
) -> Training:
    resuming = resume and folder.config.exists()
    by_recipe = not resuming and recipe.applies(options)
    if resuming:
        config = _resumed_config(folder, options)
        if extensions is None and (names := folder.read_manifest().extensions):
            raise AcvaeError(
                f"{folder.path} was trained with the extensions {listed(names)}: resume it from "
                "Python and give them again, or give extensions=[] to go on without"
            )
    else:
        config = recipe.for_reading(options) if by_recipe else methods.configure(**options)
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
    if not resuming:
        refuse_ambiguous(dataset.notes)
    if by_recipe:
        settings = recipe.completed(options, dataset)
        config = methods.configure(
            **settings | {"device": config.device, "threads": config.threads}
        )
        dataset = dataclasses.replace(dataset, notes=(*dataset.notes, recipe.described(config)))
    if config.aligns:
        recipe.check_map(config.map, dataset.train, dataset.has_new_groups)
    snapshot_interval = snapshot_interval or recipe.epochs_at_once(config, len(dataset.train))
    from_snapshot = resuming and folder.snapshot.exists()
    training = Training(config, dataset, options.get("engine"), extensions, from_snapshot)
    training.out = str(folder.path)
    if not resuming:
        cautions.refuse_unused_forward(training.method)
    if config.weights and not from_snapshot:
        cautions.refuse_broken_weights(training.model, dataset.train)
    config = training.config  # the files must say which engine really ran
    manifest = Manifest(
        config,
        dataset.sha256(),
        environment.describe(config),
        start_sha256=start_sha256(config),
        extensions=training.extensions.names,
    )
    with folder.locked():
        if resuming:
            manifest = _restore(folder, training, manifest, observer)
        else:
            _refuse_other_run(folder)  # one may have come while the data loaded
        folder.write_manifest(manifest)
        if training.history:
            folder.publish(training)
        elif not config.epochs and not config.aligns:
            training.model.save(folder.model)

        steps = StepRecorder(folder.path, training)

        def snapshot(record: Record) -> None:
            if not (config.epochs - record["epoch"]) % snapshot_interval:
                steps.save()
                folder.save(training, manifest.data_sha256)

        observer.begin(training, folder.path)
        for note in _notes(training):
            observer.note(note)
        try:
            training.run(observer, steps, after_epoch=snapshot)
        except Diverged as error:
            done = len(training.history)
            kept = f"{folder.path} keeps epoch {done}" if done else "no epoch had finished"
            raise Diverged(
                f"{error}; {kept}. Try smaller weights or {flag('learning_rate')}"
            ) from None
    return training


def _notes(training: Training) -> Iterator[str]:
    yield from training.notes
    if training.notes and not training.dataset.schema.image_shape:
        yield warning(
            "this run standardises and orders the columns of its data by itself. The weights give "
            "their old outputs only if they were trained on rows that were prepared alike."
        )
    if training.config.epochs:
        yield from cautions.uncensored(training.config)


def _default_folder(options: dict[str, Any]) -> Path:
    config = methods.configure(**options)
    name = run_name(config)
    if recipe.applies(options):  # its method is not known before the data are
        name = name.replace(
            f"-{config.method}-{config.cond}-", f"-{options.get('cond', 'default')}-"
        )
    return Path("runs", name)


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
    # A snapshot needs no file of weights, so one that is gone or changed matters only to verify.
    uses_file = now.config.weights != before.config.weights or not folder.snapshot.exists()
    if uses_file and folder.has_results() and now.start_sha256 != before.start_sha256:
        raise AcvaeError(f"{folder.path} began from other weights than {now.config.weights}")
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
    extensions = tuple(dict.fromkeys(before.extensions + now.extensions))
    return dataclasses.replace(before, config=now.config, moves=moves, extensions=extensions)
