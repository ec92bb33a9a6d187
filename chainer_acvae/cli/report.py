"""acvae report"""

import argparse
from pathlib import Path

from chainer_acvae.cli.common import Commands, add_command


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "report", report)
    parser.add_argument(
        "folders", metavar="DIR", type=Path, nargs="+", help="holds run folders, or a runs.csv"
    )
    parser.add_argument("--out", type=Path, help="(default: DIR/report)")


def report(arguments: argparse.Namespace) -> None:
    """Tabulate and draw finished runs, and judge the papers' claims on the papers' own."""
    from chainer_acvae.experiments.report import write_report

    pages, runs = write_report(arguments.folders, arguments.out or arguments.folders[0] / "report")
    print(f"Wrote runs.csv, with {runs} run(s), beside {' and '.join(map(str, pages))}.")
