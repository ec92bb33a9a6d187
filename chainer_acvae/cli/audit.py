"""acvae audit"""

import argparse
import functools
from pathlib import Path

from tqdm import tqdm

from chainer_acvae.cli.common import (
    Commands,
    add_command,
    add_run_arguments,
    add_setting,
    network_of,
    seed,
)
from chainer_acvae.core import READING, AcvaeError, Config

OF_A_FILE = ("nuisance", "target", "ignore", "kinds", "missing", "split_by", *READING)


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "audit", audit)
    add_run_arguments(parser)
    parser.add_argument("--seed", type=seed, default=0, help="other noise and rows (default: 0)")
    parser.add_argument("-o", "--out", type=Path, help="a folder for the results (default: RUN)")
    meaning = "score on this file's rows, which no choice may have seen"
    parser.add_argument("--test-data", metavar="FILE", help=meaning)
    meaning = "leave out the patient adversaries, and so miss what takes long to learn"
    parser.add_argument("--quick", action="store_true", help=meaning)
    group = parser.add_argument_group("where RUN is a file of codes, from any tool")
    meaning = "their columns, such as 'z*', where the file also has the raw features"
    group.add_argument("--codes", action="append", default=[], metavar="COLUMNS", help=meaning)
    for name in OF_A_FILE:
        add_setting(group, name)


def audit(arguments: argparse.Namespace) -> None:
    """Train new adversaries on a model's codes, or a file's: what leaks, and what is kept?"""
    # scikit-learn and Matplotlib would delay every other command.
    from chainer_acvae.auditing.table import summary
    from chainer_acvae.auditing.whole import Options
    from chainer_acvae.folders import auditing

    bar = functools.partial(tqdm, unit=" adversaries", disable=None, leave=False)
    given = {name: value for name in OF_A_FILE if (value := getattr(arguments, name)) is not None}
    run, out, fresh = arguments.run, arguments.out, arguments.test_data
    options, device = Options(arguments.seed, arguments.quick, bar), arguments.device
    notes: list[str] = []
    if "nuisance" in given:
        config = Config(data=run, test_data=fresh, cond="partial", seed=arguments.seed, **given)
        found = auditing.audit_file(config, arguments.codes, out, options, notes.append)
        fresh = None
    elif (
        given.keys() - set(READING if fresh else ())
        or arguments.codes
        or Path(run).suffix in (".csv", ".tsv", ".parquet", ".npz")
    ):
        raise AcvaeError("to audit a file of codes, name its --nuisance; a run knows its own data")
    elif fresh:
        found = auditing.audit_fresh_rows(
            run, Path(fresh), given, out, options, device, notes.append, network_of(arguments)
        )
    else:
        found = auditing.audit_run(run, out, options, device, network_of(arguments))
    print(found["verdict"], summary(found), sep="\n\n", end="\n\n")
    for note in notes:
        if note not in found["verdict"]:
            print(note)
    others = ", ".join(name for name in auditing.FILES if name != auditing.TEXT)
    folder = auditing.audit_folder(run, out, fresh)
    print(f"Every score is in {folder / auditing.TEXT}. Beside it: {others}")
