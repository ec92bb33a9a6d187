"""An audit of any codes of a data set's rows: each nuisance, the target, and the t-SNE."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.attack import Progress, audit_codes
from chainer_acvae.auditing.features import tsne_points
from chainer_acvae.auditing.kept import floor, kept
from chainer_acvae.auditing.rows import Pair, meeting_new_groups
from chainer_acvae.auditing.verdict import closing
from chainer_acvae.core import stream
from chainer_acvae.data import Column, Dataset, Split

MAX_TRAINING_ROWS, MAX_TEST_ROWS, TSNE_ROWS = 60_000, 20_000, 1_000


def bounded(dataset: Dataset, seed: int) -> Dataset:
    def at_most(split: Split, rows: int) -> Split:
        if len(split) <= rows:
            return split
        return split[np.sort(stream(seed, "audit rows").choice(len(split), rows, replace=False))]

    train, test = at_most(dataset.train, MAX_TRAINING_ROWS), at_most(dataset.test, MAX_TEST_ROWS)
    return Dataset(dataset.schema, train, test)


def audit_rows(
    codes: Mapping[str, Pair],
    descriptions: Mapping[str, str],
    dataset: Dataset,
    seed: int,
    progress: Progress,
    cautions: Sequence[str] = (),
) -> dict[str, Any]:
    """`codes` has "sampled", and perhaps "mean" and "raw"."""
    schema, train, test, target = dataset.schema, dataset.train, dataset.test, dataset.schema.target
    y = None if train.y is None or test.y is None else Pair(train.y[:, 0], test.y[:, 0])
    values = dict(zip(schema.stored_nuisances, map(Pair, train.s.T, test.s.T), strict=True))

    def leak(column: Column) -> dict[str, Any]:
        c = values[column]
        new_groups = column.is_new(c.test)
        divide = meeting_new_groups(c, seed) if new_groups else lambda rows: rows
        found = audit_codes(
            {kind: divide(pair) for kind, pair in codes.items()},
            divide(c),
            continuous=column.continuous,
            name=column.name,
            descriptions=descriptions,
            seed=seed,
            progress=progress,
        )
        found["nuisance"] |= {"categories": list(column.categories), "new_groups": new_groups}
        return found | {"floor": target and y and floor(divide(y), target, divide(c), column, seed)}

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
            "kept": target and y and kept(codes, y, target, seed, progress),
        }
        first, *rest = (colouring(column, values[column]) for column in schema.nuisances)
        audit["tsne"] = {
            "codes": "sampled",
            "points": points("sampled"),
            "raw_points": points("raw") if "raw" in codes else None,
            "c": first["c"],
            "others": rest + ([colouring(target, y)] if target and y else []),
        }
    return audit | {"verdict": closing(audit, cautions)}
