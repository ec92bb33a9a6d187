"""One whole run: it trains, and then draws its pictures."""

from pathlib import Path
from typing import Any

from chainer_acvae.training.loop import Observer, Training
from chainer_acvae.training.run import run


def train_and_draw(
    out: str | Path | None, options: dict[str, Any], resume: bool, observer: Observer
) -> tuple[Training, Path, list[Path]]:
    folder, training = run(out, options, resume, observer)

    from chainer_acvae.figures.run import draw_run  # Matplotlib would delay the first step

    pictures = draw_run(folder.path, training.model, training.dataset.test, training.history)
    return training, folder.path, pictures
