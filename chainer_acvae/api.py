"""Training from Python."""

from pathlib import Path
from typing import Any

from chainer_acvae.core import SHIPPED_DATA
from chainer_acvae.core.python_words import python_errors, warn_of
from chainer_acvae.experiments.single import train_and_draw
from chainer_acvae.inference.model import Model
from chainer_acvae.training.loop import Observer, Training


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
    with python_errors():
        return train_and_draw(out, settings, resume, Warner())[0].model
