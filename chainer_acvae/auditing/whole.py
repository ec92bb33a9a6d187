"""An audit of any codes of a data set's rows: each nuisance, the target, and the t-SNE."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.adversaries import (
    FEW,
    PATIENT,
    PATIENT_ON_SAMPLED,
    QUICK,
    QUICK_ON_SAMPLED,
    attack,
)
from chainer_acvae.auditing.bins import binned
from chainer_acvae.auditing.bound import SAYS_NOTHING, bound, obstacle, training_bound
from chainer_acvae.auditing.features import tsne_points
from chainer_acvae.auditing.kept import floor, kept
from chainer_acvae.auditing.rows import (
    Exposure,
    Pair,
    check_nuisance,
    majority_share,
    nuisances_of,
    subjects_of,
)
from chainer_acvae.auditing.verdict import closing, judge, largest_leaks
from chainer_acvae.core import AcvaeError, Progress, listed, stream
from chainer_acvae.data import Column, Dataset, Split

FORMAT_VERSION = 2
MAX_TRAINING_ROWS, MAX_TEST_ROWS, TSNE_ROWS = 60_000, 20_000, 1_000
FEW_ROWS = 5  # of a group; with fewer, even a plain leak of it passes for chance
DESCRIPTIONS = {"sampled": "sampled codes", "mean": "posterior means", "raw": "raw features"}
PATIENT_ONES = {"sampled": PATIENT_ON_SAMPLED, "mean": (PATIENT,)}
EFFORT = {"mean": 0.5}  # without noise there is only one code a row to learn


@dataclass(frozen=True)
class Options:
    seed: int = 0
    quick: bool = False  # without the patient adversaries
    progress: Progress = iter
    tsne: bool = False  # whether to add the points of a picture


def bounded(dataset: Dataset, seed: int) -> Dataset:
    def at_most(split: Split, rows: int) -> Split:
        if len(split) <= rows:
            return split
        return split[np.sort(stream(seed, "audit rows").choice(len(split), rows, replace=False))]

    train, test = at_most(dataset.train, MAX_TRAINING_ROWS), at_most(dataset.test, MAX_TEST_ROWS)
    return replace(dataset, train=train, test=test, add_incomplete=None)


def audit_rows(
    codes: Mapping[str, Pair],
    descriptions: Mapping[str, str],
    dataset: Dataset,
    options: Options,
    posteriors: Pair | None = None,
    cautions: Sequence[str] = (),
    by_inventing: Callable | None = None,
) -> dict[str, Any]:
    """The content of audit.json. `codes` has "sampled", and perhaps "mean" and "raw"."""
    train, test, target = dataset.train, dataset.test, dataset.schema.target
    y = None if train.y is None or test.y is None else Pair(train.y[:, 0], test.y[:, 0])
    values = dict(nuisances_of(dataset))
    seed, subjects = options.seed, subjects_of(dataset)

    def examined(whole: Exposure, has_new_groups: bool, kinds: Iterable[str]) -> dict[str, Any]:
        rows = whole.meeting_new_groups(seed) if has_new_groups else whole
        found = audit_codes(rows, {kind: descriptions[kind] for kind in kinds}, options)
        found["nuisance"] |= {"new_groups": rows is not whole, **_thin_groups(whole, rows.c)}
        found |= _bounds(whole, has_new_groups, seed)
        found["floor"] = floor(rows, target, seed) if target and "target" in rows.codes else None
        return found

    def leak(column: Column) -> dict[str, Any]:
        known = {**codes, "target": y} if y else dict(codes)
        groups = (*column.categories, *dataset.new_groups.get(column.name, ()))
        c = values[column]
        rows = Exposure(c, known, posteriors, subjects, column.continuous, column.name, groups)
        rows = replace(rows, by_inventing=by_inventing)
        found = examined(rows, column.is_new(c.test), codes)
        found["nuisance"]["categories"] = list(column.categories)
        # Bins are judged for what is handed out. The raw features and the target have their R².
        handed_out = {kind: pair for kind, pair in codes.items() if kind != "raw"}
        bins = binned(replace(rows, codes=handed_out)) if column.continuous else None
        return found | {"bins": bins and examined(bins, False, handed_out)}

    with threadpool_limits(1):
        audit, *others = map(leak, values)
        audit["other_nuisances"] = others
        audit["kept"] = target and y and kept(codes, y, target, seed, options.progress, subjects)
        audit["leak"] = largest_leaks(audit)
        if options.tsne:
            audit["tsne"] = tsne_of(
                {kind: rows.test for kind, rows in codes.items()}, dataset, seed
            )
    verdict = "\n".join([*dataset.split_warnings, closing(audit, cautions)])
    return {"format_version": FORMAT_VERSION, "seed": seed, **audit, "verdict": verdict}


def tsne_of(codes: Mapping[str, np.ndarray], dataset: Dataset, seed: int) -> dict[str, Any]:
    """Of the first held-out rows. It lists their groups, so it is drawn and never stored."""
    schema, rows = dataset.schema, dataset.test[:TSNE_ROWS]
    values = dict(zip(schema.stored_nuisances, rows.s.T, strict=True))
    colours = [(column, values[column]) for column in schema.nuisances]
    if schema.target and rows.y is not None:
        colours.append((schema.target, np.nan_to_num(rows.y[:, 0], nan=schema.target.fill)))
    kinds = [kind for kind in ("raw", "sampled") if kind in codes]
    return {
        "points": {kind: tsne_points(codes[kind][:TSNE_ROWS], seed) for kind in kinds},
        "colours": colours,
    }


def _bounds(rows: Exposure, has_new_groups: bool, seed: int) -> dict[str, Any]:
    """The higher of those for new rows and for the training rows."""
    c, posteriors = rows.c, rows.posteriors
    absent = [] if rows.continuous else np.setdiff1d(c.train, c.test).astype(int).tolist()
    why_not: str | None
    if rows.continuous:
        why_not = "the nuisance is continuous"
    elif absent and not has_new_groups:
        why_not = f"no held-out row is of {listed([rows.groups[group] for group in absent])}"
    else:
        every = posteriors and posteriors.train.joined(posteriors.test)
        why_not = obstacle(every, np.concatenate(c))
    if why_not or not posteriors:
        return {"bound": None, "no_bound_because": why_not}
    found = {"new": bound(posteriors.test, c.test, rows.subjects, seed)}
    if found["new"].auc < SAYS_NOTHING:
        found["training"] = training_bound(posteriors.train, c.train, seed)
    whose = max(found, key=lambda each: found[each].auc)
    return {"bound": found[whose]._asdict() | {"rows": whose}, "no_bound_because": None}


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
        adversaries = list(FEW if kind == "raw" else QUICK)
        if not options.quick:
            adversaries += PATIENT_ONES.get(kind, ())
        if kind == "sampled":
            adversaries += QUICK_ON_SAMPLED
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


def _thin_groups(whole: Exposure, used: Pair) -> dict[str, list[str]]:
    """A group is tested if adversaries both learnt from rows of it and were scored on some."""
    present = np.unique(np.concatenate(whole.c)).astype(int).tolist() if whole.groups else []
    rows = {whole.groups[n]: min((part == n).sum() for part in used) for n in present}
    return {
        "untested": [name for name, count in rows.items() if not count],
        "barely_tested": [name for name, count in rows.items() if 0 < count < FEW_ROWS],
    }
