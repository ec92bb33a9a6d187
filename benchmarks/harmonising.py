"""Both forms of transfer beside ComBat, under the quick audit, on test rows.

python -m benchmarks.harmonising OUT --real FOLDER

FOLDER and the peer are as for benchmarks.hiding. No method is told the target.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import chainer_acvae
from benchmarks.hiding import TABLES, audited, combat
from chainer_acvae import data
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import Config

METHODS = ("input", "ComBat", "transfer")
TRAINED: dict[str, Any] = {"method": "invariant", "lambda_": 0.1, "threads": 1, "device": "cpu"}


def fidelity(before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Within each group, as `acvae transfer` reports it."""
    a, b = (
        (frame - frame.groupby(groups).transform("mean")).to_numpy().ravel()
        for frame in map(pd.DataFrame, (before, after))
    )
    found = {"spread": b.std() / a.std(), "r2": np.corrcoef(a, b)[0, 1] ** 2}
    return {name: round(float(value), 3) for name, value in found.items()}


def model_of(folder: Path, settings: dict[str, Any]) -> chainer_acvae.Model:
    if (folder / "model.h5").exists():
        return chainer_acvae.load(folder)
    settings = settings | {"ignore": [*settings.get("ignore", ()), settings["target"]]}
    del settings["target"]
    return chainer_acvae.train(folder, **TRAINED, **settings)


def results(name: str, how: str, seed: int, out: Path, real: Path) -> Iterator[tuple[str, Any]]:
    files = [real / f"{name}_{part}.csv.gz" for part in ("train", "test")]
    settings = {"data": files[0], "test_data": files[1], "seed": seed, **TABLES[name]}
    dataset = data.load(Config(**settings))
    splits, schema = (dataset.train, dataset.test), dataset.schema
    x, outputs = Pair(*(rows.x.astype(float) for rows in splits)), {}
    if how == "input":
        outputs[how] = x
    elif how == "ComBat":
        outputs[how] = combat(x, Pair(*(schema.layouts.s.expand(rows.s) for rows in splits)))
    else:
        model = model_of(out / f"{name}-{seed}", settings)
        to = schema.nuisance.categories[int(schema.nuisance.fill)]  # the commonest
        for form, shift in (how, False), (f"{how} --shift", True):
            moved = (model.transfer(pd.read_csv(f), to=to, shift=shift, seed=seed) for f in files)
            outputs[form] = Pair(
                *(
                    np.column_stack([(rows[c.name] - c.mean) / c.scale for c in schema.features])
                    for rows in moved
                )
            )
    for form, rows in outputs.items():
        yield form, audited(rows, dataset, seed) | fidelity(x.test, rows.test, dataset.test.s[:, 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--real", type=Path, default=Path())
    parser.add_argument("--data", nargs="+", default=["vowel", "cells"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "Warning: the output")
    for name, how, seed in itertools.product(given.data, given.methods, given.seeds):
        with threadpool_limits(1):
            for form, found in results(name, how, seed, given.out, given.real):
                print(name, form, seed, found, flush=True)


if __name__ == "__main__":
    main()
