"""Trains the runs behind the oracle's bands, and prints their curves as CSV.

python -m benchmarks.curves 0 1 2 3 4 5 6 7 8 9 > parity/whole_run/curves.csv
"""

import sys

from chainer_acvae import data, methods
from chainer_acvae.training.loop import Training

METRICS = ("elbo", "kl", "adversary_accuracy")


def main() -> None:
    mnist = data.load(methods.configure())
    print("lambda,seed,epoch", *METRICS, sep=",")
    for seed in map(int, sys.argv[1:]):
        for weight in 0, 20:
            where = {"engine": "portable", "device": "cpu", "threads": 1}
            training = Training(methods.configure(lambda_=weight, seed=seed, **where), mnist)
            training.run()
            for record in training.history:
                figures = (f"{record[name]:.4f}" for name in METRICS)
                print(weight, seed, record["epoch"], *figures, sep=",", flush=True)


if __name__ == "__main__":
    main()
