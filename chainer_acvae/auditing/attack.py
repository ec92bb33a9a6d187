"""Every adversary against every kind of code, on arrays."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.adversaries import AMONG_TEST_ROWS, FEW, PATIENT, QUICK, attack
from chainer_acvae.auditing.rows import Exposure, Pair, check_nuisance, majority_share
from chainer_acvae.auditing.verdict import judge
from chainer_acvae.core import AcvaeError

DESCRIPTIONS = {"sampled": "sampled codes", "mean": "posterior means", "raw": "raw features"}
PATIENT_ONES = {"sampled": (PATIENT, AMONG_TEST_ROWS), "mean": (PATIENT,)}
EFFORT = {"mean": 0.5}  # without noise there is only one code a row to learn

Progress = Callable[[list[Any]], Iterable[Any]]


def audit_codes(
    codes: Mapping[str, Pair],
    c: Pair,
    *,
    posteriors: Pair | None = None,
    subjects: Pair | None = None,
    continuous: bool = False,
    name: str = "the nuisance",
    descriptions: Mapping[str, str] = DESCRIPTIONS,
    seed: int = 0,
    quick: bool = False,
    progress: Progress = iter,
) -> dict[str, Any]:
    """How well `c` can be told from each of "sampled", "mean" and "raw" that `codes` holds.

    `c` holds a category's number for each row, or a value if it is `continuous`.
    """
    check_nuisance(c, continuous, name)
    for kind, pair in codes.items():
        if not all(np.isfinite(rows).all() for rows in pair):
            raise AcvaeError(f"the {kind} codes are not all finite: did training diverge?")
    rows = Exposure(c, dict(codes), posteriors, subjects, continuous, name)
    held, plan = rows.labels(seed).held, []
    for kind in codes:
        adversaries = FEW if kind == "raw" else QUICK if quick else (*QUICK, *PATIENT_ONES[kind])
        plan += [(adversary, rows, kind, seed, EFFORT.get(kind, 1)) for adversary in adversaries]
    with threadpool_limits(1):  # the same bits whatever the number of cores
        results = list(filter(None, (attack(*each) for each in progress(plan))))
    found = {
        "nuisance": {"name": name, "continuous": continuous},
        "rows": {"fit": int((~held).sum()), "validation": int(held.sum()), "test": len(c.test)},
        "test_subjects": subjects and len(np.unique(subjects.test)),
        "majority_share": None if continuous else majority_share(c.test),
        "codes": {kind: descriptions[kind] for kind in codes},
        "results": results,
    }
    return found | judge(found)
