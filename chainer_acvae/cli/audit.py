"""acvae audit"""

import argparse
import functools
from pathlib import Path

from tqdm import tqdm

from chainer_acvae.cli.common import Commands, add_command, add_run_arguments, seed
from chainer_acvae.cli.train import FORMS, GROUPS
from chainer_acvae.core import READING, AcvaeError, Config, flag

OF_A_FILE = ("nuisance", "target", "ignore", "kinds", "missing", "test_data", "split_by", *READING)


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "audit", audit)
    add_run_arguments(parser)
    parser.add_argument("--seed", type=seed, default=0, help="other noise and rows (default: 0)")
    parser.add_argument("-o", "--out", type=Path, help="a folder for the results (default: RUN)")
    group = parser.add_argument_group("where RUN is a file of codes, from any tool")
    meaning = "their columns, such as 'z*', where the file also has the raw features"
    group.add_argument("--codes", action="append", default=[], metavar="COLUMNS", help=meaning)
    for name in OF_A_FILE:
        group.add_argument(flag(name), dest=name, help=GROUPS["data"][name], **FORMS[name])


def audit(arguments: argparse.Namespace) -> None:
    """Train new adversaries on a model's codes, or a file's: what leaks, and what is kept?"""
    # scikit-learn and Matplotlib would delay every other command.
    from chainer_acvae.auditing.table import table
    from chainer_acvae.experiments import auditing

    bar = functools.partial(tqdm, unit=" adversaries", disable=None, leave=False)
    given = {name: value for name in OF_A_FILE if (value := getattr(arguments, name))}
    if "nuisance" in given:
        config = Config(data=arguments.run, cond="partial", seed=arguments.seed, **given)
        found = auditing.audit_file(config, arguments.codes, arguments.out, print, bar)
    elif (
        given
        or arguments.codes
        or Path(arguments.run).suffix in (".csv", ".tsv", ".parquet", ".npz")
    ):
        raise AcvaeError("to audit a file of codes, name its --nuisance; a run knows its own data")
    else:
        found = auditing.audit_run(
            arguments.run, arguments.out, seed=arguments.seed, device=arguments.device, progress=bar
        )
    print(table(found), end="\n\n")
    folder = auditing.audit_folder(arguments.run, arguments.out)
    print(f"In {folder}: {', '.join(auditing.FILES)}\n")
    print(found["verdict"])
