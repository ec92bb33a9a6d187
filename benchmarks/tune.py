"""Chooses the weights of the Adult and German presets. No test row is used.

    python -m benchmarks.tune adult|german

Among the settings whose validation accuracy reaches the paper's figure for that method, it
takes the one that leaks least: the lowest AUC of boosted trees on sampled codes. If none
reaches it, it takes the most accurate.
"""

import itertools
import sys
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from chainer_acvae import Model, methods
from chainer_acvae import data as datasets
from chainer_acvae.reporting.published import MOYER_TABLE
from chainer_acvae.training.loop import Training

GRIDS: dict[str, dict[str, list[float]]] = {
    "vib": {"beta": [0.001, 0.003, 0.01], "lambda_": [0.0001, 0.001, 0.01, 0.1]},
    "vfae": {"alpha": [1, 10], "lambda_": [10, 100, 1000]},
    "xie": {"lambda_": [0.3, 1, 3, 10]},
}
SEEDS = {"adult": [100], "german": [100, 101, 102]}  # German has only 160 validation rows


def accuracy_and_leak(**options: Any) -> tuple[float, float]:
    config = methods.configure(validation=True, device="cpu", threads=1, **options)
    dataset = datasets.load(config)
    training = Training(config, dataset)
    training.run()
    model, train, held = Model(training.method, dataset.schema), dataset.train, dataset.test
    trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    trees.fit(model.codes(train.x, train.s, seed=0), train.s[:, 0])
    guesses = trees.decision_function(model.codes(held.x, held.s, seed=1))
    return training.history[-1]["prediction_accuracy"], roc_auc_score(held.s[:, 0], guesses)


def main(data: str) -> None:
    for method, grid in GRIDS.items():
        results = []
        for values in itertools.product(*grid.values()):
            weights = dict(zip(grid, values, strict=True))
            runs = [
                accuracy_and_leak(data=data, method=method, seed=s, **weights) for s in SEEDS[data]
            ]
            accuracy, leak = np.mean(runs, axis=0)
            print(f"{method} {weights}: accuracy {accuracy:.4f}, AUC {leak:.3f}", flush=True)
            enough = accuracy >= MOYER_TABLE[data, method][0]
            results.append(((enough, -leak if enough else accuracy), weights))
        print("chosen for", method, max(results, key=lambda result: result[0])[1], flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1])
