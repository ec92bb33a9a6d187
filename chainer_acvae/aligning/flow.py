"""Fits coupling layers by maximum likelihood, so that each group's codes become N(0, I).

The gradient is written by hand: Chainer's graph would cost several times the arithmetic. The
tests hold it to Chainer's.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from chainer_acvae.aligning.posteriors import Posteriors
from chainer_acvae.auditing.training import flat_adam
from chainer_acvae.inference.alignment import LARGEST_LOG_SCALE, Coupling, Step, through

BATCH_SIZE, CHECKS, HELD_DRAWS = 256, 25, 5_000
LARGEST_GRADIENT = 10.0  # in norm; one far row must not undo the fit


class Size(NamedTuple):
    layers: int
    hidden: int
    steps: int
    learning_rate: float = 0.005


def size_for(rows: int, latent: int) -> Size:
    """A large flow needs many rows, and few axes need no large one."""
    if rows >= 20_000 and latent > 8:
        return Size(10, 96, 12_000, 0.002)
    return Size(6, 48, min(3_000, max(500, rows // 4)))


class Flow:
    """Its layers begin as the identity, and are views of the one vector `weights`."""

    def __init__(
        self, latent: int, given: int, size: Size, rng: np.random.Generator, dtype: str = "float32"
    ) -> None:
        splits, hidden = list[tuple[np.ndarray, np.ndarray]](), size.hidden
        while len(splits) < size.layers:
            one, other = np.split(rng.permutation(latent), [latent // 2])
            splits += [(one, other), (other, one)]
        shapes = [
            shape
            for fixed, moved in splits
            for shape in (
                *((len(fixed) + given, hidden), (hidden, hidden), (hidden,)),
                *((hidden, 2 * len(moved)), (2 * len(moved),)),
            )
        ]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        self.weights, self.gradient = np.zeros((2, ends[-1]), dtype)

        def views(vector: np.ndarray) -> list[Coupling]:
            parts = list(map(np.reshape, np.split(vector, ends[:-1]), shapes))
            layers = (Coupling(*split, *parts[5 * n : 5 * n + 5]) for n, split in enumerate(splits))
            return [layer for layer in layers if len(layer.moved)]

        self.layers, self.layer_gradients = views(self.weights), views(self.gradient)
        for matrix in (matrix for layer in self.layers for matrix in (layer.W1, layer.W2)):
            matrix[:] = rng.standard_normal(matrix.shape) / math.sqrt(len(matrix))

    def differentiate(self, z: np.ndarray, given: np.ndarray) -> None:
        """Fills `gradient` with that of `loss`."""
        passes, share = [], 1 / len(z)
        for layer in self.layers:
            activations = layer.activations(z, given)
            z = layer.moving(z, *activations[3:])[0]
            passes.append((z[:, layer.moved], *activations))
        g, ones = z * share, np.ones(len(z), z.dtype)
        for layer, by in zip(self.layers[::-1], self.layer_gradients[::-1], strict=True):
            moved, inputs, first, second, shift, log_scale = passes.pop()
            by_shift = g[:, layer.moved]
            slope = LARGEST_LOG_SCALE - log_scale * log_scale / LARGEST_LOG_SCALE
            third = np.hstack([by_shift, (by_shift * (moved - shift) - share) * slope])
            by.W3[:], by.b3[:] = second.T @ third, ones @ third
            above = third @ layer.W3.T * (1 - second * second)
            by.W2[:], by.b2[:] = first.T @ above, ones @ above
            above = above @ layer.W2.T * (1 - first * first)
            by.W1[:] = inputs.T @ above
            g[:, layer.moved] = by_shift * np.exp(log_scale)
            g[:, layer.fixed] += above @ layer.W1[: len(layer.fixed)].T

    def loss(self, z: np.ndarray, given: np.ndarray) -> float:
        """The mean negative log-likelihood, but for a constant."""
        u, log_determinant = through(self.layers, z, given)
        return float((0.5 * np.square(u).sum(axis=1) - log_determinant).mean())


def flow_steps(
    rows: Posteriors,
    held: np.ndarray,
    before: Sequence[Step],
    rng: np.random.Generator,
    progress: Callable[[list[int]], Iterable[int]] = iter,
) -> list[Step]:
    """The layers that follow the steps `before`, as they did best on the `held` rows."""

    def drawn(some: Posteriors) -> tuple[np.ndarray, np.ndarray]:
        z = through(before, some.sample(rng), some.given)[0]
        return z.astype("float32"), some.given.astype("float32")

    fit, validation = rows[~held], drawn(rows[held].repeated(HELD_DRAWS))
    size = size_for(len(rows), latent := rows.mean.shape[1])
    flow, steps = Flow(latent, rows.given.shape[1], size, rng), size.steps // CHECKS
    optimizer, update = flat_adam(flow.weights, flow.gradient, size.learning_rate)
    best_loss, best = flow.loss(*validation), []
    for check in progress(list(range(CHECKS))):
        z, given = drawn(fit[rng.integers(len(fit), size=steps * BATCH_SIZE)])
        for step, batch in enumerate(zip(np.split(z, steps), np.split(given, steps), strict=True)):
            flow.differentiate(*batch)
            flow.gradient /= max(1, np.linalg.norm(flow.gradient) / LARGEST_GRADIENT)
            optimizer.alpha = size.learning_rate * (1 - (check + step / steps) / CHECKS)
            update()
        if (loss := flow.loss(*validation)) < best_loss:
            best_loss, best = loss, copy.deepcopy(flow.layers)
    return [*before, *best]
