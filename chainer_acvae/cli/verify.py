"""acvae verify"""

import argparse
import contextlib
import shlex
from collections.abc import Iterable

from chainer_acvae.cli.common import (
    Commands,
    add_command,
    add_network_flag,
    add_setting,
    network_of,
)
from chainer_acvae.cli.console import Console
from chainer_acvae.core import AcvaeError
from chainer_acvae.core.processes import start_module
from chainer_acvae.reporting import comparison
from chainer_acvae.reporting.recorded import find, find_unchecked, other_seeds
from chainer_acvae.training import cpu_kernels, environment
from chainer_acvae.training.verify import HASH, Recorded, Where, compare_records
from chainer_acvae.training.verify import verify as train_again

WHERE = ("device", "threads", "engine")


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "verify", verify)
    parser.add_argument(
        "run", metavar="RUN", help="a run folder; pretrained or portable, which ship; or a runs.csv"
    )
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a second run, to compare with")
    parser.add_argument("--row", help="of a runs.csv: the start of its hash, or its run's name")
    parser.add_argument("--epochs", type=int, metavar="N", help="compare only the first N")
    parser.add_argument("--device", help="cpu, auto, or a GPU's number (default: the run's)")
    parser.add_argument("--threads", type=int, metavar="N", help="(default: the run's)")
    add_setting(parser, "engine", "(default: the run's)")
    add_network_flag(parser)


def verify(arguments: argparse.Namespace) -> int:
    """Train a run again and compare its bits, or compare two runs. Exits with 1 if they differ."""
    given = {name: getattr(arguments, name) for name in WHERE}
    where = {name: value for name, value in given.items() if value is not None}
    if arguments.other is not None:
        return _compare(arguments, where)
    recorded = find(arguments.run, arguments.row, network_of(arguments))
    config, began = recorded.replay(arguments.epochs, where), recorded.manifest.environment
    if config.arithmetic == "chainer" and config.device == "cpu":
        if obstacle := cpu_kernels.obstacle(began):
            print(f"Expect other bits: {obstacle}. `acvae verify portable` works on any machine.")
        if variables := cpu_kernels.variables_for(began, environment.describe(config)):
            return _in_a_new_process(arguments, variables)

    verdict = train_again(recorded, config, Console())
    if verdict.differences:
        print(f"Differs first at epoch {verdict.epoch}:", *verdict.differences, sep="\n  ")
        if verdict.same_weights:
            print("The weights are identical up to there; the logged figures are not.")
        else:
            print("The weights differ.")
        if not verdict.environment:
            print("Nothing that is recorded of the environment has changed.")
        _say(comparison.step_of_failure(recorded, verdict, where))
        epoch = verdict.epoch
        if recorded.log[epoch][HASH] != verdict.record[HASH]:
            seeds = other_seeds(arguments.run, recorded.manifest, epoch)
            _say(comparison.beside_seeds(recorded, verdict.record, epoch, seeds, where))
        return 1
    print(f"SHA-256 of the weights: {verdict.record[HASH]}")
    compared = (
        f"in {verdict.epoch} of {max(recorded.log)}"
        if 1 in recorded.log
        else f"after {verdict.epoch}"
    )
    if verdict.last_digits:
        gaps = ", ".join(f"{name} by up to {gap:.2g}" for name, gap in verdict.last_digits.items())
        print(f"Logged figures, which never feed the weights, differ in their last digits: {gaps}.")
        print(f"Result: identical weights {compared} epochs, and metrics equal up to rounding.")
    else:
        print(f"Result: identical weights and metrics {compared} epochs.")
    return 0


def _compare(arguments: argparse.Namespace, where: Where) -> int:
    names, network = (arguments.run, arguments.other), network_of(arguments)
    first, second = (find_unchecked(name, arguments.row, network) for name in names)
    epochs = sorted(first.log.keys() & second.log.keys())
    if arguments.epochs is not None:
        epochs = epochs[: epochs.index(arguments.epochs) + 1] if arguments.epochs in epochs else []
    if not epochs:
        which = "no epoch" if arguments.epochs is None else f"no --epochs {arguments.epochs}"
        raise AcvaeError(f"{first.name} and {second.name} have {which} in common")
    parting = next((n for n in epochs if first.log[n][HASH] != second.log[n][HASH]), None)
    if parting and (variables := _kernels_of(first, second)):
        return _in_a_new_process(arguments, variables)

    print(f"{first.name} against {second.name}")
    _say(comparison.circumstances(first, second))
    if not parting:
        return _compare_figures(first, second, epochs)
    first = comparison.with_data_here(first, second)
    second = comparison.with_data_here(second, first)
    if epochs[0] == 1:
        print(f"The weights differ first at epoch {parting}.", flush=True)
        _say(comparison.step_of_two(first, second, parting, where))
    else:
        print(f"The weights differ at epoch {parting}, and a table has no earlier one.")
    last = epochs[-1]
    seeds = other_seeds(arguments.run, first.manifest, last)
    _say(comparison.beside_seeds(first, second.log[last], last, seeds, where))
    return 1


def _kernels_of(*runs: Recorded) -> dict[str, str]:
    """A process has one set, so those of the first run that depends on them."""
    for run in runs:
        began = run.manifest.environment
        if run.manifest.arithmetics()[0] == "chainer" and began.get("device") == "cpu":
            here = environment.describe(run.manifest.config.replace(device="cpu"))
            return cpu_kernels.variables_for(began, here)
    return {}


def _compare_figures(first: Recorded, second: Recorded, epochs: list[int]) -> int:
    """Of runs whose logs have the same hashes."""
    for run in first, second:
        run.check_model()
    for epoch in epochs:
        record = second.log[epoch]
        if changes := compare_records(record | first.log[epoch], record)[0]:
            print(f"The weights are identical, but the figures of epoch {epoch} are not:")
            _say(f"  {change}" for change in changes.values())
            return 1
    print(f"Result: their logs agree through epoch {epochs[-1]}. Neither was trained again.")
    return 0


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def _in_a_new_process(arguments: argparse.Namespace, variables: dict[str, str]) -> int:
    shown = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    print(f"Taking on the run's kernels: {shown}", flush=True)
    given = {name: getattr(arguments, name) for name in (*WHERE, "epochs", "row", "network")}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    runs = filter(None, [arguments.run, arguments.other])
    child = start_module(__package__, ["verify", *flags, "--", *runs], variables)
    with contextlib.suppress(KeyboardInterrupt):  # the child has it too, and reports it
        child.wait()
    return child.wait()
