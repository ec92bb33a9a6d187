"""acvae encode and predict, and the part of transfer that takes a file"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from chainer_acvae.cli.common import (
    Commands,
    add_command,
    add_run_arguments,
    add_setting,
    model_of,
    seed,
)
from chainer_acvae.core import READING, AcvaeError, counted, items, listed
from chainer_acvae.data.readers import names
from chainer_acvae.folders.audit_files import known_leak
from chainer_acvae.inference.model import Model

if TYPE_CHECKING:  # each command imports these itself: Arrow and pandas would delay the others
    from chainer_acvae.data.output import Part
    from chainer_acvae.inference.serving import Encoding

OUTPUT_HELP = "a .csv, .tsv, .parquet or .npz file"
SEED_HELP = "repeats the noise for the same rows; keep it secret (default: new noise each time)"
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
        parser.add_argument("--seed", type=seed, help=SEED_HELP)
        add_row_flags(parser)


def add_row_flags(parser: argparse.ArgumentParser) -> None:
    kept = "columns to copy from FILE, such as identifiers: id,name"
    parser.add_argument("--keep", action="append", default=[], metavar="COLUMNS", help=kept)
    parser.add_argument("--mean", action="store_true", help="use posterior means, which leak more")
    by_row = "with --seed, row gives a row one code whatever is sent with it (default: batch)"
    parser.add_argument("--noise", choices=("batch", "row"), default="batch", help=by_row)
    for name in READING:
        add_setting(parser, name, "{} (default: as in training)")


def encode(arguments: argparse.Namespace) -> None:
    """Write a code for each row of a file, in order."""
    from chainer_acvae.data.output import joined

    encoding = _opened(model_of(arguments), arguments)
    _write(encoding, arguments, (joined(rows.kept, {"z": rows.z}) for rows in encoding))
    verdict = known_leak(arguments.run, encoding.model, arguments.mean)
    if arguments.keep:
        verdict += (
            " Kept columns are not covered: a code and its target together can leak much more."
        )
    if revealed := list(encoding.reading.revealed_by_order()):
        verdict += (
            f" The order of the rows gives {listed(revealed)} away: shuffle them before you hand "
            "them out."
        )
    print(verdict)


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
    takes_arrays = model.schema.signal_shape or not model.schema.features
    default = "transfer.npz" if takes_arrays else "transfer.csv"
    arguments.out = arguments.out or Path(default)
    to = arguments.to[-1]
    if model.schema.other_nuisances:
        known = [column.name for column in model.schema.nuisances]
        pairs = (pair for given in arguments.to for pair in names.assignments(given, known))
        to = {names.named(column, known): value for column, value in pairs}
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
    from chainer_acvae.inference.serving import Encoding, Sampling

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
    sampling = Sampling(arguments.mean, arguments.seed, arguments.noise)
    return Encoding(model, source, sampling, arguments.keep, reading)


def _write(encoding: "Encoding", arguments: argparse.Namespace, parts: "Iterator[Part]") -> None:
    from chainer_acvae.data import output

    output.write(arguments.out, parts)
    for note in encoding.notes():
        print(note, file=sys.stderr)
    if arguments.mean and encoding.model.has_noise:
        print(MEAN_WARNING, file=sys.stderr)
    print(f"Wrote {counted(encoding.reading.rows, 'row')} to {arguments.out}")
