"""What several commands share."""

import argparse
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from chainer_acvae.core import ABOUT, AcvaeError, flag
from chainer_acvae.core.config import NETWORKS
from chainer_acvae.core.errors import blaming
from chainer_acvae.inference.model import Model, load

Commands: TypeAlias = argparse._SubParsersAction


def add_command(
    commands: Commands, name: str, command: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """A subcommand whose help is its function's docstring."""
    # No abbreviations: a new flag would break the scripts that use one.
    parser = commands.add_parser(
        name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
    )
    parser.set_defaults(command=command)
    return parser


def add_setting(
    parser: argparse._ActionsContainer, name: str, meaning: str = "{}", **changes: Any
) -> None:
    """The flag of one of `Config`'s fields. In `meaning`, {} stands for the field's own."""
    words = meaning.format(ABOUT[name]["meaning"]).replace("%", "%%")
    parser.add_argument(
        flag(name), dest=name, help=words, **ABOUT[name]["form"].for_argparse | changes
    )


def settings_of(group: str) -> list[str]:
    return [name for name, about in ABOUT.items() if about["group"] == group]


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, a model.h5, or pretrained")
    parser.add_argument("--device", default="cpu", help="cpu (default), auto, or a GPU's number")
    add_network_flag(parser)


def add_network_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "what makes the run's networks, if they are your own"
    parser.add_argument("--network", metavar="FILE.py:FUNCTION", help=meaning)


def network_of(arguments: argparse.Namespace) -> Any:
    """Only the command line can name code to run. No stored file does."""
    if (given := arguments.network) is None or given in NETWORKS:
        return given
    file, _, name = given.rpartition(":")
    if not (file.endswith(".py") and name):
        raise AcvaeError(f"--network must be mlp, conv or FILE.py:FUNCTION, not {given!r}")
    if not (path := Path(file).expanduser()).is_file():
        raise AcvaeError(f"there is no file {file}")
    sys.path.append(str(path.resolve().parent))  # for the files beside it that it imports
    with blaming(f"running {file} failed"):
        function = runpy.run_path(str(path)).get(name)
    if not callable(function):
        raise AcvaeError(f"{file} has no function {name!r}")
    return function


def model_of(arguments: argparse.Namespace) -> Model:
    return load(arguments.run, getattr(arguments, "device", "cpu"), network=network_of(arguments))


def add_worker_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="(default: one per GPU, or core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, 0 or more, not {text!r}")
    return int(text)
