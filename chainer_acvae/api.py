"""Training, aligning and tuning from Python."""

from pathlib import Path
from typing import Any

from chainer_acvae.core import SHIPPED_DATA, Config, Notice, in_python, warn_of
from chainer_acvae.experiments.single import train_and_draw
from chainer_acvae.inference.model import Model
from chainer_acvae.training.loop import Observer, Training
from chainer_acvae.tuning import STEPS


class Warner(Observer):
    def note(self, message: str) -> None:
        warn_of([message])

    def begin(self, training: Training, folder: Path) -> None:
        if training.config.data not in SHIPPED_DATA:
            warn_of(training.dataset.notes)


def train(out: str | Path | None = None, *, resume: bool = False, **settings: Any) -> Model:
    """Train into the run folder `out`, as `acvae train` does, and return the model.

    `settings` are that command's flags, with `lambda_` for --lambda and `_` for `-`.
    """
    with in_python():
        return train_and_draw(out, settings, resume, Warner())[0].model


# These two import late, as scikit-learn would delay the first step of training.


def align(
    run: str | Path,
    out: str | Path,
    *,
    map: str = "auto",
    blur: float | None = None,
    seed: int = 0,
    device: str | int = "cpu",
) -> Model:
    """Give every group's codes one distribution, as `acvae align` does. It is our addition."""
    from chainer_acvae.experiments.aligning import align_run

    with in_python():
        aligned = align_run(run, out, map, blur, Config(seed=seed).seed, str(device))
    warn_of(Notice(note) for note in aligned.notes)
    return aligned.model


def tune(
    out: str | Path,
    *,
    max_leak: float,
    steps: int = STEPS,
    blind: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    certified: bool = False,
    **settings: Any,
) -> Model:
    """The model that keeps most within `max_leak`, as `acvae tune` finds it. It is our addition.

    `settings` name the data and their columns, as for `train`.
    """
    from chainer_acvae.experiments.tuning import Tuner

    search = Path(out), max_leak, steps, blind, workers, scheduler
    tuner = Tuner(*search, lambda note: warn_of([note]), certified=certified)
    with in_python():
        tuned = tuner.tune(settings)
    warn_of(tuned.warnings)
    return tuned.model
