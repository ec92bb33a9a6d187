"""The patient adversary: it sees a new draw of each code, and trains until it has stopped gaining.

What a map leaves of a leak is fine-grained, and a network may learn nothing of it for dozens of
passes over the rows. So this one waits that long, and it takes SOAP's steps, which go further.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize

from chainer_acvae.auditing.rows import Task
from chainer_acvae.engines.perceptron import Perceptron, loss_and_gradient
from chainer_acvae.engines.soap import Soap

LAYERS, RATE, DECAY = 3, 0.006, 0.25
MOST_STEPS = 5_000
LEAST_GAIN = 0.002  # in nats, or as a share of the variance
VALIDATION_DRAWS, DRAWS_AT_ONCE = 5_000, 16_384
STEPS_PER_AVERAGE, AVERAGED_SHARE = 4, 0.1  # the average spans this share of the steps so far


class Size(NamedTuple):
    hidden: int
    batch_size: int
    patience: int  # in steps


class Trained(NamedTuple):
    outputs: np.ndarray  # the test rows' logits or values
    steps: int
    still_gaining: bool
    validation: tuple[np.ndarray, np.ndarray, np.ndarray]  # whitened codes, their c, their outputs


def size_for(rows: int) -> Size:
    hidden = 256 if rows >= 10_000 else 128
    return Size(hidden, min(1_024, max(32, rows // 32)), max(150, min(rows, 400), rows // 14))


def train_patiently(
    task: Task, rng: np.random.Generator, effort: float = 1.0, size: Size | None = None
) -> Trained:
    """The running average of the weights is judged, so that the rate need never fall.

    `effort` is the share of `MOST_STEPS` that it may take.
    """
    task, size = task.whitened(), size or size_for(len(task.fit))
    sizes = task.fit.shape[1], *[size.hidden] * LAYERS, task.classes or 1
    network, score = Perceptron.drawn(sizes, rng, "float32"), _Validation(task, rng)
    optimizer, average = Soap(network.layers, DECAY), copy.deepcopy(network)
    best_loss, best_trust, best = *score(average), copy.deepcopy(average.layers)
    to_beat, gained_at, next_check = best_loss - LEAST_GAIN, 0, STEPS_PER_AVERAGE
    batches = itertools.islice(_batches(task, size.batch_size, rng), round(effort * MOST_STEPS))
    for step, (z, c) in enumerate(batches, 1):
        errors = loss_and_gradient(network.forward(z) + score.blind, c, False)[1]
        optimizer.update(network.backward(errors)[0], RATE)
        if step % STEPS_PER_AVERAGE:
            continue
        for mean, layer in zip(average.layers, network.layers, strict=True):
            mean += min(1, STEPS_PER_AVERAGE / (AVERAGED_SHARE * step)) * (layer - mean)
        if step < next_check:
            continue
        (loss, trust), next_check = score(average), step + min(100, step // 4)
        if loss < best_loss:
            best_loss, best_trust, best = loss, trust, copy.deepcopy(average.layers)
        if loss < to_beat:
            to_beat, gained_at = loss - LEAST_GAIN, step
        elif step - gained_at >= max(size.patience, gained_at // 2):
            break
    tested, validated = (
        score.blind + best_trust * Perceptron(best).infer(z).astype(float)
        for z in (task.test, score.z)
    )
    return Trained(tested, step, gained_at > 0.8 * step, (score.z, score.c, validated))


def _batches(task: Task, size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    """Endless passes over the rows, each in a new order."""
    passes = -(-DRAWS_AT_ONCE // len(task.fit))
    while True:
        order = np.concatenate([rng.permutation(len(task.fit)) for _ in range(passes)])
        order = order[: len(order) // size * size]
        z = (task.redraw(order, rng) if task.redraw else task.fit[order]).astype("float32")
        c = task.fit_c[order].reshape(-1, size)
        yield from zip(z.reshape(*c.shape, -1), c, strict=True)


class _Validation:
    """A network grows too sure of itself while it still learns, so its outputs are scaled by the
    trust that suits the validation rows."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self.z, self.c = task.validation, task.validation_c
        if task.redraw:
            rows = np.tile(np.arange(len(self.c)), min(50, -(-VALIDATION_DRAWS // len(self.c))))
            self.z, self.c = task.redraw(len(task.fit) + rows, rng), self.c[rows]
        blind = np.log(np.bincount(task.fit_c)) if task.classes else task.fit_c.mean()
        self.blind = np.asarray(blind, "float32")  # the best guess that ignores the codes

    def __call__(self, network: Perceptron) -> tuple[float, float]:
        """The least loss, and the trust that gives it."""
        outputs = network.infer(self.z).astype(float)
        found = optimize.minimize_scalar(
            lambda trust: loss_and_gradient(self.blind + trust * outputs, self.c, False)[0],
            bounds=(0.01, 1.5),
            options={"xatol": 0.01},
        )
        return float(found.fun), float(found.x)
