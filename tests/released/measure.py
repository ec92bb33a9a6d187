"""Prints, as JSON, the bits of short runs of every method.

    python tests/released/measure.py ENGINE DIGITS [SETTING=JSON ...]

Run on commit 8b2816f, it gave tests/stored/bits-1.json. With the portable engine, it gives
tests/stored/portable-1.json on any machine.
"""

import hashlib
import json
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import chainer_acvae

as_released = runpy.run_path(str(Path(__file__).with_name("noise.py")))["as_released"]

PEOPLE = Path(__file__).parents[1] / "stored" / "people.csv"
TABLE = {"data": PEOPLE, "nuisance": "site", "target": "income", "ignore": ["id"], "batch_size": 7}
CONTINUOUS = TABLE | {"nuisance": "height", "target": "weight", "missing": "fill"}
IMAGES = {"batch_size": 10}  # 23 steps an epoch, so the training loss is read twice
RUNS = {
    "wang-paper-size": {"lambda_": 20, "hidden": 500, "latent": 20, "epochs": 1},
    "wang-baseline": IMAGES,
    "wang-partial": IMAGES | {"cond": "partial", "lambda_": 0.3, "gamma": 2, "k": 3, "seed": 5},
    "wang-basic-float64": IMAGES | {"cond": "basic", "lambda_": 50, "dtype": "float64"},
    "wang-continuous": CONTINUOUS | {"lambda_": 2},
    "invariant": IMAGES | {"method": "invariant", "lambda_": 0.7, "k": 2, "layers": 2},
    "invariant-table": TABLE | {"method": "invariant", "validation": True},
    "vib": TABLE | {"method": "vib", "k": 2},
    "vib-continuous": CONTINUOUS | {"method": "vib"},
    "vfae": TABLE | {"method": "vfae", "alpha": 1.7, "k": 2},
    "vfae-german": {"method": "vfae", "cond": "partial", "data": "german"},
    "xie": TABLE | {"method": "xie", "lambda_": 0.7},
}


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:16]


@as_released(seed=3)
def bits(settings):
    with tempfile.TemporaryDirectory() as out, mock.patch("matplotlib.figure.Figure.savefig"):
        model = chainer_acvae.train(out, **settings)
        found = {
            "data": json.loads(Path(out, "config.json").read_text())["data_sha256"],
            "log": Path(out, "log.jsonl").read_text().splitlines(),
        }
    if settings["data"] == PEOPLE:
        found["codes"] = digest(model.encode(pd.read_csv(PEOPLE).dropna()))
    elif settings["data"] != "german":
        z = model.encode(np.arange(3 * 784).reshape(3, 784) % 256, [7, 0, 2])
        found |= {"codes": digest(z), "decoded": digest(model.decode(z, 4))}
    return found


if __name__ == "__main__":
    warnings.filterwarnings("error", "Steps are not replayed")  # the tape would hide a fault
    engine, digits, *more = sys.argv[1:]
    common = {"data": digits, "hidden": 17, "latent": 4, "epochs": 2, "device": "cpu", "threads": 1}
    where = {"engine": engine} | {k: json.loads(v) for k, v in (each.split("=") for each in more)}
    runs = {name: run for name, run in RUNS.items() if engine != "portable" or "dtype" not in run}
    print(json.dumps({name: bits(common | run | where) for name, run in runs.items()}, indent=1))
