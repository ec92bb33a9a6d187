"""acvae evaluate, export, sample and transfer"""

import argparse
import json
from pathlib import Path

from chainer_acvae.cli import apply
from chainer_acvae.cli.common import (
    Commands,
    add_command,
    add_network_flag,
    add_run_arguments,
    model_of,
    network_of,
    seed,
)
from chainer_acvae.cli.console import print_summary
from chainer_acvae.core import AcvaeError
from chainer_acvae.inference.export import PARTS, write
from chainer_acvae.training import saved


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", evaluate)
    add_run_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print every metric as JSON")
    parser = add_command(commands, "export", export)
    parser.add_argument("run", metavar="RUN", help="a run folder, a model.h5, or pretrained")
    parser.add_argument("-o", "--out", type=Path, required=True, help=".safetensors, .onnx or .npz")
    parser.add_argument("--part", choices=PARTS, help="one network alone (default: all)")
    add_network_flag(parser)
    for name, command, picture in ("sample", sample, "samples"), ("transfer", transfer, "transfer"):
        parser = add_command(commands, name, command)
        add_run_arguments(parser)
        drawn = "of the picture (default: 0)"
        if name == "transfer":
            drawn += f"; with FILE, it {apply.SEED_HELP}"
        parser.add_argument("--seed", type=seed, help=drawn)
        parser.add_argument("-o", "--out", type=Path, help=f"(default: ./{picture}.png)")
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help=f"rows to decode under --to; -o is then {apply.OUTPUT_HELP} (default: ./transfer.csv, "
        "or ./transfer.npz for images and signals)",
    )
    swapped = "the nuisance value to give FILE's rows; with several, COLUMN=VALUE for each"
    parser.add_argument("--to", action="append", metavar="VALUE", help=swapped)
    shifted = "our addition: add only the decoded change to each row; keeps more, and hides less"
    parser.add_argument("--shift", action="store_true", help=shifted)
    apply.add_row_flags(parser)


def evaluate(arguments: argparse.Namespace) -> None:
    """Measure a saved model on its test set."""
    model, dataset = saved.open_run(arguments.run, arguments.device, network_of(arguments))
    metrics = saved.evaluate(model, dataset)
    if arguments.json:
        print(json.dumps(metrics, indent=2))
    else:
        print_summary(model, metrics)


def export(arguments: argparse.Namespace) -> None:
    """Write a model as safetensors, ONNX or Chainer's .npz, and say how to prepare its input."""
    instructions = write(model_of(arguments), arguments.out, arguments.part)
    print(f"Wrote {arguments.out}", *instructions, sep="\n")


def sample(arguments: argparse.Namespace) -> None:
    """Draw images from the prior (Wang Fig. 4 and 5)."""
    from chainer_acvae.figures import run, save

    figure = run.sample_figure(model_of(arguments), arguments.seed or 0)
    print("Wrote", save(figure, arguments.out or Path("samples.png")))


def transfer(arguments: argparse.Namespace) -> None:
    """Decode a file's rows under another nuisance value; with no file, draw Wang Fig. 3."""
    if arguments.file:
        return apply.transfer_file(arguments)
    if arguments.to is not None or arguments.keep or arguments.mean or arguments.shift:
        raise AcvaeError("--to, --keep, --mean and --shift need a FILE: acvae transfer RUN FILE")

    from chainer_acvae.figures import run, save

    if not model_of(arguments).schema.image_shape:
        raise AcvaeError("this run's data are not images: give acvae transfer RUN FILE --to VALUE")
    model, dataset = saved.open_run(arguments.run, arguments.device, network_of(arguments))
    figure = run.transfer_figure(model, dataset.test, arguments.seed or 0)
    print("Wrote", save(figure, arguments.out or Path("transfer.png")))
