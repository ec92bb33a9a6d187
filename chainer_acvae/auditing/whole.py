"""An audit of any codes of a data set's rows: each nuisance, the target, and the t-SNE."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.adversaries import AMONG_TEST_ROWS, FEW, PATIENT, QUICK, attack
from chainer_acvae.auditing.bound import bound, obstacle
from chainer_acvae.auditing.features import tsne_points
from chainer_acvae.auditing.kept import floor, kept
from chainer_acvae.auditing.rows import Exposure, Pair, check_nuisance, majority_share, subjects_of
from chainer_acvae.auditing.verdict import closing, judge
from chainer_acvae.core import AcvaeError, Progress, storage, stream
from chainer_acvae.data import Column, Dataset, Split

MAX_TRAINING_ROWS, MAX_TEST_ROWS, TSNE_ROWS = 60_000, 20_000, 1_000
FEW_ROWS = 5  # of a group; with fewer, even a plain leak of it passes for chance
DESCRIPTIONS = {"sampled": "sampled codes", "mean": "posterior means", "raw": "raw features"}
PATIENT_ONES = {"sampled": (PATIENT, AMONG_TEST_ROWS), "mean": (PATIENT,)}
EFFORT = {"mean": 0.5}  # without noise there is only one code a row to learn


@dataclass(frozen=True)
class Options:
    seed: int = 0
    quick: bool = False  # without the patient adversaries
    progress: Progress = iter


def bounded(dataset: Dataset, seed: int) -> Dataset:
    def at_most(split: Split, rows: int) -> Split:
        if len(split) <= rows:
            return split
        return split[np.sort(stream(seed, "audit rows").choice(len(split), rows, replace=False))]

    train, test = at_most(dataset.train, MAX_TRAINING_ROWS), at_most(dataset.test, MAX_TEST_ROWS)
    return replace(dataset, train=train, test=test)


def audit_rows(
    codes: Mapping[str, Pair],
    descriptions: Mapping[str, str],
    dataset: Dataset,
    options: Options,
    posteriors: Pair | None = None,
    cautions: Sequence[str] = (),
) -> dict[str, Any]:
    """The content of audit.json. `codes` has "sampled", and perhaps "mean" and "raw"."""
    schema, train, test, target = dataset.schema, dataset.train, dataset.test, dataset.schema.target
    y = None if train.y is None or test.y is None else Pair(train.y[:, 0], test.y[:, 0])
    values = dict(zip(schema.stored_nuisances, map(Pair, train.s.T, test.s.T), strict=True))
    seed, subjects = options.seed, subjects_of(dataset)

    def leak(column: Column) -> dict[str, Any]:
        c = values[column]
        known = {**codes, "target": y} if y else dict(codes)
        rows = whole = Exposure(c, known, posteriors, subjects, column.continuous, column.name)
        if column.is_new(c.test):
            rows = whole.meeting_new_groups(seed)
        found = audit_codes(rows, {kind: descriptions[kind] for kind in codes}, options)
        found["nuisance"] |= {
            "categories": list(column.categories),
            "new_groups": rows is not whole,
        }
        found["nuisance"] |= _thin_groups(
            column, c, rows.c, dataset.new_groups.get(column.name, ())
        )
        why_not = obstacle(posteriors and posteriors.test, column, c.test)
        proven = posteriors and not why_not and bound(posteriors.test, c.test, test.subjects, seed)
        found |= {"bound": proven._asdict() if proven else None, "no_bound_because": why_not}
        return found | {"floor": target and y and floor(rows, target, seed)}

    def colouring(column: Column, pair: Pair) -> dict[str, Any]:
        about = {"name": column.name, "continuous": column.continuous}
        c = pair.test[:TSNE_ROWS].astype(float if column.continuous else int).tolist()
        return about | {"categories": list(column.categories), "c": c}

    def points(kind: str) -> list[list[float]]:
        return tsne_points(codes[kind].test[:TSNE_ROWS], seed).astype(float).round(3).tolist()

    with threadpool_limits(1):
        audit, *others = map(leak, schema.nuisances)
        audit |= {
            "other_nuisances": others,
            "kept": target and y and kept(codes, y, target, seed, options.progress, subjects),
        }
        first, *rest = (colouring(column, values[column]) for column in schema.nuisances)
        audit["tsne"] = {
            "codes": "sampled",
            "points": points("sampled"),
            "raw_points": points("raw") if "raw" in codes else None,
            "c": first["c"],
            "others": rest + ([colouring(target, y)] if target and y else []),
        }
    verdict = "\n".join([*dataset.split_warnings, closing(audit, cautions)])
    return {"format_version": storage.FORMAT_VERSION, "seed": seed, **audit, "verdict": verdict}


def audit_codes(
    rows: Exposure, descriptions: Mapping[str, str], options: Options
) -> dict[str, Any]:
    """Every adversary against each kind of code that is described, for one nuisance."""
    c, seed, subjects = rows.c, options.seed, rows.subjects
    check_nuisance(c, rows.continuous, rows.name)
    for kind in descriptions:
        if not all(np.isfinite(part).all() for part in rows.codes[kind]):
            raise AcvaeError(f"the {kind} codes are not all finite: did training diverge?")
    held, plan = rows.labels(seed).held, []
    for kind in descriptions:
        patient = () if options.quick else PATIENT_ONES.get(kind, ())
        adversaries = FEW if kind == "raw" else (*QUICK, *patient)
        plan += [(adversary, rows, kind, seed, EFFORT.get(kind, 1)) for adversary in adversaries]
    with threadpool_limits(1):  # the same bits whatever the number of cores
        results = list(filter(None, (attack(*each) for each in options.progress(plan))))
    found = {
        "nuisance": {"name": rows.name, "continuous": rows.continuous},
        "rows": {"fit": int((~held).sum()), "validation": int(held.sum()), "test": len(c.test)},
        "test_subjects": subjects and len(np.unique(subjects.test)),
        "majority_share": None if rows.continuous else majority_share(c.test),
        "codes": dict(descriptions),
        "results": results,
    }
    return found | judge(found)


def _thin_groups(column: Column, c: Pair, used: Pair, new: Sequence[str]) -> dict[str, list[str]]:
    """A group is tested if adversaries both learnt from rows of it and were scored on some."""
    names = [*column.categories, *new]
    present = np.unique(np.concatenate(c)).astype(int).tolist() if names else []
    rows = {names[n]: min((part == n).sum() for part in used) for n in present}
    return {
        "untested": [name for name, count in rows.items() if not count],
        "barely_tested": [name for name, count in rows.items() if 0 < count < FEW_ROWS],
    }
