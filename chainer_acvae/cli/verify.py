"""acvae verify"""

import argparse
import contextlib
import shlex

from chainer_acvae.cli.common import Commands, add_command, add_network_flag, network_of
from chainer_acvae.cli.console import Console
from chainer_acvae.core import CHOICES
from chainer_acvae.core.processes import start_module
from chainer_acvae.experiments.recorded import find
from chainer_acvae.training import cpu_kernels, environment
from chainer_acvae.training.verify import verify as train_again

WHERE = ("device", "threads", "engine")


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "verify", verify)
    parser.add_argument(
        "run", metavar="RUN", help="a run folder; pretrained or portable, which ship; or a runs.csv"
    )
    parser.add_argument("--row", help="of a runs.csv: the start of its hash, or its run's name")
    parser.add_argument("--epochs", type=int, metavar="N", help="compare only the first N")
    parser.add_argument("--device", help="cpu, auto, or a GPU's number (default: the run's)")
    parser.add_argument("--threads", type=int, metavar="N", help="(default: the run's)")
    parser.add_argument("--engine", choices=CHOICES["engine"], help="(default: the run's)")
    add_network_flag(parser)


def verify(arguments: argparse.Namespace) -> int:
    """Train a run again and compare its bits. Exits with 1 if they differ."""
    given = {name: getattr(arguments, name) for name in WHERE}
    where = {name: value for name, value in given.items() if value is not None}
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
        return 1
    print(f"SHA-256 of the weights: {verdict.weights_sha256}")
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


def _in_a_new_process(arguments: argparse.Namespace, variables: dict[str, str]) -> int:
    shown = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    print(f"Taking on the run's kernels: {shown}", flush=True)
    given = {name: getattr(arguments, name) for name in (*WHERE, "epochs", "row", "network")}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    child = start_module(__package__, ["verify", *flags, "--", arguments.run], variables)
    with contextlib.suppress(KeyboardInterrupt):  # the child has it too, and reports it
        child.wait()
    return child.wait()
