"""The models that learn a column from codes, and their scores."""

from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.auditing.mixtures import can_model, with_mixtures
from chainer_acvae.auditing.patient import LAYERS, train_patiently
from chainer_acvae.auditing.rows import Exposure, Labels, Task
from chainer_acvae.auditing.scores import classification_scores, regression_scores
from chainer_acvae.auditing.training import Recipe, network_outputs
from chainer_acvae.auditing.trees import extra_tree_outputs, tree_outputs
from chainer_acvae.core import AcvaeError, stream


class Adversary(NamedTuple):
    protocol: str
    adversary: str
    depth: int | None  # hidden layers


LINEAR, TWO_LAYERS = (Adversary("strict", "mlp", depth) for depth in (0, 2))
TREES, EXTRA_TREES = (Adversary("strict", kind, None) for kind in ("trees", "extra"))
# The second learns from half of the test rows, which no model or map knows by heart.
PATIENT, AMONG_TEST_ROWS = (Adversary("strict", kind, LAYERS) for kind in ("patient", "held_out"))
QUICK = (
    *(Adversary(protocol, "mlp", depth) for protocol in ("paper", "strict") for depth in range(4)),
    *(Adversary("strict", "wide", 2), TREES, EXTRA_TREES),
)
FEW = (LINEAR, TWO_LAYERS, TREES, EXTRA_TREES)  # for the raw features, and for the target


def attack(
    adversary: Adversary, rows: Exposure, kind: str, seed: int, effort: float = 1.0
) -> dict[str, Any] | None:
    """Its scores on one kind of code; None if the rows are too few for it."""
    if adversary == AMONG_TEST_ROWS:
        if not (half := rows.among_test_rows(seed)):
            return None
        rows = half
    labels, about = rows.labels(seed), {}
    task = labels.task(rows.codes[kind], rows.posteriors if kind == "sampled" else None)
    if adversary in QUICK:
        outputs = outputs_of(adversary, task, seed)
    else:
        rng = stream(seed, "audit patient")
        network = train_patiently(task, rng, effort)
        mixed = kind == "sampled" and can_model(task) and np.isfinite(network.outputs).all()
        outputs = with_mixtures(task, network, rng, effort) if mixed else network.outputs
        about = {"steps": network.steps, "still_gaining": network.still_gaining}
        about |= {"mixtures": bool(mixed), "test_rows": len(task.test)}
    if not np.isfinite(outputs).all():
        raise AcvaeError(f"the {kind} codes are too large to train an adversary on")
    return {"codes": kind, **adversary._asdict(), **about, **scores_of(outputs, labels)}


def outputs_of(adversary: Adversary, task: Task, seed: int) -> np.ndarray:
    """Of one of the `QUICK` adversaries."""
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


def scores_of(outputs: np.ndarray, labels: Labels) -> dict[str, Any]:
    c = labels.test
    if outputs.shape[1] == 1:
        return regression_scores(outputs[:, 0], c, labels.subjects)
    if c.max() == outputs.shape[1]:
        outputs = np.hstack([outputs, outputs.min(axis=1, keepdims=True) - 1e3])
    return classification_scores(outputs, c, labels.subjects)
