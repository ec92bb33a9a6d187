"""Fits coupling layers by maximum likelihood, so that each group's codes become N(0, I)."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from chainer_acvae.core import halves
from chainer_acvae.engines.perceptron import Perceptron
from chainer_acvae.engines.soap import Soap
from chainer_acvae.inference.alignment import SiluCoupling, through
from chainer_acvae.inference.posteriors import Posteriors

CHECKS, HELD_DRAWS = 20, 5_000
LARGEST_GRADIENT = 10.0  # in norm; one far row must not undo the fit


class Size(NamedTuple):
    layers: int
    hidden: int
    steps: int
    parts: int = 2  # a layer moves one, by all the others
    batch_size: int = 256
    rate: float = 0.01
    decay: float = 0.1


def size_for(rows: int, latent: int) -> Size:
    """A large flow needs many rows, and few axes need no large one."""
    if rows >= 20_000 and latent > 8:  # under more decay it stays too smooth, and leaks more
        return Size(15, 112, min(7_000, rows // 7), 5, 768, 0.012, 0.05)
    if rows >= 5_000 and latent > 8:
        return Size(15, 64, rows // 7, 5, 768, 0.007, 0.25)
    return Size(6, 48, min(1_000, max(300, rows // 15)))


class Flow:
    """Its layers begin as the identity."""

    def __init__(
        self, latent: int, given: int, size: Size, rng: np.random.Generator, dtype: str = "float32"
    ) -> None:
        splits = list[tuple[np.ndarray, np.ndarray]]()
        while len(splits) < size.layers:
            parts = np.array_split(rng.permutation(latent), min(latent, size.parts))
            splits += [(np.setdiff1d(np.arange(latent), part), part) for part in parts]
        self.layers = []
        for fixed, moved in splits:
            sizes = len(fixed) + given, size.hidden, size.hidden, 2 * len(moved)
            self.layers.append(
                SiluCoupling(fixed, moved, *Perceptron.drawn(sizes, rng, dtype).layers)
            )
        self.matrices = [matrix for layer in self.layers for matrix in layer[2:]]

    def gradients(self, z: np.ndarray, given: np.ndarray) -> list[np.ndarray]:
        """Of `loss`, for each of `matrices`."""
        passes, z, share = [], z.copy(), 1 / len(z)
        for layer in self.layers:
            network = Perceptron(layer[2:])
            shift, raw = halves(network.forward(np.hstack([z[:, layer.fixed], given])))
            scale = np.exp(log_scale := np.tanh(raw))
            scaled = z[:, layer.moved] * scale
            z[:, layer.moved] = scaled + shift
            passes.append((layer, network, scale, scaled, 1 - log_scale * log_scale))
        g, gradients = z * share, list[np.ndarray]()
        for layer, network, scale, scaled, slope in reversed(passes):
            by_shift = g[:, layer.moved]
            by_raw = (by_shift * scaled - share) * slope
            by_layers, by_inputs = network.backward(np.hstack([by_shift, by_raw]))
            gradients[:0] = by_layers
            g[:, layer.moved] = by_shift * scale
            g[:, layer.fixed] += by_inputs[:, : len(layer.fixed)]
        return gradients

    def loss(self, z: np.ndarray, given: np.ndarray) -> float:
        """The mean negative log-likelihood, but for a constant."""
        u, log_determinant = through(self.layers, z, given)
        return float((0.5 * np.square(u).sum(axis=1) - log_determinant).mean())


def flow_steps(
    rows: Posteriors,
    held: np.ndarray,
    rng: np.random.Generator,
    progress: Callable[[list[int]], Iterable[int]] = iter,
) -> list[SiluCoupling]:
    """The layers that follow the rows' own steps, as they did best on the `held` rows.

    The weights' mean since the last check is judged. While the rate is high the weights themselves
    jitter, and an adversary can tell the groups by that jitter.
    """

    def drawn(some: Posteriors) -> tuple[np.ndarray, np.ndarray]:
        return some.sample(rng).astype("float32"), some.given.astype("float32")

    fit, validation = rows[~held], drawn(rows[held].repeated(HELD_DRAWS))
    size = size_for(len(rows), latent := rows.mean.shape[1])
    flow, steps = Flow(latent, rows.given.shape[1], size, rng), size.steps // CHECKS
    optimizer = Soap(flow.matrices, size.decay)
    best_loss, best = flow.loss(*validation), []
    for check in progress(list(range(CHECKS))):
        z, given = drawn(fit[rng.integers(len(fit), size=steps * size.batch_size)])
        mean = copy.deepcopy(flow)
        for step, batch in enumerate(zip(np.split(z, steps), np.split(given, steps), strict=True)):
            gradients = flow.gradients(*batch)
            excess = max(1, math.hypot(*map(np.linalg.norm, gradients)) / LARGEST_GRADIENT)
            rate = size.rate * (1 - (check + step / steps) / CHECKS)
            optimizer.update([gradient / excess for gradient in gradients], rate)
            for average, matrix in zip(mean.matrices, flow.matrices, strict=True):
                average += (matrix - average) / (step + 1)
        if (loss := mean.loss(*validation)) < best_loss:
            best_loss, best = loss, mean.layers
    return best
