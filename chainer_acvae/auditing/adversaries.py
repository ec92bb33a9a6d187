"""The models that learn a column from codes, and their scores."""

from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.auditing.rows import Task
from chainer_acvae.auditing.scores import classification_scores, regression_scores
from chainer_acvae.auditing.training import Recipe, network_outputs
from chainer_acvae.auditing.trees import extra_tree_outputs, tree_outputs
from chainer_acvae.core import stream


class Adversary(NamedTuple):
    protocol: str
    adversary: str
    depth: int | None  # hidden layers


LINEAR, TWO_LAYERS = (Adversary("strict", "mlp", depth) for depth in (0, 2))
TREES, EXTRA_TREES = (Adversary("strict", kind, None) for kind in ("trees", "extra"))
ADVERSARIES = (
    *(Adversary(protocol, "mlp", depth) for protocol in ("paper", "strict") for depth in range(4)),
    *(Adversary("strict", "wide", 2), TREES, EXTRA_TREES),
)
FEW = (LINEAR, TWO_LAYERS, TREES, EXTRA_TREES)  # for the raw features, and for the target


def outputs_of(adversary: Adversary, task: Task, seed: int) -> np.ndarray:
    protocol, kind, depth = adversary
    rng = stream(seed, f"audit {protocol} {kind} {depth}")
    if depth is None:
        return (tree_outputs if kind == "trees" else extra_tree_outputs)(task.standardised(), rng)
    if protocol == "paper":
        return network_outputs(Recipe((64,) * depth, True, 1e-3, published=True), task, rng)
    if kind == "wide":
        recipe = Recipe((256,) * depth, False, 3e-3, published=False)
    else:
        recipe = Recipe((64,) * depth, True, 1e-2, published=False)
    task = task.whitened() if kind == "wide" or depth == 0 else task.standardised()
    return network_outputs(recipe, task, rng)


def scores_of(outputs: np.ndarray, c: np.ndarray) -> dict[str, Any]:
    if outputs.shape[1] == 1:
        return regression_scores(outputs[:, 0], c)
    if c.max() == outputs.shape[1]:
        outputs = np.hstack([outputs, outputs.min(axis=1, keepdims=True) - 1e3])
    return classification_scores(outputs, c)
