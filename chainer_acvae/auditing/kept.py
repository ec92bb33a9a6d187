"""What the codes keep of the target, and what the target alone gives away of the nuisance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chainer_acvae.auditing.adversaries import EXTRA_TREES, FEW, TREES, named, outputs_of, scores_of
from chainer_acvae.auditing.rows import Exposure, Labels, Pair, majority_share
from chainer_acvae.auditing.scores import of_a_target
from chainer_acvae.core import Progress
from chainer_acvae.data import Column


def kept(
    codes: Mapping[str, Pair],
    y: Pair,
    target: Column,
    seed: int,
    progress: Progress,
    subjects: Pair | None = None,
) -> dict[str, Any] | None:
    """On each kind of code, the test scores of the probe that did best on the validation rows."""
    known = Pair(*(~np.isnan(values) for values in y))
    codes = {kind: chosen(rows, known) for kind, rows in codes.items()}
    y, subjects = chosen(y, known), subjects and chosen(subjects, known)
    if not (len(y.test) and np.ptp(y.train) and np.ptp(y.test)):
        return None
    labels = Labels(y, target.continuous, target.name, seed, subjects)
    best: dict[str, tuple[float, dict[str, Any]]] = {}
    for kind, probe in progress([(kind, probe) for kind in codes for probe in FEW]):
        task = labels.task(codes[kind])
        both = replace(task, test=np.vstack([task.validation, task.test]))
        held, test = np.split(outputs_of(probe, both, seed), [len(task.validation)])
        if task.classes:
            merit = (held.argmax(axis=1) == task.validation_c).mean()
        else:
            merit = -np.square(held[:, 0] - task.validation_c).mean()
        if kind not in best or merit > best[kind][0]:
            scores = of_a_target(scores_of(test, labels))
            best[kind] = merit, {"codes": kind, **probe._asdict(), **scores}
    return {
        "target": target.name,
        "majority_share": None if target.continuous else majority_share(y.test),
        "results": [result for _, result in best.values()],
    }


def floor(exposure: Exposure, target: Column, seed: int) -> dict[str, Any] | None:
    """Codes that keep all of the target leak at least this. `exposure` has it as "target"."""
    known = Pair(*(~np.isnan(values) for values in exposure.codes["target"]))
    exposure = exposure.changed(lambda rows: chosen(rows, known))
    if len(np.unique(exposure.c.test)) < 2:
        return None
    labels = exposure.labels(seed)
    task = labels.task(Pair(*(y[:, None] for y in exposure.codes["target"])))
    # On a column of category numbers, extra trees come to the table of frequencies.
    outputs = outputs_of(TREES if target.continuous else EXTRA_TREES, task, seed)
    return {"target": target.name, **named(scores_of(outputs, labels), labels, exposure.groups)}


def chosen(rows: Pair, masks: Pair) -> Pair:
    return Pair(rows.train[masks.train], rows.test[masks.test])
