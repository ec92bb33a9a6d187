"""Training, aligning and tuning from Python."""

import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from chainer_acvae.core import SHIPPED_DATA, Config, Notice, in_python, warn_of
from chainer_acvae.folders.single import train_and_draw
from chainer_acvae.inference.model import Model
from chainer_acvae.inference.model import load as _load
from chainer_acvae.reporting.comparison import step_of_failure
from chainer_acvae.reporting.recorded import find
from chainer_acvae.training.extensions import Extensions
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


class Extender(Observer):
    """Hands the user's extensions to a run that is repeated, with a folder to write in."""

    def __init__(self, extensions: Extensions, out: str) -> None:
        self._extensions, self._out = extensions, out

    def begin(self, training: Training, folder: Path) -> None:
        training.extensions, training.out = self._extensions, self._out


def train(
    out: str | Path | None = None,
    *,
    resume: bool = False,
    extensions: Iterable[Any] | None = None,
    **settings: Any,
) -> Model:
    """Train into the run folder `out`, as `acvae train` does, and return the model.

    `settings` are that command's flags, with `lambda_` for --lambda and `_` for `-`.
    `network` may be a function that makes your own Chainer links, each from a `NetworkSpec`.
    `data` and `test_data` may be a DataFrame, arrays (x, s) or (x, s, y), or a Chainer dataset;
    `out` then keeps a copy of the rows. `extensions` are a Trainer's, or (extension, trigger).
    """
    with in_python():
        own = None if extensions is None else Extensions(extensions)
        return train_and_draw(out, settings, resume, Warner(), own).model


def verify(
    run: str | Path,
    *,
    epochs: int | None = None,
    network: Any = None,
    extensions: Iterable[Any] = (),
) -> bool:
    """Whether training the run again gives its bits. If not, a warning says what differs."""
    with in_python(), tempfile.TemporaryDirectory() as scratch:
        recorded = find(str(run), None, network)
        extender = Extender(Extensions(extensions), scratch)
        verdict = train_again(recorded, recorded.replay(epochs, {}), extender)
    if verdict.differences:
        step = " ".join(step_of_failure(recorded, verdict, {}))
        causes = "; ".join(filter(None, [*verdict.differences, *verdict.environment, step]))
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
    from chainer_acvae.folders.aligning import align_run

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
    from chainer_acvae.sweeps.tuning import Tuner

    search = Path(out), max_leak, steps, blind, workers, scheduler
    tuner = Tuner(*search, lambda note: warn_of([note]), certified=certified)
    with in_python():
        tuned = tuner.tune(settings)
    warn_of(tuned.warnings)
    return tuned.model
