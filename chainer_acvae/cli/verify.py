"""acvae verify"""

import argparse

from chainer_acvae.cli.common import Commands, add_command
from chainer_acvae.cli.console import Console
from chainer_acvae.core import CHOICES
from chainer_acvae.training.verify import verify as train_again


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "verify", verify)
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--epochs", type=int, metavar="N", help="compare only the first N")
    parser.add_argument("--device", help="cpu, auto, or a GPU's number (default: the run's)")
    parser.add_argument("--threads", type=int, metavar="N", help="(default: the run's)")
    parser.add_argument("--engine", choices=CHOICES["engine"], help="(default: the run's)")


def verify(arguments: argparse.Namespace) -> int:
    """Train a run again and compare its bits. Exits with 1 if they differ."""
    given = {name: getattr(arguments, name) for name in ("device", "threads", "engine")}
    where = {name: value for name, value in given.items() if value is not None}
    verdict = train_again(arguments.run, arguments.epochs, where, Console())
    if verdict.differences:
        print(f"Differs first at epoch {verdict.epoch}:", *verdict.differences, sep="\n  ")
    else:
        print(
            f"Result: identical weights and metrics in {verdict.epoch} of "
            f"{verdict.finished_epochs} epochs."
        )
    if verdict.environment:
        print("Changes in the environment:", *verdict.environment, sep="\n  ")
    elif verdict.differences:
        print("Nothing that is recorded of the environment has changed.")
    return 1 if verdict.differences else 0
