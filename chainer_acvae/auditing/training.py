"""Training a neural adversary with Chainer's Adam, stopped early on the validation rows."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainer_acvae.auditing.network import Network, loss_and_gradient
from chainer_acvae.auditing.rows import Task
from chainer_acvae.core import chainer

BATCH_SIZE, STEPS, STEPS_PER_CHECK = 256, 2_500, 50
# Absolute error can rest at the majority's share for long before it finds a leak.
PATIENCE, PUBLISHED_PATIENCE = 400, 800


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    batch_norm: bool
    learning_rate: float
    published: bool  # absolute error and a constant rate, not log loss and a falling one


def flat_adam(weights: np.ndarray, gradient: np.ndarray, rate: float) -> tuple[Any, Any]:
    """Chainer's Adam on one vector, and the function that takes a step in place."""
    link = chainer.Link()
    with link.init_scope():
        link.weights = chainer.Parameter(weights)
    link.weights.array, link.weights.grad = weights, gradient
    return chainer.optimizers.Adam(rate).setup(link), link.weights.update


def network_outputs(recipe: Recipe, task: Task, rng: np.random.Generator) -> np.ndarray:
    """The test rows' logits or values, from the weights that did best on the validation rows."""
    fit, validation, test = (
        rows.astype("float32") for rows in (task.fit, task.validation, task.test)
    )
    network = _initial_network(recipe, task, rng)
    optimizer, update = flat_adam(network.weights, network.gradient, recipe.learning_rate)

    batch_size = min(BATCH_SIZE, len(fit) // 4)
    steps_per_pass = len(fit) // batch_size
    best_loss, best_step, best = math.inf, 0, copy.deepcopy((network.layers, network.moments))
    for step in range(STEPS):
        if step % steps_per_pass == 0:
            order = rng.permutation(len(fit))[: steps_per_pass * batch_size]
        rows = order.reshape(steps_per_pass, -1)[step % steps_per_pass]
        outputs = network.forward(fit[rows])
        network.backward(loss_and_gradient(outputs, task.fit_c[rows], recipe.published)[1])
        if not recipe.published:
            optimizer.alpha = recipe.learning_rate * (1 - step / STEPS)
        update()
        if (step + 1) % min(STEPS_PER_CHECK, steps_per_pass) == 0:
            outputs = network.infer(validation)
            loss, _ = loss_and_gradient(outputs, task.validation_c, recipe.published)
            if loss < best_loss:
                best_loss, best_step = loss, step
                best = copy.deepcopy((network.layers, network.moments))
            elif step - best_step >= (PUBLISHED_PATIENCE if recipe.published else PATIENCE):
                break
    network.layers, network.moments = best
    return network.infer(test).astype(float)


def _initial_network(recipe: Recipe, task: Task, rng: np.random.Generator) -> Network:
    sizes = [task.fit.shape[1], *recipe.hidden, task.classes or 1]
    network = Network(sizes, recipe.batch_norm, rng, "float32")
    if not recipe.published:
        # Start near the best guess that ignores the codes: no step goes on unlearning noise.
        matrix, _, shift = network.layers[-1]
        matrix *= 0.1
        if task.classes:
            shift[:] = np.log(np.bincount(task.fit_c) / len(task.fit_c))
    return network
