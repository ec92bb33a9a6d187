"""acvae evaluate, sample and transfer"""

import argparse
import json
from pathlib import Path

from chainer_acvae.cli.common import Commands, add_command, add_run_arguments, seed
from chainer_acvae.cli.console import print_summary
from chainer_acvae.evaluation import saved
from chainer_acvae.model import load


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", evaluate)
    add_run_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print every metric as JSON")
    for name, command, picture in (
        ("sample", sample, "samples"),
        ("transfer", transfer, "transfer"),
    ):
        parser = add_command(commands, name, command)
        add_run_arguments(parser)
        parser.add_argument("--seed", type=seed, default=0, help="another draw (default: 0)")
        parser.add_argument("-o", "--out", type=Path, help=f"(default: ./{picture}.png)")


def evaluate(arguments: argparse.Namespace) -> None:
    """Measure a saved model on its test set."""
    model, dataset = saved.open_run(arguments.run, arguments.device)
    metrics = saved.evaluate(model, dataset)
    if arguments.json:
        print(json.dumps(metrics, indent=2))
    else:
        print_summary(model.config, metrics)


def sample(arguments: argparse.Namespace) -> None:
    """Draw images from the prior (Wang Fig. 4 and 5)."""
    from chainer_acvae.figures import run, save

    figure = run.sample_figure(load(arguments.run, arguments.device), arguments.seed)
    print("Wrote", save(figure, arguments.out or Path("samples.png")))


def transfer(arguments: argparse.Namespace) -> None:
    """Redraw test images under every value of the nuisance (Wang Fig. 3)."""
    from chainer_acvae.figures import run, save

    model, dataset = saved.open_run(arguments.run, arguments.device)
    figure = run.transfer_figure(model, dataset.test, arguments.seed)
    print("Wrote", save(figure, arguments.out or Path("transfer.png")))
