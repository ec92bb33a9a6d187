"""Times the paper's training step (full, λ = 20) in each framework, interleaved.

    python -m benchmarks.step [--threads 1 2] [--device cpu|N]

PyTorch and JAX take part if they can use the device. They are handed ready batches and noise;
the times of our engines include assembling theirs.
"""

import argparse
import functools
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.run import steps as our_steps
from chainer_acvae import data as datasets
from chainer_acvae import methods
from chainer_acvae.core.config import Config
from chainer_acvae.core.devices import chainer_device
from chainer_acvae.data import Dataset
from chainer_acvae.training import environment
from chainer_acvae.training.loop import Training

Steps = Callable[[], None]  # takes a round of steps, and waits for them
STEPS_PER_ROUND = 20  # so that every round of ours reads the training loss once


def repeat(
    work: Callable[[], object], wait: Callable[[], object], times: int = STEPS_PER_ROUND
) -> Steps:
    def steps() -> None:
        for _ in range(times):
            work()
        wait()

    return steps


def chainer_wait(config: Config) -> Callable[[], object]:
    return (
        (lambda: None)
        if config.device == "cpu"
        else chainer_device(config.device).device.synchronize
    )


def ready_batches(dataset: Dataset, send: Callable[[np.ndarray], Any]) -> Iterator[list[Any]]:
    rng = np.random.default_rng(0)
    parts = [dataset.train[start : start + 100] for start in range(0, 6000, 100)]
    one_hot = dataset.schema.layouts.s.expand
    noise = rng.standard_normal((len(parts), 1, 100, 20), np.float32)
    return itertools.cycle(
        [list(map(send, (p.x, one_hot(p.s), n))) for p, n in zip(parts, noise, strict=True)]
    )


def products(config: Config, dataset: Dataset) -> Steps:
    """Only the matrix products that the step cannot do without."""
    method = methods.build(config, dataset.schema.layouts)
    xp, operands = method.device.xp, []
    for name, network in method.nets.items():
        for depth, layer in enumerate(network.layers):
            W = layer.W.array
            x, gradient = xp.ones((100, W.shape[1]), W.dtype), xp.ones((100, len(W)), W.dtype)
            operands += [(x, W.T), (gradient.T, x)]
            # The data need no gradient. The adversary's top layer is crossed in both turns.
            crossings = {"encoder": depth, "decoder": 1, "adversary": 1 + depth}[name]
            operands += [(gradient, W)] * crossings
    calls = [(a, b, a.dot(b)) for a, b in operands]
    return repeat(lambda: [xp.dot(a, b, out=out) for a, b, out in calls], chainer_wait(config))


def pytorch(config: Config, dataset: Dataset, compiled: bool) -> Steps:
    import torch

    from parity.ports import torch_model

    torch.set_num_threads(config.threads or 1)
    device = "cpu" if config.device == "cpu" else f"cuda:{config.device}"
    model = torch_model.CensoredVAE("full", config.lambda_).to(device)
    main, adversary = (torch_model.ChainerAdam(own, fused=True) for own in model.players())
    if compiled:
        model.compile()
        vars(model)["adversary_loss"] = torch.compile(model.adversary_loss)
    batches = ready_batches(dataset, lambda array: torch.tensor(array, device=device))
    return repeat(
        lambda: torch_model.train_step(model, main, adversary, *next(batches)),
        lambda: None if device == "cpu" else torch.cuda.synchronize(device),
    )


def jax_jit(config: Config, dataset: Dataset, scans: bool) -> Steps:
    import jax

    from parity.ports import jax_model

    device = (
        jax.devices("cpu")[0] if config.device == "cpu" else jax.devices("gpu")[int(config.device)]
    )
    players = list(
        jax.device_put(jax_model.players(jax_model.initialise(jax.random.key(0))), device)
    )
    batches = ready_batches(dataset, lambda array: jax.device_put(array, device))
    hyper = jax_model.Hyper("full", config.lambda_)

    def step() -> None:
        players[:] = jax_model.train_step(*players, *next(batches), hyper)[:2]

    def scanned(both: Any, batch: Any) -> Any:
        (main, adversary), (x, s, noise) = both, batch
        main, adversary, turns = jax_model.step(main, adversary, x, s, noise, hyper)
        return [main, adversary], turns["main"]["loss"]

    scan = jax.jit(lambda both, stack: jax.lax.scan(scanned, both, stack), donate_argnums=0)
    stack = [
        jax.numpy.stack(each)
        for each in zip(*itertools.islice(batches, STEPS_PER_ROUND), strict=True)
    ]

    def whole_round() -> None:
        players[:] = scan(players, stack)[0]

    wait = functools.partial(jax.block_until_ready, players)
    return repeat(whole_round, wait, 1) if scans else repeat(step, wait)


def ours(config: Config, dataset: Dataset, engine: str) -> Steps:
    training = Training(config.replace(engine=engine), dataset)
    return repeat(lambda: our_steps(training, STEPS_PER_ROUND), chainer_wait(config), 1)


PEERS: dict[str, Callable[[Config, Dataset], Steps]] = {
    "PyTorch, eager": functools.partial(pytorch, compiled=False),
    "PyTorch, compiled": functools.partial(pytorch, compiled=True),
    "JAX, jit": functools.partial(jax_jit, scans=False),
    "JAX, scan": functools.partial(jax_jit, scans=True),
}


def warm(steps: Steps) -> Steps:
    """By its second round, everything is compiled and recorded."""
    repeat(steps, lambda: None, 2)()
    return steps


def working_peers(config: Config, dataset: Dataset) -> Iterator[tuple[str, Steps]]:
    for name, make in PEERS.items():
        try:
            yield name, warm(make(config, dataset))
        except Exception as error:  # not installed, or without CUDA: each has errors of its own
            cause = " ".join(str(error).split())[:200]
            print(f"{name} is left out: {type(error).__name__}: {cause}")


def measure(config: Config, rounds: int) -> None:
    chainer_device(config.device).use()
    dataset = datasets.load(config)
    contenders = {e: warm(ours(config, dataset, e)) for e in ("portable", "fused", "stock")}
    contenders["matrix products alone"] = warm(products(config, dataset))
    contenders.update(working_peers(config, dataset))

    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, steps) in itertools.product(range(rounds), contenders.items()):
        if config.threads != 1:
            time.sleep(0.15)  # until the last library's threads stop spinning
        steps()  # fills the caches, and wakes the threads
        began = time.perf_counter()
        steps()
        times[name].append((time.perf_counter() - began) / STEPS_PER_ROUND)

    print("\n" + ", ".join(f"{key} {value}" for key, value in environment.describe(config).items()))
    print("\n| | ms a step (median) | times portable's (quartiles) | fused's time against it |")
    print("| --- | --- | --- | --- |")
    for name, seconds in times.items():
        low, middle, high = np.percentile(np.divide(seconds, times["portable"]), [25, 50, 75])
        milliseconds = 1e3 * statistics.median(seconds)
        ratio = f"{middle:.2f} ({low:.2f} to {high:.2f})"
        fused = np.median(np.divide(times["fused"], seconds))
        print(f"| {name} | {milliseconds:.2f} | {ratio} | {fused:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--pinned", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.pinned:
        config = methods.configure(
            lambda_=20, device=arguments.device, threads=arguments.threads[0]
        )
        measure(environment.resolve(config), arguments.rounds)
        return
    if kernels := os.environ.get("OPENBLAS_CORETYPE"):
        print(
            f"OPENBLAS_CORETYPE={kernels} holds OpenBLAS to those kernels, and not JAX: unset it."
        )
    # JAX sizes its thread pool by the cores it may use, so each count gets its own process.
    cores = sorted(os.sched_getaffinity(0))
    for threads in arguments.threads:
        os.sched_setaffinity(0, cores[:threads])
        limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OPENBLAS", "OMP", "MKL")}
        command = [sys.executable, "-m", "benchmarks.step", *sys.argv[1:], "--pinned"]
        subprocess.run([*command, "--threads", str(threads)], env=os.environ | limits, check=True)


if __name__ == "__main__":
    main()
