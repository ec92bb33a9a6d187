"""Training from Python."""

from pathlib import Path
from typing import Any

from chainer_acvae.model import Model
from chainer_acvae.training.run import Observer, run


def train(out: str | Path | None = None, *, resume: bool = False, **settings: Any) -> Model:
    """Train into the run folder `out`, as `acvae train` does, and return the model.

    `settings` are that command's flags, with `lambda_` for --lambda and `_` for `-`.
    """
    from chainer_acvae.figures.run import draw_run  # Matplotlib is slow to import

    folder, training = run(out, settings, resume, Observer())
    model = Model(training.method, training.dataset.schema)
    draw_run(folder.path, model, training.dataset.test, training.history)
    return model
