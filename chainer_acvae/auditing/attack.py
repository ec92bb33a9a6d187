"""Every adversary against every kind of code, on arrays."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.rows import Pair, Task, check_nuisance, majority_share, validation_rows
from chainer_acvae.auditing.scores import classification_scores, regression_scores
from chainer_acvae.auditing.training import Recipe, network_outputs
from chainer_acvae.auditing.trees import tree_outputs
from chainer_acvae.auditing.verdict import judge
from chainer_acvae.core import AcvaeError, stream


class Adversary(NamedTuple):
    protocol: str
    adversary: str
    depth: int | None  # hidden layers


ADVERSARIES = (
    *(Adversary(protocol, "mlp", depth) for protocol in ("paper", "strict") for depth in range(4)),
    Adversary("strict", "wide", 2),
    Adversary("strict", "trees", None),
)
# The raw features are there for scale, so three adversaries are enough.
ON_RAW_FEATURES = (ADVERSARIES[4], ADVERSARIES[6], ADVERSARIES[9])
DESCRIPTIONS = {"sampled": "sampled codes", "mean": "posterior means", "raw": "raw features"}

Progress = Callable[[list[Any]], Iterable[Any]]


def audit_codes(
    codes: Mapping[str, Pair],
    c: Pair,
    *,
    continuous: bool = False,
    name: str = "the nuisance",
    descriptions: Mapping[str, str] = DESCRIPTIONS,
    seed: int = 0,
    progress: Progress = iter,
) -> dict[str, Any]:
    """How well `c` can be told from each of "sampled", "mean" and "raw" that `codes` holds.

    `c` holds a category's number for each row, or a value if it is `continuous`.
    """
    check_nuisance(c, continuous, name)
    for kind, pair in codes.items():
        if not all(np.isfinite(rows).all() for rows in pair):
            raise AcvaeError(f"the {kind} codes are not all finite: did training diverge?")
    held = validation_rows(c.train, continuous, seed)
    if continuous:
        middle, scale = c.train.mean(dtype=float), c.train.std(dtype=float)
        known, test_c, classes = (c.train - middle) / scale, (c.test - middle) / scale, 0
    else:
        seen, known = np.unique(c.train, return_inverse=True)
        # Categories that only the test rows have share one more number, which is never guessed.
        classes = len(seen)
        test_c = np.where(np.isin(c.test, seen), np.searchsorted(seen, c.test), classes)
        if test_c.min() == classes:
            raise AcvaeError(f"no value of {name!r} in the test rows occurs in the training rows")

    plan = [
        (kind, adversary)
        for kind in codes
        for adversary in (ON_RAW_FEATURES if kind == "raw" else ADVERSARIES)
    ]
    results = []
    with threadpool_limits(1):  # the same bits whatever the number of cores
        for kind, adversary in progress(plan):
            train, test = codes[kind]
            task = Task(train[~held], train[held], test, known[~held], known[held], classes)
            outputs = _outputs(adversary, task, seed)
            if not np.isfinite(outputs).all():
                raise AcvaeError(f"the {kind} codes are too large to train an adversary on")
            results.append({"codes": kind, **adversary._asdict(), **_scores(outputs, test_c)})

    found = {
        "nuisance": {"name": name, "continuous": continuous},
        "rows": {"fit": int((~held).sum()), "validation": int(held.sum()), "test": len(c.test)},
        "majority_share": None if continuous else majority_share(c.test),
        "codes": {kind: descriptions[kind] for kind in codes},
        "results": results,
    }
    return found | judge(found)


def _outputs(adversary: Adversary, task: Task, seed: int) -> np.ndarray:
    protocol, kind, depth = adversary
    rng = stream(seed, f"audit {protocol} {kind} {depth}")
    if depth is None:
        return tree_outputs(task.standardised(), rng)
    if protocol == "paper":
        return network_outputs(Recipe((64,) * depth, True, 1e-3, published=True), task, rng)
    if kind == "wide":
        recipe = Recipe((256,) * depth, False, 3e-3, published=False)
    else:
        recipe = Recipe((64,) * depth, True, 1e-2, published=False)
    task = task.whitened() if kind == "wide" or depth == 0 else task.standardised()
    return network_outputs(recipe, task, rng)


def _scores(outputs: np.ndarray, c: np.ndarray) -> dict[str, Any]:
    if outputs.shape[1] == 1:
        return regression_scores(outputs[:, 0], c)
    if c.max() == outputs.shape[1]:
        outputs = np.hstack([outputs, outputs.min(axis=1, keepdims=True) - 1e3])
    return classification_scores(outputs, c)
