"""What align and tune leave to the audit on test rows, beside three linear methods.

python -m benchmarks.hiding OUT [--real FOLDER] [--data adult ...] [--methods ours ...]

FOLDER has vowel_train.csv.gz, watch_test.npz and so on. OUT keeps the runs, and a second call
goes on from them. The peers need: pip install neuroCombat concept-erasure fairlearn
"""

import argparse
import contextlib
import io
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import chainer_acvae
from chainer_acvae import data
from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.kept import kept
from chainer_acvae.auditing.rows import Exposure, Pair
from chainer_acvae.auditing.whole import Options, audit_codes
from chainer_acvae.core import Config, storage
from chainer_acvae.folders.auditing import audit_fresh_rows
from chainer_acvae.training import saved

TABLES: dict[str, dict[str, Any]] = {
    "vowel": {"nuisance": "speaker", "target": "vowel"},
    "cells": {"nuisance": "dataset", "target": "cell_type", "ignore": ["cell_id"]},
    "dutch": {"nuisance": "sex", "target": "occupation"},
}
LIMITS = {"adult": 0.56, "dutch": 0.55, "vowel": 0.60, "cells": 0.90, "watch": 0.60}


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
    """On sampled codes: the highest of any adversary, and those of the patient ones."""
    results = [result for result in audit["results"] if result["codes"] == "sampled"]
    held_out = [result for result in results if result["among"] != "training"]
    found = {score: max(result[score] for result in held_out) for score in ("auc", "accuracy")}
    found["leak"] = max(result["leak"] for result in results)  # the most exposed group's
    for result in (r for r in results if "steps" in r or r["adversary"] == "densities"):
        name = f"{result['adversary']} among {result['among']}"
        found |= {f"{name} {score}": result[score] for score in ("auc", "accuracy", "leak")}
    if audit.get("bound"):
        found |= {"estimate": audit["bound"]["estimate"], "bound": audit["bound"]["auc"]}
    if audit.get("kept"):
        found["kept"] = audit["kept"]["results"][0]["accuracy"]
    if audit.get("floor"):
        found["floor"] = max(audit["floor"]["auc"], audit["floor"]["leak"])
    return {name: round(value, 4) for name, value in found.items()}


def audited(
    codes: Pair, dataset: data.Dataset, seed: int, posteriors: Pair | None = None
) -> dict[str, Any]:
    """As `acvae audit` finds them, without the time for the means and the raw features.

    The peers' codes have no posteriors, and the quick adversaries are enough to read them.
    """
    train, test, target = dataset.train, dataset.test, dataset.schema.target
    rows = Exposure(Pair(train.s[:, 0], test.s[:, 0]), {"sampled": codes}, posteriors)
    audit = audit_codes(rows, {"sampled": "codes"}, Options(seed, quick=not posteriors))
    if target and train.y is not None and test.y is not None:
        y = Pair(train.y[:, 0], test.y[:, 0])
        audit["kept"] = kept({"sampled": codes}, y, target, seed, iter)
    return figures(audit)


def aligned_digits(out: Path, name: str, seed: int) -> dict[str, Any]:
    run: Any = "pretrained"
    if name == "mnist" and not (run := out / f"lambda5-{seed}" / "model.h5").exists():
        chainer_acvae.train(run.parent, lambda_=5, seed=seed, engine="portable", device="cpu")
    if not (folder := out / f"{name}-{seed}").joinpath("model.h5").exists():
        began = time.process_time()
        chainer_acvae.align(run, folder, seed=seed)
        print(f"Aligning took {time.process_time() - began:.0f} CPU seconds.", flush=True)
    model, dataset = saved.open_run(folder)
    splits = dataset.train, dataset.test
    codes = (model.codes(rows.x, rows.s, seed=noise) for noise, rows in enumerate(splits, 2 * seed))
    posteriors = Pair(*(model.posteriors(rows.x, rows.s) for rows in splits))
    elbo = saved.evaluate(model, dataset)["elbo"]
    return audited(Pair(*codes), dataset, seed, posteriors) | {"elbo": elbo}


def tuned(out: Path, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Adult's limit is on the bound. The Dutch search does not know that there are fresh rows."""
    folder, seed = out / f"{name}-{settings['seed']}", settings["seed"]
    fresh = settings.pop("test_data") if name == "dutch" else None
    if not (folder / "audit.json").exists():
        options: dict[str, Any] = {"max_leak": LIMITS[name], "certified": name == "adult"}
        chainer_acvae.tune(folder, workers=1, **options, **settings)
    audit = storage.read_json(folder / "audit.json")
    if fresh:
        audit = audit_fresh_rows(folder, fresh, {}, None, Options(seed), "cpu", print)
    return figures(audit) | {"met": storage.read_json(folder / "tune.json")["met"]}


def measured(name: str, method: str, seed: int, out: Path, real: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {"data": "mnist" if name == "pretrained" else name, "seed": seed}
    if name in TABLES:
        train, test = (real / f"{name}_{part}.csv.gz" for part in ("train", "test"))
        settings |= {"data": train, "test_data": test, **TABLES[name]}
    if name == "watch":
        train, test = (real / f"watch_{part}.npz" for part in ("train", "test"))
        settings |= {"data": train, "test_data": test, "network": "conv"}
    if method in PEERS:
        dataset = data.load(Config(**settings))
        splits, layouts = (dataset.train, dataset.test), dataset.schema.layouts
        x = raw_features(Pair(*(rows.x for rows in splits)), layouts.x, seed)[0]
        s = (layouts.s.expand(rows.s).astype(float) for rows in splits)
        return audited(PEERS[method](Pair(*(a.astype(float) for a in x)), Pair(*s)), dataset, seed)
    return tuned(out, name, settings) if name in LIMITS else aligned_digits(out, name, seed)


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
