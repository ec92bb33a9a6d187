"""acvae align"""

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

CREDIT = (
    "Aligning is our addition to the papers, after Balunovic, Ruoss and Vechev, "
    "Fair Normalizing Flows."
)


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "align", align)
    parser.epilog = CREDIT
    add_run_arguments(parser)
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="DIR", help="a new folder")
    meaning = "sparing leaves what the target explains (default: auto, by held-out training rows)"
    add_setting(parser, "map", meaning, default="auto")
    meaning = "noise in place of the encoder's own, as a share of the means' widest deviation"
    parser.add_argument("--blur", type=float, metavar="X", help=meaning)
    parser.add_argument("--seed", type=seed, default=0, help="other noise and rows (default: 0)")


def align(arguments: argparse.Namespace) -> None:
    """Give every group's codes one distribution, by a map that decoding undoes."""
    from chainer_acvae.folders.aligning import align_run  # scikit-learn is slow to import

    print(CREDIT, flush=True)
    bar = functools.partial(tqdm, desc="Fitting the flow", disable=None, leave=False)
    options = arguments.map, arguments.blur, arguments.seed, arguments.device
    aligned = align_run(arguments.run, arguments.out, *options, bar, network_of(arguments))
    print("\nOn training rows that the maps were not fitted to:")
    print(f"  {'map':<10}{'leak (AUC)':<16}{aligned.kept_name}")
    for name, it in aligned.scores.items():
        figures = f"{it.leak:.3f} ± {it.leak_error:.3f}   {it.kept:.3f} ± {it.kept_error:.3f}"
        mark = "   chosen" if name == aligned.kind else ""
        print(f"  {name:<10}{figures}{mark}")
    print("", *aligned.notes, sep="\n")
    needs = " Encoding needs the nuisance." if aligned.model.encoding_takes_s else ""
    print(f"Wrote {arguments.out / 'model.h5'}.{needs} `acvae audit` says what still leaks.")
