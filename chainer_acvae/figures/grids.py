"""Grids of images: style transfer and samples from the prior."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from chainer_acvae.core import AcvaeError, stream
from chainer_acvae.data import Split
from chainer_acvae.figures import plain
from chainer_acvae.inference.model import Model

SIDE = 10  # a grid shows at most this many styles, and this many nuisance values


def transfer_grid(model: Model, test: Split, seed: int = 0) -> np.ndarray:
    """Wang Fig. 3. Row 0 holds test images; each later row decodes them under one value of s.

    The images are drawn at random, one of each value of s if it is categorical.
    """
    _require_images(model)
    order = stream(seed, "examples").permutation(len(test))
    if not model.schema.nuisance.continuous:
        values = test.s[order, model.schema.nuisance_place]
        order = order[np.unique(values, return_index=True)[1]]
    examples = test[order[:SIDE]]
    z = model.codes(examples.x, examples.s, seed=seed)
    return _as_images(model, [examples.x, *_under_each_value(model, z)])


def sample_grid(model: Model, seed: int = 0) -> np.ndarray:
    """Wang Fig. 4: a column per draw of z, a row per value of s. Fig. 5 if s is not decoded."""
    _require_images(model)
    if not model.method.has_prior:
        raise AcvaeError(f"a model of --method {model.config.method} has no prior to sample from")
    z = stream(seed, "prior").standard_normal((SIDE, SIDE, model.config.latent))
    z = z.astype(model.config.dtype)
    if model.decoding_takes_s:
        return _as_images(model, _under_each_value(model, z[0]))
    return _as_images(model, [model.reconstructions(row, None) for row in z])


def grid_figure(panels: Sequence[tuple[str, np.ndarray | None]], columns: int = 1) -> Figure:
    """Titled grids side by side. None stands for a run that does not exist."""
    rows = -(-len(panels) // columns)
    inches = 5.0 if len(panels) == 1 else 3.3
    figure = Figure((inches * columns, (1.05 * inches + 0.3) * rows), layout="constrained")
    for number, (title, grid) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title(plain(title), fontsize=10)
        axes.set_axis_off()
        if grid is None:
            axes.text(0.5, 0.5, "not run", ha="center", color="grey")
        else:
            axes.imshow(np.vstack(list(map(np.hstack, grid))), cmap="gray", vmin=0, vmax=1)
    return figure


def _require_images(model: Model) -> None:
    if not model.schema.image_shape:
        raise AcvaeError("this run's data are not images, so there is no grid to draw")


def _under_each_value(model: Model, z: np.ndarray) -> list[np.ndarray]:
    """Of the first nuisance. Any other is at its usual value."""
    count = len(model.schema.nuisance.categories)
    s = np.array([[column.fill for column in model.schema.stored_nuisances]] * len(z), z.dtype)
    rows = []
    for value in np.arange(min(count, SIDE)) if count else np.linspace(-2, 2, SIDE):
        s[:, model.schema.nuisance_place] = value
        rows.append(model.reconstructions(z, s))
    return rows


def _as_images(model: Model, rows: list[np.ndarray]) -> np.ndarray:
    """Shape (rows, columns, height, width), and then 3 for colours. Other channels are averaged."""
    x = model.method.layouts.x
    channels, *size = x.channels_first
    images = np.array(rows)[..., x.channels().T].reshape(len(rows), -1, *size, channels)
    return images[..., :3] if channels in (3, 4) else images.mean(axis=-1)
