"""The portable engine against itself and against fused, in interleaved rounds.

python -m benchmarks.portable
"""

import dataclasses
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.run import CONFIG, seconds, start_up, steps
from chainer_acvae import data, methods
from chainer_acvae.core import Config
from chainer_acvae.training.loop import Training

PORTABLE = CONFIG.replace(engine="portable")
ROUNDS, STEPS = 30, 60


def compare(title: str, dataset: data.Dataset, first: Config, second: Config) -> None:
    trainings = [Training(config, dataset) for config in (first, second)]
    times = [
        [seconds(partial(steps, each, STEPS)) for each in trainings] for _ in range(ROUNDS + 1)
    ]
    low, middle, high = np.percentile(np.divide(*np.transpose(times[1:])), [25, 50, 75])
    print(f"{title}: {middle:.2f} (quartiles {low:.2f} to {high:.2f})", flush=True)


def main() -> None:
    mnist, two = data.load(CONFIG), PORTABLE.replace(threads=2)
    compare("one thread's time, against two's", mnist, PORTABLE, two)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            compare("beside a busy process, two threads' time against one's", mnist, two, PORTABLE)
        finally:
            busy.kill()

    grey = dataclasses.replace(mnist.train, x=0.25 + mnist.train.x / 2)
    adult = methods.configure(data="adult", method="vib", device="cpu", threads=1)
    with threadpool_limits(1):
        dense = data.Dataset(mnist.schema, grey, mnist.test)
        compare("fused's time on MNIST with no zero pixel", dense, CONFIG, PORTABLE)
        compare("fused's time on Adult", data.load(adult), adult, adult.replace(engine="portable"))

    start_up("portable")  # so that only Numba's cache is cold
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (start_up("portable", NUMBA_CACHE_DIR=cache) for _ in range(4))
    print(
        f"launch to the end of the first step: {statistics.median(warm):.1f} s, {cold:.1f} s cold"
    )


if __name__ == "__main__":
    main()
