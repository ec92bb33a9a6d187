"""Times what surrounds the step, for the paper's run (full, λ = 20).

    python -m benchmarks.run [--late FINISHED_RUN]

With a finished 100-epoch run of those settings, it also compares late steps with early ones.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from chainer_acvae import cli, methods
from chainer_acvae import data as datasets
from chainer_acvae.data import Dataset
from chainer_acvae.training.folder import RunFolder
from chainer_acvae.training.loop import Training

CONFIG = methods.configure(lambda_=20, device="cpu", threads=1)
FIRST_STEP = """
import os, sys
from chainer_acvae import cli
cli.console.Console.step = lambda *_: os._exit(0)
cli.main(["train", "--lambda=20", "--device=cpu", "--engine", sys.argv[1]])
"""


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def steps(training: Training, least: int) -> int:
    """Gives how many it took, since a replay takes several at once."""
    updater, first = training.updater, training.updater.iteration
    while updater.iteration < first + least:
        updater.update()
    return updater.iteration - first


def step_seconds(training: Training, least: int) -> float:
    began, taken = time.perf_counter(), steps(training, least)
    return (time.perf_counter() - began) / taken


def start_up(engine: str = "fused", **variables: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-c", FIRST_STEP, engine]
        env = os.environ | variables | {"PYTHONPATH": str(Path(__file__).parents[1])}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # or no cache could warm
        return seconds(
            partial(subprocess.run, command, cwd=scratch, env=env, check=True, capture_output=True)
        )


def between_epochs(dataset: Dataset, threads: int) -> float:
    """Evaluation and every file written, as a share of the whole epoch."""
    training, shares = Training(CONFIG, dataset), []
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(threads):
        for _ in range(3):
            stepping = seconds(partial(steps, training, 600))
            rest = seconds(lambda: training.history.append(training.record()))
            rest += seconds(lambda: RunFolder(scratch).save(training, ""))
            shares.append(rest / (stepping + rest))
    return statistics.median(shares)


def ten_times_the_rows(dataset: Dataset) -> float:
    tenth = Dataset(dataset.schema, dataset.train[:6000], dataset.test[:1000])
    times = [seconds(Training(CONFIG.replace(epochs=1), data).run) for data in (tenth, dataset) * 3]
    return statistics.median(times[1::2]) / statistics.median(times[::2])


def late_against_early(dataset: Dataset, run: Path) -> float:
    early = Training(CONFIG, dataset)
    late = Training(RunFolder(run).read_manifest().config, dataset)
    RunFolder(run).restore(late, dataset.sha256())
    with threadpool_limits(1):
        return statistics.median(
            step_seconds(late, 20) / step_seconds(early, 20) for _ in range(20)
        )


def sweep_seconds(workers: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
        grid = Path(scratch, "grid.toml")
        grid.write_text('lambda = 20\nseed = [0, 1]\nepochs = 3\ndevice = "cpu"')
        return seconds(
            lambda: cli.main(["sweep", str(grid), f"--out={scratch}", f"--workers={workers}"])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--late", type=Path, metavar="FINISHED_RUN")
    late = parser.parse_args().late
    dataset = datasets.load(CONFIG)
    start_up()  # warms the caches
    launch = statistics.median(start_up() for _ in range(3))
    print(f"launch to the end of the first step: {launch:.2f} s")
    for threads in (1, 2):
        print(
            f"evaluation and snapshot, {threads} thread(s): {between_epochs(dataset, threads):.1%}"
        )
    print(f"ten times the rows: {ten_times_the_rows(dataset):.1f} times the time")
    if late:
        print(f"a late step: {late_against_early(dataset, late):.2f} times an early one")
    print(
        f"two sweep workers: {sweep_seconds(1) / sweep_seconds(2):.2f} times the throughput of one"
    )


if __name__ == "__main__":
    main()
