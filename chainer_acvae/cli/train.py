"""acvae train"""

import argparse

from chainer_acvae.cli.common import Commands, add_command
from chainer_acvae.cli.console import Console, print_summary
from chainer_acvae.cli.data_flags import add_data_flags
from chainer_acvae.config import CHOICES, SETTINGS, Config, flag
from chainer_acvae.methods import METHODS
from chainer_acvae.model import Model
from chainer_acvae.training.run import run

GROUPS = {
    "model (Moyer's methods and data bring their own defaults)": {
        "method": "censored is Wang et al.; the others are from Moyer et al.",
        "cond": "which networks are given the nuisance: encoder and decoder, decoder, neither",
        "lambda_": "weight of the invariance penalty; for Wang, of the adversary (Eq. 6)",
        "gamma": "censored: weight of the KL term (Eq. 7)",
        "beta": "vib: weight of compression (Eq. 31)",
        "alpha": "vfae: weight of the prediction loss",
        "k": "samples of z per row",
        "latent": "dimensions of z",
        "hidden": "tanh units per hidden layer",
        "layers": "hidden layers per network",
    },
    "training": {
        "epochs": "passes over the training set",
        "batch_size": "rows per step",
        "learning_rate": "Adam's step size",
        "seed": "seed of the weights, the batch order and the noise",
        "dtype": "precision",
        "engine": "both give the same bits on a CPU; stock is plain Chainer, and slower",
        "device": "auto, cpu, or a GPU's number",
    },
}


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train", train)
    parser.add_argument(
        "--out", help="the run folder (default: under runs/, named by the settings)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on with the run in --out; more --epochs extend it"
    )
    for title, settings in GROUPS.items():
        group = parser.add_argument_group(title)
        for name, meaning in settings.items():
            default = getattr(Config, name)
            choices = {**CHOICES, "method": tuple(METHODS)}.get(name)
            group.add_argument(
                flag(name),
                dest=name,
                type=type(default),
                choices=choices,
                metavar=None if choices else {int: "N", float: "X"}.get(type(default)),
                help=f"{meaning} (default: {default})",
            )
    group.add_argument(
        "--threads",
        type=int,
        metavar="N",
        help="BLAS threads, which change the bits (default: all)",
    )
    add_data_flags(parser.add_argument_group("data"))


def train(arguments: argparse.Namespace) -> None:
    """Train a model. The defaults are the experiment of Wang et al."""
    given = {name: getattr(arguments, name, None) for name in SETTINGS.values()}
    options = {name: value for name, value in given.items() if value is not None}
    with Console() as console:
        folder, training = run(arguments.out, options, arguments.resume, console)

    from chainer_acvae.figures.run import draw_run  # Matplotlib would delay the first step

    model = Model(training.method, training.dataset.schema)
    pictures = draw_run(folder.path, model, training.dataset.test, training.history)
    print()
    print_summary(training.config, training.history[-1])
    print(f"In {folder.path}: model.h5, metrics.json, {', '.join(p.name for p in pictures)}")
