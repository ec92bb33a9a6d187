"""The pictures of a run folder."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from chainer_acvae.data import Split
from chainer_acvae.figures import plain, save
from chainer_acvae.figures.grids import grid_figure, sample_grid, transfer_grid
from chainer_acvae.inference.model import Model
from chainer_acvae.training.metrics import shown


def draw_run(folder: Path, model: Model, test: Split, history: list[dict[str, Any]]) -> list[Path]:
    """The curves come last, so a folder that has them has all its pictures."""
    figures = {}
    if model.schema.image_shape and "decoder" in model.method.nets:
        figures["transfer.png"] = transfer_figure(model, test)
        if model.method.has_prior:
            figures["samples.png"] = sample_figure(model)
    figures["curves.png"] = curves(history, "validation" if model.config.validation else "test")
    return [save(figure, folder / name) for name, figure in figures.items()]


def transfer_figure(model: Model, test: Split, seed: int = 0) -> Figure:
    title = "Test images (top), and their codes under each value of s"
    if not model.decoding_takes_s:
        title = "Test images (top), reconstructed: this decoder is not given s"
    return grid_figure([(title, transfer_grid(model, test, seed))])


def sample_figure(model: Model, seed: int = 0) -> Figure:
    title = "Samples from the prior"
    if model.decoding_takes_s:
        title += ": a column per z, a row per value of s"
    return grid_figure([(title, sample_grid(model, seed))])


def curves(history: list[dict[str, Any]], held_out: str) -> Figure:
    titles = {"train_loss": "training loss"} | {
        key: plain(full) for key, _, full, _ in shown(history[-1])
    }
    names = [name for name in titles if history[-1].get(name) is not None]
    figure = Figure((3.2 * len(names), 3.1), layout="constrained")
    epochs = [record["epoch"] for record in history]
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        axes.plot(epochs, [record[name] for record in history], marker=".", markersize=3)
        axes.set_title(titles[name], fontsize=10)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=5))
        axes.grid(alpha=0.3)
    figure.suptitle(
        f"On the {held_out} set, but for the loss; the adversary is co-trained", fontsize=9
    )
    return figure
