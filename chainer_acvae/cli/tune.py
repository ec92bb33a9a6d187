"""acvae tune"""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from chainer_acvae.cli.common import (
    Commands,
    add_command,
    add_setting,
    add_worker_flags,
    network_of,
    seed,
    settings_of,
)
from chainer_acvae.tuning import STEPS

if TYPE_CHECKING:
    from chainer_acvae.tuning.search import Outcome

DATA = [name for name in settings_of("data") if name != "validation"]
SEARCH = "out", "max_leak", "steps", "blind", "workers", "scheduler", "certified"
MOST_ROWS = 12


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "tune", tune)
    parser.epilog = "Tuning is our addition to the papers."
    meaning = "the AUC that an adversary may reach on sampled codes; guessing gives 0.5"
    parser.add_argument("--max-leak", type=float, required=True, metavar="AUC", help=meaning)
    meaning = "a folder; the same command goes on where it stopped"
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="DIR", help=meaning)
    meaning = f"the most that each trial trains for (default: {STEPS})"
    parser.add_argument("--steps", type=int, default=STEPS, metavar="N", help=meaning)
    meaning = "try only models that can encode a row without its nuisance"
    parser.add_argument("--blind", action="store_true", help=meaning)
    meaning = "hold the 95%% bound on every adversary to the limit, not just those that are tried"
    parser.add_argument("--certified", action="store_true", help=meaning)
    parser.add_argument("--seed", type=seed, help="of the splits and the trials (default: 0)")
    parser.add_argument("--device", help="cpu (default), auto, or a GPU's number")
    add_setting(parser, "network", "{} (default: mlp)")
    add_setting(parser, "engine", "(default: portable, which is fastest for mlp)")
    add_worker_flags(parser)
    group = parser.add_argument_group("data")
    for name in DATA:
        meaning = "what the codes should keep" if name == "target" else "{}"
        add_setting(group, name, meaning, required=name == "data")


def tune(arguments: argparse.Namespace) -> int:
    """Find the codes that keep most within a limit on the leak. Exits with 1 if it is missed."""
    from chainer_acvae.sweeps import tuning  # scikit-learn is slow to import

    given = {name: getattr(arguments, name) for name in (*DATA, "seed", "device", "engine")}
    given["network"] = network_of(arguments)
    tuner = tuning.Tuner(
        **{name: getattr(arguments, name) for name in SEARCH},
        note=functools.partial(print, flush=True),
        progress=functools.partial(tqdm, unit=" adversaries", disable=None, leave=False),
    )
    tuned = tuner.tune({name: value for name, value in given.items() if value is not None})
    needs = " Encoding needs the nuisance." if tuned.model.encoding_takes_s else ""
    print("", *_table(tuned.outcome), "", sep="\n")
    print(f"In {arguments.out}: model.h5, {tuning.PLOT}, tune.json and the audit's files.{needs}")
    if target := tuned.model.schema.target:
        print(f"Codes that are tuned for {target.name} keep little else.")
    print("Encode each row once: several releases of one row add up to a larger leak.\n")
    print(tuned.audit["verdict"], *tuned.warnings, sep="\n")
    print(tuned.verdict)
    return 0 if tuned.met else 1


def _table(outcome: "Outcome") -> list[str]:
    """The candidates that no other beats on both counts, then the baselines."""
    front: list = []
    for each in sorted(outcome.candidates, key=lambda candidate: candidate.scores.leak):
        if not front or each.scores.kept > front[-1].scores.kept:
            front.append(each)
    shown = {outcome.chosen, *front[:: 1 + len(front) // MOST_ROWS]}
    rows = [
        (each.scores, f"{each}   <- chosen" if each is outcome.chosen else str(each))
        for each in sorted(shown, key=lambda candidate: candidate.scores)
    ]
    rows += [(scores, f"baseline: {name}") for name, scores in outcome.baselines.items()]
    title = f"The best trades on the validation rows. Leak is AUC; kept is {outcome.kept_name}."
    return [
        title,
        "  leak   kept",
        *(f"  {it.leak:.3f}  {it.kept:.3f}  {what}" for it, what in rows),
    ]
