"""What align and tune leave to the audit on test rows, beside three linear methods.

python -m benchmarks.hiding OUT [--real FOLDER] [--data adult ...] [--methods ours ...]

FOLDER has vowel_train.csv.gz, cells_test.csv.gz and so on. OUT keeps the runs, and a second call
goes on from them. The peers need: pip install neuroCombat concept-erasure fairlearn
"""

import argparse
import contextlib
import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import chainer_acvae
from chainer_acvae import data
from chainer_acvae.auditing.attack import audit_codes
from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.kept import floor, kept
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import Config, storage
from chainer_acvae.training import saved

TABLES: dict[str, dict[str, Any]] = {
    "vowel": {"nuisance": "speaker", "target": "vowel"},
    "cells": {"nuisance": "dataset", "target": "cell_type", "ignore": ["cell_id"]},
}
LIMITS = {"adult": 0.53, "vowel": 0.60, "cells": 0.77}


def combat(x: Pair, s: Pair) -> Pair:
    from neuroCombat import neuroCombat

    x = Pair(*(rows[:, np.ptp(x.train, axis=0) > 0] for rows in x))
    groups = Pair(*(rows.argmax(axis=1) for rows in s))
    with contextlib.redirect_stdout(io.StringIO()):
        fit = neuroCombat(x.train.T, pd.DataFrame({"s": groups.train}), "s")
    # The package's own function for new rows fails on NumPy 2.
    found = fit["estimates"]
    centre, scale = found["stand.mean"][:, 0], np.sqrt(found["var.pooled"].ravel())
    shifts, spreads = found["gamma.star"], np.sqrt(found["delta.star"])
    train, test = (
        ((rows - centre) / scale - shifts[own]) / spreads[own] * scale + centre
        for rows, own in zip(x, groups, strict=True)
    )
    np.testing.assert_allclose(train, fit["data"].T, atol=1e-4)
    return Pair(train, test)


def leace(x: Pair, s: Pair) -> Pair:
    import torch
    from concept_erasure import LeaceEraser

    eraser = LeaceEraser.fit(torch.tensor(x.train), torch.tensor(s.train))
    return Pair(*(eraser(torch.tensor(rows)).numpy() for rows in x))


def correlation_remover(x: Pair, s: Pair) -> Pair:
    from fairlearn.preprocessing import CorrelationRemover

    both = [np.hstack([groups[:, 1:], rows]) for groups, rows in zip(s, x, strict=True)]
    remover = CorrelationRemover(sensitive_feature_ids=list(range(s.train.shape[1] - 1)))
    return Pair(remover.fit_transform(both[0]), remover.transform(both[1]))


PEERS = {"ComBat": combat, "LEACE": leace, "CorrelationRemover": correlation_remover}


def figures(audit: dict[str, Any]) -> dict[str, Any]:
    """The highest of any adversary on sampled codes."""
    results = [result for result in audit["results"] if result["codes"] == "sampled"]
    found = {score: max(result[score] for result in results) for score in ("auc", "accuracy")}
    if audit.get("kept"):
        found |= {"kept": audit["kept"]["results"][0]["accuracy"], "floor": audit["floor"]["auc"]}
    return {name: round(value, 4) for name, value in found.items()}


def audited(codes: Pair, dataset: data.Dataset, seed: int) -> dict[str, Any]:
    """As `acvae audit` finds them, without the time for the means and the raw features."""
    train, test, schema = dataset.train, dataset.test, dataset.schema
    c = Pair(train.s[:, 0], test.s[:, 0])
    audit = audit_codes({"sampled": codes}, c, seed=seed)
    if schema.target and train.y is not None and test.y is not None:
        y = Pair(train.y[:, 0], test.y[:, 0])
        audit["kept"] = kept({"sampled": codes}, y, schema.target, seed, iter)
        audit["floor"] = floor(y, schema.target, c, schema.nuisance, seed)
    return figures(audit)


def aligned_digits(out: Path, name: str, seed: int) -> dict[str, Any]:
    run: Any = "pretrained"
    if name == "mnist" and not (run := out / f"lambda5-{seed}" / "model.h5").exists():
        chainer_acvae.train(run.parent, lambda_=5, seed=seed, engine="portable", device="cpu")
    if not (folder := out / f"{name}-{seed}").joinpath("model.h5").exists():
        chainer_acvae.align(run, folder, seed=seed)
    model, dataset = saved.open_run(folder)
    splits = enumerate((dataset.train, dataset.test), 2 * seed)
    codes = Pair(*(model.codes(rows.x, rows.s, seed=noise) for noise, rows in splits))
    # The map has learnt its own rows a little by heart, and an adversary with others may do better.
    halves = (Pair(rows[::2], rows[1::2]) for rows in (codes.test, dataset.test.s[:, 0]))
    fresh = figures(audit_codes({"sampled": next(halves)}, next(halves), seed=seed))["accuracy"]
    elbo = saved.evaluate(model, dataset)["elbo"]
    return audited(codes, dataset, seed) | {"elbo": elbo, "from_test_rows": fresh}


def measured(name: str, method: str, seed: int, out: Path, real: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {"data": "mnist" if name == "pretrained" else name, "seed": seed}
    if name in TABLES:
        train, test = (real / f"{name}_{part}.csv.gz" for part in ("train", "test"))
        settings |= {"data": train, "test_data": test, **TABLES[name]}
    if method in PEERS:
        dataset = data.load(Config(**settings))
        splits, layouts = (dataset.train, dataset.test), dataset.schema.layouts
        x = raw_features(Pair(*(rows.x for rows in splits)), layouts.x, seed)[0]
        s = (layouts.s.expand(rows.s).astype(float) for rows in splits)
        return audited(PEERS[method](Pair(*(a.astype(float) for a in x)), Pair(*s)), dataset, seed)
    if name not in LIMITS:
        return aligned_digits(out, name, seed)
    if not (audit := out / f"{name}-{seed}" / "audit.json").exists():
        chainer_acvae.tune(audit.parent, max_leak=LIMITS[name], workers=1, **settings)
    return figures(storage.read_json(audit))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--real", type=Path, default=Path())
    parser.add_argument("--data", nargs="+", default=["pretrained", "mnist", *LIMITS])
    parser.add_argument("--methods", nargs="+", default=["ours", *PEERS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    for name, method, seed in itertools.product(given.data, given.methods, given.seeds):
        if (name, method) not in itertools.product(["pretrained"], PEERS):
            with threadpool_limits(1):
                found = measured(name, method, seed, given.out, given.real)
            print(name, method, seed, found, flush=True)


if __name__ == "__main__":
    main()
