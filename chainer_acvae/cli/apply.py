"""acvae encode and predict, and the part of transfer that takes a file"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from chainer_acvae.cli.common import (
    READING_FORMS,
    READING_HELP,
    Commands,
    add_command,
    add_run_arguments,
    model_of,
    seed,
)
from chainer_acvae.core import READING, AcvaeError, counted, flag, items, listed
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
    from chainer_acvae.data.output import joined

    encoding = _opened(model_of(arguments), arguments)
    _write(encoding, arguments, (joined(rows.kept, {"z": rows.z}) for rows in encoding))


def predict(arguments: argparse.Namespace) -> None:
    """Write a supervised model's prediction for each row of a file."""
    from chainer_acvae.data.output import joined
    from chainer_acvae.inference.serving import predictions

    model = model_of(arguments)
    model.require("predictor")
    encoding = _opened(model, arguments)
    _write(
        encoding, arguments, (joined(rows.kept, predictions(model, rows.z)) for rows in encoding)
    )


def transfer_file(arguments: argparse.Namespace) -> None:
    from chainer_acvae.data.output import joined
    from chainer_acvae.inference.transfer import Transfer

    model = model_of(arguments)
    if arguments.to is None:
        raise AcvaeError(f"give --to, with the value of {model.schema.nuisance.name!r} to swap in")
    default = "transfer.npz" if model.method.layouts.x.shape else "transfer.csv"
    arguments.out = arguments.out or Path(default)
    to = arguments.to[-1]
    if model.schema.other_nuisances:
        to = dict(given.partition("=")[::2] for given in arguments.to)
    transfer = Transfer(model, to, 1, arguments.shift)
    encoding = _opened(model, arguments, arguments.shift)
    renamed: dict[str, str] = {}

    def parts() -> "Iterator[Part]":
        for rows, result in transfer.parts(encoding):
            renamed.update({name: f"original_{name}" for name in rows.kept if name in result})
            unchanged = {name: values for name, values in rows.kept.items() if name not in renamed}
            originals = {new: rows.kept[name] for name, new in renamed.items()}
            yield joined(joined(unchanged, originals), result)

    _write(encoding, arguments, parts())
    if renamed:
        print(f"Kept {listed([f'{old} as {new}' for old, new in renamed.items()])}.")
    for note in transfer.notes():
        print(note, file=sys.stderr)


def _opened(model: Model, arguments: argparse.Namespace, needs_s: bool = False) -> "Encoding":
    from chainer_acvae.data import output
    from chainer_acvae.data.readers import files
    from chainer_acvae.inference.serving import Encoding

    given = {name: value for name in READING if (value := getattr(arguments, name))}
    reading, schema = model.config.replace(**given), model.schema
    inputs = [arguments.file, arguments.run, *model.config.files, reading.samples]
    output.check_destination(arguments.out, inputs)
    # The sample sheet of the training file is opened only for what this file lacks.
    wanted = [name for name in items(arguments.keep) if "*" not in name]
    wanted += [column.name for column in schema.nuisances if needs_s or model.encoding_takes_s]
    features = [column.name for column in schema.features]
    source = files.open_file(
        arguments.file, reading, None if arguments.samples else wanted, features
    )
    options = arguments.mean, arguments.seed, arguments.keep, reading, arguments.noise
    return Encoding(model, source, *options)


def _write(encoding: "Encoding", arguments: argparse.Namespace, parts: "Iterator[Part]") -> None:
    from chainer_acvae.data import output

    output.write(arguments.out, parts)
    for note in encoding.notes():
        print(note, file=sys.stderr)
    if arguments.mean and encoding.model.has_noise:
        print(MEAN_WARNING, file=sys.stderr)
    print(f"Wrote {counted(encoding.rows, 'row')} to {arguments.out}")
