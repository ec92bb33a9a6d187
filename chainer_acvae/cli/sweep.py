"""acvae sweep, and acvae report"""

import argparse
import functools
from pathlib import Path

from chainer_acvae.cli.common import Commands, add_command, add_worker_flags
from chainer_acvae.core import AcvaeError, Config
from chainer_acvae.sweeps import cluster
from chainer_acvae.sweeps import sweep as scheduling
from chainer_acvae.sweeps.grid import read_grid
from chainer_acvae.sweeps.worker import is_finished


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "sweep", sweep)
    parser.add_argument("grid", metavar="GRID", help="wang, moyer, or a TOML file")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="(default: runs)")
    add_worker_flags(parser)
    parser.add_argument("--device", default="auto", help="auto (default), cpu, or a GPU's number")
    parser.add_argument("--epochs", type=int, metavar="N", help="train every run for N epochs")
    parser.add_argument("--list", action="store_true", help="only list the runs that are left")

    parser = add_command(commands, "report", report)
    parser.add_argument(
        "folders", metavar="DIR", type=Path, nargs="+", help="holds run folders, or a runs.csv"
    )
    parser.add_argument("--out", type=Path, help="(default: DIR/report)")


def sweep(arguments: argparse.Namespace) -> int:
    """Train a grid of runs. Finished ones are skipped, and interrupted ones go on."""
    cluster.check_workers(arguments.workers)
    device = Config(device=arguments.device).device
    overrides = {} if arguments.epochs is None else {"epochs": arguments.epochs}
    if device != "auto":
        overrides["device"] = device
    planned = read_grid(arguments.grid, **overrides)
    scheduling.refuse_changed_data(planned, arguments.out)
    jobs = [job for job in planned if not is_finished(job, arguments.out / job.name)]
    tally = f"{len(planned) - len(jobs)} finished, {len(jobs)} to go"
    print(f"{len(planned)} runs in {arguments.out}: {tally}.", flush=True)
    if arguments.list or not jobs:
        print(*(job.name + "\n" for job in jobs), sep="", end="")
        return 0

    say = functools.partial(print, flush=True)
    failures, device = 0, "cpu" if all(job.config.device == "cpu" for job in jobs) else device
    with cluster.slots_for(arguments.scheduler, arguments.workers, device, say) as slots:
        for number, (job, failure) in enumerate(scheduling.sweep(jobs, arguments.out, slots), 1):
            failures += bool(failure)
            outcome = f"FAILED: {failure}" if failure else "done"
            print(f"[{number}/{len(jobs)}] {job.name}: {outcome}", flush=True)
    if failures:
        raise AcvaeError(
            f"{failures} of {len(jobs)} runs failed; mend the cause, and repeat the command"
        )
    return 0


def report(arguments: argparse.Namespace) -> None:
    """Tabulate and draw finished runs, and judge the papers' claims on the papers' own."""
    from chainer_acvae.reporting.report import write_report

    out = arguments.out or arguments.folders[0] / "report"
    pages, runs = write_report(arguments.folders, out, print)
    print(f"Wrote runs.csv, with {runs} run(s), beside {' and '.join(map(str, pages))}.")
