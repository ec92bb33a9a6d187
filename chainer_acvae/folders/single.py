"""One whole run: it trains, aligns if it has a map, and then draws its pictures."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.inference.model import Model, load
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import cautions
from chainer_acvae.training.extensions import Extensions
from chainer_acvae.training.folder import RunFolder
from chainer_acvae.training.loop import Observer, Training
from chainer_acvae.training.run import run


class Finished(NamedTuple):
    training: Training
    model: Model
    folder: Path
    pictures: list[Path]


def train_and_draw(
    out: str | Path | None,
    options: dict[str, Any],
    resume: bool,
    observer: Observer,
    extensions: Extensions | None = None,
) -> Finished:
    folder, training = run(out, options, resume, observer, extensions=extensions)
    model = training.model
    observer.note(f"SHA-256 of the weights: {weights_sha256(model.weights())}")
    if training.config.aligns:
        with folder.locked():
            model = _stored_model(folder, training) or _aligned(folder, training, observer)
    for caution in cautions.collapsed(model, training.dataset.train):
        observer.note(caution)
    if not training.history:
        return Finished(training, model, folder.path, [])

    from chainer_acvae.figures.run import draw_run  # Matplotlib would delay the first step

    pictures = draw_run(folder.path, model, training.dataset.test, training.history)
    return Finished(training, model, folder.path, pictures)


def _stored_model(folder: RunFolder, training: Training) -> Model | None:
    """Of a run that was finished already. On another machine, a new map would give other codes."""
    if not folder.model.exists():
        return None
    model = load(folder.path, training.config.device, network=training.config.network)
    stored, trained = model.weights(), training.model.weights()
    of_encoder = (name for name in trained if name.startswith("encoder/"))
    return model if all(np.array_equal(stored[n], trained[n]) for n in of_encoder) else None


def _aligned(folder: RunFolder, training: Training, observer: Observer) -> Model:
    from chainer_acvae.aligning.choice import as_configured  # scikit-learn is slow to import

    observer.note("Aligning the groups' codes, which is our addition.")
    model, notes = as_configured(training.model, training.dataset)
    for note in notes:
        observer.note(note)
    model.save(folder.model)
    return model
