"""Training a neural adversary with Chainer's Adam, stopped early on the validation rows."""

import copy
import itertools
import math
from dataclasses import dataclass

import numpy as np

from chainer_acvae.auditing.rows import Task
from chainer_acvae.core import chainer
from chainer_acvae.engines.perceptron import NormalisedRelu, Perceptron, Relu, loss_and_gradient

BATCH_SIZE, STEPS, STEPS_PER_CHECK = 256, 2_500, 50
# Absolute error can rest at the majority's share for long before it finds a leak.
PATIENCE, PUBLISHED_PATIENCE = 400, 800


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    batch_norm: bool
    learning_rate: float
    published: bool  # absolute error and a constant rate, not log loss and a falling one


def network_outputs(recipe: Recipe, task: Task, rng: np.random.Generator) -> np.ndarray:
    """The test rows' logits or values, from the weights that did best on the validation rows."""
    fit, validation, test = (
        rows.astype("float32") for rows in (task.fit, task.validation, task.test)
    )
    network, weights = initial_network(recipe, task, rng)
    weights.update_rule = chainer.optimizers.Adam(recipe.learning_rate).create_update_rule()

    batch_size = min(BATCH_SIZE, len(fit) // 4)
    steps_per_pass = len(fit) // batch_size
    best_loss, best_step, best = math.inf, 0, copy.deepcopy(network)
    for step in range(STEPS):
        if step % steps_per_pass == 0:
            order = rng.permutation(len(fit))[: steps_per_pass * batch_size]
        rows = order.reshape(steps_per_pass, -1)[step % steps_per_pass]
        outputs = network.forward(fit[rows])
        errors = loss_and_gradient(outputs, task.fit_c[rows], recipe.published)[1]
        weights.grad = np.concatenate(network.backward(errors)[0], axis=None)
        if not recipe.published:
            weights.update_rule.hyperparam.alpha = recipe.learning_rate * (1 - step / STEPS)
        weights.update()
        if (step + 1) % min(STEPS_PER_CHECK, steps_per_pass) == 0:
            outputs = network.infer(validation)
            loss, _ = loss_and_gradient(outputs, task.validation_c, recipe.published)
            if loss < best_loss:
                best_loss, best_step = loss, step
                best = copy.deepcopy(network)
            elif step - best_step >= (PUBLISHED_PATIENCE if recipe.published else PATIENCE):
                break
    return best.infer(test).astype(float)


def initial_network(
    recipe: Recipe, task: Task, rng: np.random.Generator, dtype: str = "float32"
) -> tuple[Perceptron, chainer.Parameter]:
    """Its layers are views of the one parameter, so that Adam is called once in a step."""
    sizes, layers = [task.fit.shape[1], *recipe.hidden, task.classes or 1], list[np.ndarray]()
    for fan_in, fan_out in itertools.pairwise(sizes):
        matrix = (rng.standard_normal((fan_in, fan_out)) / math.sqrt(fan_in)).astype(dtype)
        is_normalised = recipe.batch_norm and len(layers) < len(recipe.hidden)
        scales = [np.ones(fan_out)] if is_normalised else []
        layers.append(np.vstack([matrix, *scales, np.zeros(fan_out)], dtype=dtype))
    if not recipe.published:
        # Start near the best guess that ignores the codes: no step goes on unlearning noise.
        layers[-1] *= 0.1
        if task.classes:
            layers[-1][-1] = np.log(np.bincount(task.fit_c) / len(task.fit_c))
    weights = chainer.Parameter(np.concatenate(layers, axis=None))
    parts = np.split(weights.array, np.cumsum([layer.size for layer in layers[:-1]]))
    views = [part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=True)]
    return Perceptron(views, NormalisedRelu if recipe.batch_norm else Relu), weights
