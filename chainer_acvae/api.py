"""Training, aligning and tuning from Python."""

import warnings
from pathlib import Path
from typing import Any

from chainer_acvae.core import SHIPPED_DATA, Config, Notice, in_python, warn_of
from chainer_acvae.experiments.recorded import find
from chainer_acvae.experiments.single import train_and_draw
from chainer_acvae.inference.model import Model
from chainer_acvae.inference.model import load as _load
from chainer_acvae.training.loop import Observer, Training
from chainer_acvae.training.verify import verify as train_again
from chainer_acvae.tuning import STEPS

load = in_python()(_load)


class Warner(Observer):
    def note(self, message: str) -> None:
        warn_of([message])

    def begin(self, training: Training, folder: Path) -> None:
        if training.config.data not in SHIPPED_DATA:
            warn_of(training.dataset.notes)


def train(out: str | Path | None = None, *, resume: bool = False, **settings: Any) -> Model:
    """Train into the run folder `out`, as `acvae train` does, and return the model.

    `settings` are that command's flags, with `lambda_` for --lambda and `_` for `-`.
    `network` may be a function that makes your own Chainer links, each from a `NetworkSpec`.
    """
    with in_python():
        return train_and_draw(out, settings, resume, Warner())[0].model


def verify(run: str | Path, *, epochs: int | None = None, network: Any = None) -> bool:
    """Whether training the run again gives its bits. If not, a warning says what differs."""
    with in_python():
        recorded = find(str(run), None, network)
        verdict = train_again(recorded, recorded.replay(epochs, {}), Observer())
    if verdict.differences:
        causes = "; ".join([*verdict.differences, *verdict.environment])
        warnings.warn(f"{run} differs first at epoch {verdict.epoch}: {causes}", stacklevel=2)
    return not verdict.differences


# These two import late, as scikit-learn would delay the first step of training.


def align(
    run: str | Path,
    out: str | Path,
    *,
    map: str = "auto",
    blur: float | None = None,
    seed: int = 0,
    device: str | int = "cpu",
    network: Any = None,
) -> Model:
    """Give every group's codes one distribution, as `acvae align` does. It is our addition."""
    from chainer_acvae.experiments.aligning import align_run

    with in_python():
        seed = Config(seed=seed).seed
        aligned = align_run(run, out, map, blur, seed, str(device), network=network)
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
