"""The models that learn a column from codes, and their scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.auditing import HOLD_THE_MODEL
from chainer_acvae.auditing.bound import obstacle
from chainer_acvae.auditing.clusters import cluster_outputs
from chainer_acvae.auditing.densities import density_outputs
from chainer_acvae.auditing.invented import SYNTHESISERS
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
    among: str = (
        "all"  # or it learns from half of the "test" or "training" rows, and scores the rest
    )


LINEAR, TWO_LAYERS = (Adversary("strict", "mlp", depth) for depth in (0, 2))
TREES, EXTRA_TREES = (Adversary("strict", kind, None) for kind in ("trees", "extra"))
PATIENT, DENSITIES = Adversary("strict", "patient", LAYERS), Adversary("strict", "densities", None)
# No model or map knows the test rows by heart.
AMONG_TEST_ROWS = Adversary("strict", "held_out", LAYERS, "test")
QUICK = (
    *(Adversary(protocol, "mlp", depth) for protocol in ("paper", "strict") for depth in range(4)),
    *(Adversary("strict", "wide", 2), TREES, EXTRA_TREES),
)
FEW = (LINEAR, TWO_LAYERS, TREES, EXTRA_TREES)  # for the raw features, and for the target
CLUSTERS = Adversary("strict", "clusters", None)
QUICK_ON_SAMPLED = (
    CLUSTERS,
    DENSITIES,
    DENSITIES._replace(among="test"),
    *(each._replace(among="training") for each in (TWO_LAYERS, EXTRA_TREES, DENSITIES)),
)
INVENTING = tuple(Adversary("strict", way, LAYERS) for way in SYNTHESISERS)
PATIENT_ON_SAMPLED = (PATIENT, AMONG_TEST_ROWS, PATIENT._replace(among="training"), *INVENTING)


def attack(
    adversary: Adversary, rows: Exposure, kind: str, seed: int, effort: float = 1.0
) -> dict[str, Any] | None:
    """Its scores on one kind of code; None if it cannot work on these rows."""
    if adversary.among != "all":
        halved = rows.among_test_rows if adversary.among == "test" else rows.among_training_rows
        if not (half := halved(seed)):
            return None
        rows = half
    if adversary.adversary in HOLD_THE_MODEL or adversary.among == "training":
        rows = rows.redrawn(seed)  # the others keep the one draw of the papers' protocol
    labels, posteriors = rows.labels(seed), rows.posteriors if kind == "sampled" else None
    task = labels.task(rows.codes[kind], posteriors)
    about: dict[str, Any] = {"test_rows": len(task.test) // rows.repeats}
    if adversary.adversary == "densities":
        if not posteriors or rows.continuous or obstacle(posteriors.train, rows.c.train):
            return None
        rng = stream(seed, "audit densities")
        outputs = density_outputs(posteriors.train, labels, task.test, rng)
    elif adversary in INVENTING:
        way, rng = adversary.adversary, stream(seed, "audit invented")
        found = rows.by_inventing(way, labels, task.test, rng) if rows.by_inventing else None
        if found is None:
            return None
        outputs = found
    elif adversary == CLUSTERS:
        if not can_model(task):
            return None
        has_densities = posteriors and not obstacle(posteriors.train, rows.c.train)
        fit = posteriors.train[~labels.held] if posteriors and has_densities else None
        outputs = cluster_outputs(task, fit, stream(seed, "audit clusters"))
    elif adversary.adversary in ("patient", "held_out"):
        rng = stream(seed, "audit patient")
        network = train_patiently(task, rng, effort)
        mixed = kind == "sampled" and can_model(task) and np.isfinite(network.outputs).all()
        outputs = with_mixtures(task, network, rng, effort) if mixed else network.outputs
        about |= {"steps": network.steps, "still_gaining": network.still_gaining}
        about["mixtures"] = bool(mixed)
    else:
        outputs = outputs_of(adversary, task, seed)
    if not np.isfinite(outputs).all():
        raise AcvaeError(f"the {kind} codes are too large to train an adversary on")
    scores = scores_of(outputs, labels, rows.repeats)
    if adversary.among == "training" and scores.get("auc", 1) < 0.5:
        # A map centres each group's training rows, so one half lies opposite the other.
        scores = scores_of(-outputs, labels, rows.repeats)
    if rows.repeats > 1:  # it would pool the draws of a row too
        scores.pop("pooled", None)
    return {"codes": kind, **adversary._asdict(), **about, **named(scores, labels, rows.groups)}


def named(scores: dict[str, Any], labels: Labels, groups: Sequence[str]) -> dict[str, Any]:
    """With the most exposed group's name in place of its number."""
    if "exposed" not in scores:
        return scores
    name, category = "a new group", labels.category(scores["exposed"]["group"])
    if category is not None:
        name = groups[category] if groups else str(category)
    return scores | {"exposed": scores["exposed"] | {"group": name}}


def outputs_of(adversary: Adversary, task: Task, seed: int) -> np.ndarray:
    """Of one of the `QUICK` adversaries."""
    protocol, kind, depth, _ = adversary
    rng = stream(seed, f"audit {protocol} {kind} {depth}")
    if depth is None:
        return {"trees": tree_outputs, "extra": extra_tree_outputs}[kind](task.standardised(), rng)
    if protocol == "paper":
        return network_outputs(Recipe((64,) * depth, True, 1e-3, published=True), task, rng)
    if kind == "wide":
        recipe = Recipe((256,) * depth, False, 3e-3, published=False)
    else:
        recipe = Recipe((64,) * depth, True, 1e-2, published=False)
    task = task.whitened() if kind == "wide" or depth == 0 else task.standardised()
    return network_outputs(recipe, task, rng)


def scores_of(outputs: np.ndarray, labels: Labels, repeats: int = 1) -> dict[str, Any]:
    c = labels.test
    if outputs.shape[1] == 1:
        return regression_scores(outputs[:, 0], c, labels.subjects, repeats)
    if c.max() == outputs.shape[1]:
        outputs = np.hstack([outputs, outputs.min(axis=1, keepdims=True) - 1e3])
    return classification_scores(outputs, c, labels.subjects, repeats)
