"""acvae train"""

import argparse

from chainer_acvae.cli.common import Commands, add_command, add_setting, network_of, settings_of
from chainer_acvae.cli.console import Console, print_summary
from chainer_acvae.core import SETTINGS, WEIGHTS, Config
from chainer_acvae.folders.single import train_and_draw
from chainer_acvae.methods import METHODS
from chainer_acvae.training.saved import evaluate

TITLES = {
    "model": "model (Moyer's methods and data bring their own defaults, and so do your own data)",
    "training": "training",
    "data": "data",
}


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train", train)
    parser.add_argument(
        "--out", help="the run folder (default: under runs/, named by the settings)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on with the run in --out; more --epochs extend it"
    )
    for key, title in TITLES.items():
        group = parser.add_argument_group(title)
        for name in settings_of(key):
            default = getattr(Config, name)
            shown = f" (default: {default})" if default or name in (*WEIGHTS, "seed") else ""
            methods = {"choices": list(METHODS), "metavar": None} if name == "method" else {}
            add_setting(group, name, "{}" + shown, **methods)


def train(arguments: argparse.Namespace) -> None:
    """Train a model. The defaults are the experiment of Wang et al."""
    given = {name: getattr(arguments, name, None) for name in SETTINGS.values()}
    given["network"] = network_of(arguments)
    options = {name: value for name, value in given.items() if value is not None}
    run = train_and_draw(arguments.out, options, arguments.resume, Console())
    history, files = run.training.history, ["model.h5"]
    if history:
        metrics = history[-1]
        files += ["metrics.json", *(picture.name for picture in run.pictures)]
    if run.model.alignment or not history:
        metrics = evaluate(run.model, run.training.dataset)
    print(f"\nIn {run.folder}: {', '.join(files)}")
    if run.model.maps_by_group:
        print("Encoding needs the nuisance.")
    print_summary(run.model, metrics)
