"""acvae train"""

import argparse
from typing import Any

from chainer_acvae.cli.common import READING_FORMS, READING_HELP, Commands, add_command, network_of
from chainer_acvae.cli.console import Console, print_summary
from chainer_acvae.core import CHOICES, SETTINGS, WEIGHTS, Config, flag
from chainer_acvae.experiments.single import train_and_draw
from chainer_acvae.methods import METHODS
from chainer_acvae.nn import KINDS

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
        "layers": "hidden layers of the encoders, decoders and adversary; not of a predictor, "
        "nor of xie's adversary",
        "network": "mlp, as in the papers; conv, our addition, for signals and images; "
        "or FILE.py:FUNCTION, which makes your own",
    },
    "training": {
        "epochs": "passes over the training set",
        "batch_size": "rows per step",
        "learning_rate": "Adam's step size",
        "seed": "seed of the weights, the batch order and the noise",
        "dtype": "precision",
        "engine": "stock is plain Chainer, and fused gives its bits faster; portable, "
        "our addition, gives other bits, which are the same on every machine",
        "device": "auto, cpu, or a GPU's number",
        "threads": "these change the bits, except on the portable engine (default: all)",
    },
    "data": {
        "data": "adult, german; a table; arrays in .npz, .mat or HDF5; or a folder of IDX files",
        "nuisance": "what the codes should not show; repeat it for several",
        "target": "what a supervised method predicts; never an input",
        "ignore": "columns to leave out, such as identifiers: id,name or 'note*'",
        "kinds": "choose a column's likelihood: " + ", ".join(KINDS),
        "missing": "drop a row that lacks a feature, or fill in the mean or commonest category",
        **READING_HELP,
        "test_data": "the test set (default: 20%% of the rows, by --seed)",
        "split_by": "hold out whole groups of this column, such as subjects",
        "validation": "for tuning: measure on 20%% of the training rows, and never on the test set",
    },
}
FORMS: dict[str, dict[str, Any]] = {  # of the flags whose defaults do not show what they take
    **{name: {"choices": known} for name, known in {**CHOICES, "method": list(METHODS)}.items()},
    **dict.fromkeys(("data", "test_data"), {"metavar": "FILE"}),
    **dict.fromkeys(("target", "split_by"), {"metavar": "COLUMN"}),
    "nuisance": {"action": "append", "metavar": "COLUMN"},
    "ignore": {"action": "extend", "nargs": "+", "metavar": "COLUMNS"},
    "kinds": {"action": "extend", "nargs": "+", "metavar": "COLUMN=KIND"},
    **READING_FORMS,
    "network": {"metavar": "NAME"},
    "threads": {"type": int, "metavar": "N"},
    "validation": {"action": "store_true", "default": None},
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
            kind = type(default := getattr(Config, name))
            form = FORMS.get(name, {"type": kind, "metavar": {int: "N", float: "X"}.get(kind)})
            shown = f" (default: {default})" if default or name in (*WEIGHTS, "seed") else ""
            group.add_argument(flag(name), dest=name, help=meaning + shown, **form)


def train(arguments: argparse.Namespace) -> None:
    """Train a model. The defaults are the experiment of Wang et al."""
    given = {name: getattr(arguments, name, None) for name in SETTINGS.values()}
    given["network"] = network_of(arguments)
    options = {name: value for name, value in given.items() if value is not None}
    training, folder, pictures = train_and_draw(arguments.out, options, arguments.resume, Console())
    print()
    print_summary(training.config, training.history[-1])
    print(f"In {folder}: model.h5, metrics.json, {', '.join(p.name for p in pictures)}")
