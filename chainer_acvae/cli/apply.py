"""acvae encode and predict, and the part of transfer that takes a file"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chainer_acvae.cli.common import (
    READING_FORMS,
    READING_HELP,
    Commands,
    add_command,
    add_run_arguments,
    model_of,
    seed,
)
from chainer_acvae.core import READING, AcvaeError, counted, flag
from chainer_acvae.inference.model import Model

if TYPE_CHECKING:  # each command imports these itself: Arrow and pandas would delay the others
    from chainer_acvae.data.output import Part
    from chainer_acvae.inference.serving import Encoding

OUTPUT_HELP = "a .csv, .tsv, .parquet or .npz file"
MEAN_WARNING = (
    "Warning: posterior means leak more of the nuisance than sampled codes do, and the "
    "training bound does not cover them; `acvae audit` measures both."
)


def add_commands(commands: Commands) -> None:
    for name, command in (("encode", encode), ("predict", predict)):
        parser = add_command(commands, name, command)
        add_run_arguments(parser)
        parser.add_argument("file", type=Path, metavar="FILE", help="a table, arrays or IDX images")
        parser.add_argument("-o", "--out", type=Path, required=True, help=OUTPUT_HELP)
        parser.add_argument("--seed", type=seed, default=0, help="of the noise (default: 0)")
        add_row_flags(parser)


def add_row_flags(parser: argparse.ArgumentParser) -> None:
    kept = "columns to copy from FILE, such as identifiers: id,name"
    parser.add_argument("--keep", action="append", default=[], metavar="COLUMNS", help=kept)
    parser.add_argument("--mean", action="store_true", help="use posterior means, which leak more")
    by_row = "row gives a row the same code whatever is sent with it (default: batch)"
    parser.add_argument("--noise", choices=("batch", "row"), default="batch", help=by_row)
    for name in READING:
        meaning = f"{READING_HELP[name]} (default: as in training)"
        parser.add_argument(flag(name), help=meaning, **READING_FORMS[name])


def encode(arguments: argparse.Namespace) -> None:
    """Write a code for each row of a file, in order."""
    _write(model_of(arguments), arguments, lambda z, encoding: {"z": z})


def predict(arguments: argparse.Namespace) -> None:
    """Write a supervised model's prediction for each row of a file."""
    from chainer_acvae.inference import serving

    model = model_of(arguments)
    model.require("predictor")
    _write(model, arguments, lambda z, encoding: serving.predictions(model, z))


def transfer_file(arguments: argparse.Namespace) -> None:
    from chainer_acvae.inference import serving

    model = model_of(arguments)
    if arguments.to is None:
        raise AcvaeError(f"give --to, with the value of {model.schema.nuisance.name!r} to swap in")
    default = "transfer.npz" if model.method.layouts.x.shape else "transfer.csv"
    arguments.out = arguments.out or Path(default)
    to = arguments.to[-1]
    if model.schema.other_nuisances:
        to = dict(given.partition("=")[::2] for given in arguments.to)
    swap = serving.Swap(model, to, 1, "--to")
    _write(model, arguments, lambda z, encoding: swap.columns(z, encoding.source))


def _write(
    model: Model, arguments: argparse.Namespace, result: "Callable[[Any, Encoding], Part]"
) -> None:
    from chainer_acvae.data import output
    from chainer_acvae.data.readers import files
    from chainer_acvae.inference import serving

    config, out = model.config, arguments.out
    output.check_destination(out, [arguments.file, arguments.run, config.data, config.test_data])
    given = {name: value for name in READING if (value := getattr(arguments, name))}
    reading = config.replace(**given)
    source = files.open_file(arguments.file, reading)
    options = arguments.mean, arguments.seed, arguments.keep, reading.na_values, arguments.noise
    encoding = serving.Encoding(model, source, *options)
    output.write(out, (output.joined(kept, result(z, encoding)) for z, kept in encoding))
    for note in encoding.notes():
        print(note, file=sys.stderr)
    if arguments.mean and model.has_noise:
        print(MEAN_WARNING, file=sys.stderr)
    print(f"Wrote {counted(encoding.rows, 'row')} to {out}")
