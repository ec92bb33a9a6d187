"""Trains the runs behind the oracle's bands, or runs to try them on, and prints curves as CSV.

python -m benchmarks.curves 0 1 2 3 4 5 6 7 8 9 > parity/whole_run/curves.csv
python -m benchmarks.curves 10 --lambda 20 --mistake binarised > port.csv
"""

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from chainer_acvae import data, methods
from chainer_acvae.core import stream
from chainer_acvae.training import updater
from chainer_acvae.training.loop import Record, Training

METRICS = ("elbo", "kl", "adversary_accuracy")
WRONG_SETTINGS: dict[str, dict[str, Any]] = {
    "lambda-10": {"lambda_": 10},
    "lambda-40": {"lambda_": 40},
    "kl-doubled": {"gamma": 2},
    "rate-halved": {"learning_rate": 5e-4},
    "batch-128": {"batch_size": 128},
    "hidden-400": {"hidden": 400},
    "partial": {"cond": "partial"},
}
WRONG_PIXELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "binarised": np.rint,
    "divided-by-256": lambda x: x * np.float32(255 / 256),
}
MISTAKES = (*WRONG_SETTINGS, *WRONG_PIXELS, "never-reshuffled")


def one_order(seed: int, purpose: str, epoch: int) -> np.random.Generator:
    return stream(seed, purpose, 0 if purpose == "order" else epoch)


def history(weight: int, seed: int, epochs: int, mistake: str) -> list[Record]:
    where = {"engine": "portable", "device": "cpu", "threads": 1}
    config = methods.configure(lambda_=weight, seed=seed, epochs=epochs, **where)
    mnist = data.load(config)
    if change := WRONG_PIXELS.get(mistake):
        train, test = (dataclasses.replace(s, x=change(s.x)) for s in (mnist.train, mnist.test))
        mnist = data.Dataset(mnist.schema, train, test)
    training = Training(config.replace(**WRONG_SETTINGS.get(mistake, {})), mnist)
    with mock.patch.object(updater, "stream", one_order if mistake == MISTAKES[-1] else stream):
        training.run()
    return training.history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--lambda", dest="weights", type=int, nargs="+", default=[0, 20])
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--mistake", choices=MISTAKES)
    arguments = parser.parse_args()
    print("lambda,seed,epoch", *METRICS, sep=",")
    for seed in arguments.seeds:
        for weight in arguments.weights:
            for record in history(weight, seed, arguments.epochs, arguments.mistake):
                figures = (f"{record[name]:.4f}" for name in METRICS)
                print(weight, seed, record["epoch"], *figures, sep=",", flush=True)


if __name__ == "__main__":
    main()
