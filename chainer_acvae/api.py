"""Training from Python."""

from pathlib import Path
from typing import Any

from chainer_acvae.experiments.single import train_and_draw
from chainer_acvae.inference.model import Model
from chainer_acvae.training.loop import Observer


def train(out: str | Path | None = None, *, resume: bool = False, **settings: Any) -> Model:
    """Train into the run folder `out`, as `acvae train` does, and return the model.

    `settings` are that command's flags, with `lambda_` for --lambda and `_` for `-`.
    """
    return train_and_draw(out, settings, resume, Observer())[0].model
