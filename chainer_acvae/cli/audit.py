"""acvae audit"""

import argparse
import functools
from pathlib import Path

from tqdm import tqdm

from chainer_acvae.cli.common import Commands, add_command, add_run_arguments, seed


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "audit", audit)
    add_run_arguments(parser)
    parser.add_argument("--seed", type=seed, default=0, help="other noise and rows (default: 0)")
    parser.add_argument("-o", "--out", type=Path, help="a folder for the results (default: RUN)")


def audit(arguments: argparse.Namespace) -> None:
    """Train new adversaries on a model's codes, to find what still leaks."""
    # scikit-learn and Matplotlib would delay every other command.
    from chainer_acvae.auditing.table import table
    from chainer_acvae.experiments import auditing

    bar = functools.partial(tqdm, unit=" adversaries", disable=None, leave=False)
    found = auditing.audit_run(
        arguments.run, arguments.out, seed=arguments.seed, device=arguments.device, progress=bar
    )
    print(table(found), end="\n\n")
    folder = auditing.audit_folder(arguments.run, arguments.out)
    print(f"In {folder}: {', '.join(auditing.FILES)}\n")
    print(found["verdict"])
