"""The portable engine against itself and against fused, in interleaved rounds.

python -m benchmarks.portable
"""

import collections
import dataclasses
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.run import CONFIG, seconds, start_up, step_seconds, steps
from chainer_acvae import data, methods
from chainer_acvae.core import Config
from chainer_acvae.engines.kernels.portable import cpu, jobs, team
from chainer_acvae.training.loop import Training

PORTABLE = CONFIG.replace(engine="portable")
ROUNDS, STEPS = 30, 60
TRIPS, FAR = 100_000, 130  # ns; cores that share a cache are nearer


def compare(title: str, dataset: data.Dataset, first: Config, second: Config) -> None:
    trainings = [Training(config, dataset) for config in (first, second)]
    times = [[step_seconds(each, STEPS) for each in trainings] for _ in range(ROUNDS + 1)][1:]
    low, middle, high = np.percentile(np.divide(*np.transpose(times)), [25, 50, 75])
    each = "{:.3f} and {:.3f} ms".format(*1e3 * np.median(times, axis=0))
    print(f"{title}: {middle:.2f} (quartiles {low:.2f} to {high:.2f}; {each})", flush=True)


@numba.njit(nogil=True)
def _take_turns(cell: np.ndarray, first: int) -> None:
    for turn in range(first, TRIPS, 2):
        while team._read(cell, 0) != turn:
            pass
        team._write(cell, 0, turn + 1)


def trip_between_cores() -> float:
    """Of one cache line, in nanoseconds."""
    cell = np.zeros(8, np.int64)
    other = threading.Thread(target=_take_turns, args=(cell, 1))
    other.start()
    return seconds(partial(_take_turns, cell, 0)) / TRIPS * 1e9


def second_thread(dataset: data.Dataset) -> None:
    """A virtual machine's host may move its cores apart, and back."""
    one, two = (Training(PORTABLE.replace(threads=count), dataset) for count in (1, 2))
    rounds = [
        (trip_between_cores(), step_seconds(one, STEPS) / step_seconds(two, STEPS))
        for _ in range(2 * ROUNDS + 1)
    ][1:]
    for _, alike in itertools.groupby(sorted(rounds), lambda each: each[0] > FAR):
        trips, gains = np.transpose(list(alike))
        when = f"in {len(trips)} rounds with the cores {np.median(trips):.0f} ns apart"
        print(f"one thread's time against two's, {when}: {np.median(gains):.2f}", flush=True)


def outside_the_layers(dataset: data.Dataset) -> float:
    """The share of an epoch's steps. Each run of jobs is timed, and the timing is left out."""
    spent: dict[str, float] = collections.defaultdict(float)

    def kind(job: list[int]) -> str:
        return "layers" if job[0] <= jobs.COLUMN_MASKS else "other jobs"

    def player(kernels: Any, recording: Any) -> Callable[[int], None]:
        runs = itertools.groupby(recording.calls, kind)
        parts = [(name, partial(team.alone, np.array(list(run)))) for name, run in runs]

        def play(times: int) -> None:
            began = time.perf_counter()
            for name, part in parts * times:
                spent[name] += seconds(part)
            spent["between replays"] -= time.perf_counter() - began

        return play

    with mock.patch.object(cpu.CpuKernels, "player", player):
        steps(training := Training(PORTABLE, dataset), 600)
    shares = []
    for _ in range(3):
        spent.clear()
        whole = seconds(partial(steps, training, 600))
        spent["between replays"] += whole
        shares.append(1 - spent["layers"] / sum(spent.values()))
    return statistics.median(shares)


def main() -> None:
    if len(os.sched_getaffinity(0)) < 2:  # threads that spin would wait for each other for minutes
        sys.exit("error: this benchmark needs two cores")
    mnist, two = data.load(CONFIG), PORTABLE.replace(threads=2)
    second_thread(mnist)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            compare("beside a busy process, two threads' time against one's", mnist, two, PORTABLE)
        finally:
            busy.kill()

    grey = dataclasses.replace(mnist.train, x=0.25 + mnist.train.x / 2)
    with threadpool_limits(1):
        dense = data.Dataset(mnist.schema, grey, mnist.test)
        compare("fused's time on MNIST with no zero pixel", dense, CONFIG, PORTABLE)
        for name in "adult", "german":
            fused = methods.configure(data=name, method="vib", device="cpu", threads=1)
            portable = fused.replace(engine="portable")
            compare(f"fused's time on {name}", data.load(fused), fused, portable)
    print(f"the share of a step outside the layers' kernels: {outside_the_layers(mnist):.1%}")

    start_up("portable")  # so that only Numba's cache is cold
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (start_up("portable", NUMBA_CACHE_DIR=cache) for _ in range(4))
    print(
        f"launch to the end of the first step: {statistics.median(warm):.1f} s, {cold:.1f} s cold"
    )


if __name__ == "__main__":
    main()
