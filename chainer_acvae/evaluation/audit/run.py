"""The audit of a saved run, and the files that it writes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae import figures, storage
from chainer_acvae.datasets import Dataset, Split
from chainer_acvae.errors import AcvaeError
from chainer_acvae.evaluation.audit.attack import DESCRIPTIONS, Progress, audit_codes
from chainer_acvae.evaluation.audit.features import raw_features, tsne_points
from chainer_acvae.evaluation.audit.predictor import predictor_scores, quartile_groups
from chainer_acvae.evaluation.audit.rows import Pair, majority_share
from chainer_acvae.evaluation.saved import open_run
from chainer_acvae.figures.leakage import depth_figure, tsne_figure
from chainer_acvae.model import Model
from chainer_acvae.networks import weights_sha256
from chainer_acvae.streams import stream

MAX_TRAINING_ROWS, MAX_TEST_ROWS, TSNE_ROWS = 60_000, 20_000, 1_000
FILES = JSON, DEPTH_PLOT, TSNE_PLOT = "audit.json", "leakage.png", "tsne.png"


def audit_run(
    path: str | Path,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = iter,
) -> dict[str, Any]:
    """Audits a run folder or a model.h5 on one thread, and gives the content of audit.json."""
    model, dataset = open_run(path, device)
    folder = audit_folder(path, out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AcvaeError(f"cannot use {folder} as a folder: {error.strerror}") from error
    if not os.access(folder, os.W_OK):
        raise AcvaeError(f"cannot write in {folder}: name another folder with --out")
    with threadpool_limits(1):
        audit = audit_model(model, dataset, seed, progress)
    storage.write_json(folder / JSON, audit)
    figures.save(depth_figure(audit), folder / DEPTH_PLOT)
    figures.save(tsne_figure(audit), folder / TSNE_PLOT)
    return audit


def audit_folder(path: str | Path, out: str | Path | None = None) -> Path:
    """Models that share a folder under names of their own must not share an audit."""
    path = Path(path)
    if out is not None or path.is_dir():
        return path if out is None else Path(out)
    return path.parent if path.name == "model.h5" else path.with_name(f"{path.stem}-audit")


def audit_model(model: Model, dataset: Dataset, seed: int, progress: Progress) -> dict[str, Any]:
    method, nuisance = model.method, model.schema.nuisance
    train = _at_most(dataset.train, MAX_TRAINING_ROWS, seed)
    test = _at_most(dataset.test, MAX_TEST_ROWS, seed)
    training_noise, test_noise = 2 * seed, 2 * seed + 1
    codes = {
        kind: Pair(
            model.codes(train.x, train.s, mean=kind == "mean", seed=training_noise),
            model.codes(test.x, test.s, mean=kind == "mean", seed=test_noise),
        )
        for kind in (("sampled", "mean") if method.noise_draws else ("sampled",))
    }
    raw, raw_description = raw_features(Pair(train.x, test.x), method.layouts.x, seed)
    descriptions = DESCRIPTIONS | {"raw": raw_description}
    if not method.noise_draws:
        descriptions["sampled"] = "deterministic codes"
    found = audit_codes(
        codes | {"raw": raw},
        Pair(train.s[:, 0], test.s[:, 0]),
        continuous=bool(method.layouts.s.gaussian),
        name=nuisance.name,
        descriptions=descriptions,
        seed=seed,
        progress=progress,
    )
    found["nuisance"]["categories"] = list(nuisance.categories)
    first = dataset.test[:TSNE_ROWS]
    points = tsne_points(model.codes(first.x, first.s, seed=test_noise), seed)
    return {
        "format_version": storage.FORMAT_VERSION,
        "weights_sha256": weights_sha256(method.networks.weights()),
        "method": model.config.method,
        "seed": seed,
        "held_out": "validation" if model.config.validation else "test",
        **found,
        "predictor": _predictor(model, test, codes),
        "tsne": {
            "codes": "sampled",
            "points": points.astype(float).round(3).tolist(),
            "c": first.s[:, 0].astype(float if method.layouts.s.gaussian else int).tolist(),
        },
    }


def _at_most(split: Split, rows: int, seed: int) -> Split:
    if len(split) <= rows:
        return split
    return split[np.sort(stream(seed, "audit rows").choice(len(split), rows, replace=False))]


def _predictor(model: Model, test: Split, codes: dict[str, Pair]) -> dict[str, Any] | None:
    if not model.method.supervised or model.schema.target is None or test.y is None:
        return None
    layouts, s, y = model.method.layouts, test.s[:, 0], test.y[:, 0]
    groups, continuous = quartile_groups(s) if layouts.s.gaussian else s, bool(layouts.y.gaussian)
    outputs = {kind: model.predictor_outputs(pair.test) for kind, pair in codes.items()}
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise AcvaeError("the model's predictions are not all finite: did training diverge?")
    return {
        "target": model.schema.target.name,
        "majority_share": None if continuous else majority_share(y),
        "results": [
            {"codes": kind, **predictor_scores(values, y, groups, continuous)}
            for kind, values in outputs.items()
        ],
    }
