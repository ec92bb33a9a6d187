"""What `InvariantEncoder` hides and keeps with no settings, on test rows.

python -m benchmarks.defaults --real FOLDER

FOLDER is as for benchmarks.hiding. The judges are scikit-learn's, so they owe nothing to our code.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.hiding import TABLES
from chainer_acvae import InvariantEncoder

CASES = ("aligned", "aligned, told the target", "blind", "blind, told the target")


def measured(name: str, case: str, seed: int, real: Path) -> list[float]:
    """The mean AUC over groups, the highest, the accuracy for the target, and the seconds."""
    nuisance, target = TABLES[name]["nuisance"], TABLES[name]["target"]
    train, test = (pd.read_csv(real / f"{name}_{part}.csv.gz") for part in ("train", "test"))
    x, x_test = (t.drop(columns=[target, *TABLES[name].get("ignore", ())]) for t in (train, test))
    cond = "partial" if "blind" in case else None
    encoder = InvariantEncoder(nuisance=nuisance, cond=cond, random_state=seed)
    began = time.process_time()
    encoder.fit(x, train[target] if "told" in case else None)
    seconds = time.process_time() - began
    z, z_test = (encoder.transform(rows, seed=seed) for rows in (x, x_test))
    linear = LogisticRegression(max_iter=1000)
    aucs = []
    for judge in linear, ExtraTreesClassifier(200, min_samples_leaf=3, random_state=0):
        shares = judge.fit(z, train[nuisance]).predict_proba(z_test)
        members = test[nuisance].to_numpy()[:, None] == judge.classes_
        aucs.append(roc_auc_score(members, shares, average=None))
    kept = linear.fit(z, train[target]).score(z_test, test[target])
    return [np.mean(aucs, axis=1).max(), np.max(aucs), kept, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=Path, default=Path())
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "Warning")
    for name, case in itertools.product(TABLES, CASES):
        with threadpool_limits(1):
            found = np.array([measured(name, case, seed, given.real) for seed in given.seeds])
        print(
            name, case, found.mean(axis=0).round(3), found.T[[0, 2]].round(3).tolist(), flush=True
        )


if __name__ == "__main__":
    main()
