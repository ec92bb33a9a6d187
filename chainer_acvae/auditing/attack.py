"""Every adversary against every kind of code, on arrays."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.adversaries import ADVERSARIES, FEW, outputs_of, scores_of
from chainer_acvae.auditing.rows import Labels, Pair, check_nuisance, majority_share
from chainer_acvae.auditing.verdict import judge
from chainer_acvae.core import AcvaeError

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
    labels = Labels(c, continuous, name, seed)
    plan = [(kind, each) for kind in codes for each in (FEW if kind == "raw" else ADVERSARIES)]
    results = []
    with threadpool_limits(1):  # the same bits whatever the number of cores
        for kind, adversary in progress(plan):
            outputs = outputs_of(adversary, labels.task(codes[kind]), seed)
            if not np.isfinite(outputs).all():
                raise AcvaeError(f"the {kind} codes are too large to train an adversary on")
            scores = scores_of(outputs, labels.test)
            results.append({"codes": kind, **adversary._asdict(), **scores})

    held = labels.held
    found = {
        "nuisance": {"name": name, "continuous": continuous},
        "rows": {"fit": int((~held).sum()), "validation": int(held.sum()), "test": len(c.test)},
        "majority_share": None if continuous else majority_share(c.test),
        "codes": {kind: descriptions[kind] for kind in codes},
        "results": results,
    }
    return found | judge(found)
