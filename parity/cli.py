"""`python -m parity`: parses, calls and prints."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from parity.cases.export import export
from parity.cases.files import SUFFIXES, VECTORS, Case, case_paths, matching, read_case
from parity.cases.suite import suite
from parity.checking.declaration import merged
from parity.checking.declared_case import declared_for_cases
from parity.checking.report import strict_json
from parity.checking.selftest import selftest
from parity.checking.survey import survey
from parity.checking.trace import compare_traces
from parity.errors import ParityError
from parity.mistakes import CATALOGUE, CONSTANTS, LIVE_ONLY
from parity.mistakes.choices import CHOICES
from parity.whole_run import bands
from parity.whole_run.judgement import Judgement
from parity.whole_run.loader import check_loader

JSON_VERSION = 1
EXIT_CODES = {"pass": 0, "fail": 1, "partial": 3}
BAD_INPUT = 2
MOST_STEPS, EPOCH = 100, 600


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ParityError(f"{message} (see {self.prog} --help)")


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(strict_json({"version": JSON_VERSION, **content}), indent=2))


def list_command(args: argparse.Namespace) -> int:
    rows: list[dict[str, Any]]
    if args.mistakes:
        known = [*CATALOGUE, *CONSTANTS, *CHOICES, *LIVE_ONLY]
        rows = [{"name": m.name(), "diagnosis": m.diagnosis(), "cure": m.cure} for m in known]
        lines = [f"{row['name']}\n  {row['diagnosis']}\n  Cure: {row['cure']}" for row in rows]
    else:
        cases = [read_case(path) for path in case_paths(*args.case, folder=args.cases)]
        rows = [{"name": c.name, "purpose": c.purpose, "settings": c.settings} for c in cases]
        lines = [f"{case.name:34}{case.purpose}" for case in cases]
        if len(cases) == 1:
            lines += contents(cases[0])
    if args.json:
        print_json({"mistakes" if args.mistakes else "cases": rows})
    else:
        print("\n".join(lines))
    return 0


def contents(case: Case) -> list[str]:
    return [
        f"settings {json.dumps(case.settings)}",
        *(f"given    {name:42}{value.shape}" for name, value in case.inputs.items()),
        *(
            f"expected {name:42}{value.shape!s:12}within {case.tolerances[name]:.1e}"
            for name, value in case.expected.items()
        ),
    ]


def setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write SETTING=VALUE, not {text}")
    try:
        return key.replace("-", "_"), json.loads(value)
    except json.JSONDecodeError:
        return key.replace("-", "_"), value


def declared_choice(text: str) -> dict[str, Any]:
    key, value = setting(text)
    name, _, part = key.partition(".")
    return {name: {part: value} if part else value}


def recordings(args: argparse.Namespace) -> Iterable[Case]:
    if not 1 <= args.steps <= MOST_STEPS:
        raise ParityError(f"--steps must be from 1 to {MOST_STEPS}, not {args.steps}")
    try:
        from parity.recording import recorder  # late, because checking must work without Chainer
    except ImportError as error:
        raise ParityError(f"recording needs chainer-acvae to be installed: {error}") from error
    if args.run:
        return [recorder.record_run(args.run, args.steps)]
    if args.config is not None:
        return [recorder.record_configuration(dict(args.config), args.steps)]
    cases = {case.name: case for case in suite()}
    return (recorder.record(cases[name]) for name in matching(cases, args.case or ["*"]))


def export_command(args: argparse.Namespace) -> int:
    own_case = args.run or args.config is not None
    if own_case and args.case:
        raise ParityError("--case picks committed cases; it does not go with --config or --run")
    cases = recordings(args) if own_case or args.record else case_paths(*args.case)
    paths = export(cases, args.folder, args.overwrite, SUFFIXES[args.format])
    print(f"wrote {paths[0]}" if len(paths) == 1 else f"wrote {len(paths)} cases to {args.folder}")
    return 0


def bits_command(args: argparse.Namespace) -> int:
    if args.compare:
        if args.config is not None:
            raise ParityError("--config does not go with --compare: the trace has its settings")
        comparison = compare_traces(args.folder, args.compare)
        print("\n".join(comparison.lines))
        return EXIT_CODES[comparison.verdict]
    steps = EPOCH if args.steps is None else args.steps
    if not 0 <= steps <= 10 * EPOCH:
        raise ParityError(f"--steps must be from 0 to {10 * EPOCH}, not {steps}")
    if args.trace is not None and not 1 <= args.trace <= 100 * EPOCH:
        raise ParityError(f"--trace must be from 1 to {100 * EPOCH}, not {args.trace}")
    from parity.recording import bits  # late, as in `recordings`

    config = bits.configure(dict(args.config or ()))
    if args.folder.exists() and any(args.folder.iterdir()):
        raise ParityError(f"{args.folder} is not empty: name a new folder")
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.trace:
        bits.trace_step(args.folder, config, args.trace)
        print(f"wrote the trace of step {args.trace} to {args.folder}")
    else:
        print(f"{bits.write_inputs(args.folder, config, steps)}  {args.folder / 'weights.bin'}")
    return 0


def check_command(args: argparse.Namespace) -> int:
    declaration = merged(args.declare)
    declared_for_cases(declaration)
    result = survey(args.answers, args.case, args.cases, **declaration)
    if args.json:
        reports = [report.as_json() for report in result.reports]
        print_json({"verdict": result.verdict, "unanswered": result.unanswered, "cases": reports})
    else:
        print(result)
    return 0 if result.verdict == "partial" and args.allow_partial else EXIT_CODES[result.verdict]


def announce(judgement: Judgement, as_json: bool) -> int:
    if as_json:
        print_json(judgement.as_json())
    else:
        print(judgement)
    return EXIT_CODES[judgement.verdict]


def loader_command(args: argparse.Namespace) -> int:
    return announce(check_loader(args.epochs), args.json)


def curves_command(args: argparse.Namespace) -> int:
    return announce(bands.check_curves(args.table, args.weight), args.json)


def bands_command(args: argparse.Namespace) -> int:
    print("\n".join(bands.table(args.weight)))
    return 0


def selftest_command(args: argparse.Namespace) -> int:
    evidence = selftest([read_case(path) for path in case_paths()], every_case=args.every_case)
    verdict = "fail" if evidence.faults else "pass"
    if args.json:
        print_json({"verdict": verdict, **dataclasses.asdict(evidence)})
    else:
        print(evidence)
    return EXIT_CODES[verdict]


def parser() -> Parser:
    root = Parser(prog="python -m parity", description="Is a port the same model, and if not, why?")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, summary: str) -> Parser:
        sub = commands.add_parser(
            name, help=summary, description=summary, prog=f"{root.prog} {name}", allow_abbrev=False
        )
        sub.set_defaults(handler=handler)
        return sub

    listing = command("list", list_command, "name the cases, or show the tensors of one")
    exporting = command("export", export_command, "copy the committed cases, or record new ones")
    checking = command("check", check_command, "compare a port's answers with their cases")
    loader = command("loader", loader_command, "check two epochs of a port's MNIST batches")
    curves = command("curves", curves_command, "judge a port's learning curves against the bands")
    banding = command("bands", bands_command, "print each epoch's bands, as CSV")
    bits = command("bits", bits_command, "help a port to reach the portable hash, bit for bit")
    testing = command(
        "selftest", selftest_command, "show that the tolerances tell right from wrong"
    )

    listing.add_argument("--mistakes", action="store_true", help="list the known mistakes instead")
    testing.add_argument("--every-case", action="store_true", help="leave mistakes out in them all")
    exporting.add_argument("folder", type=Path)
    source = exporting.add_mutually_exclusive_group()
    source.add_argument("--record", action="store_true", help="record the committed cases anew")
    source.add_argument(
        "--config",
        nargs="*",
        type=setting,
        metavar="SETTING=VALUE",
        help="record real batches; the defaults are the paper's size on MNIST",
    )
    source.add_argument("--run", type=Path, help="record from a saved run's weights and data")
    exporting.add_argument(
        "--steps", type=int, default=3, help="for --config and --run (default 3)"
    )
    exporting.add_argument("--overwrite", action="store_true", help="replace files that differ")
    exporting.add_argument("--format", choices=SUFFIXES, default="hdf5", help="(default hdf5)")
    bits.add_argument("folder", type=Path, help="a new folder; for --compare, that of a trace")
    job = bits.add_mutually_exclusive_group()
    job.add_argument(
        "--steps", type=int, help=f"write a port's inputs and weights (default {EPOCH}, one epoch)"
    )
    job.add_argument("--trace", type=int, metavar="STEP", help="write every tensor of one step")
    job.add_argument(
        "--compare", type=Path, metavar="PORT", help="find where a port's trace differs first"
    )
    bits.add_argument(
        "--config",
        nargs="*",
        type=setting,
        metavar="SETTING=VALUE",
        help="settings to change in the README's run, such as seed=1 or method=vib data=german",
    )
    checking.add_argument("answers", type=Path, help="CASE.npz, .h5 or .safetensors, or a folder")
    checking.add_argument("--allow-partial", action="store_true", help="exit 0 on a partial pass")
    checking.add_argument(
        "--declare",
        nargs="+",
        action="extend",
        default=[],
        type=declared_choice,
        metavar="SETTING=VALUE",
        help="where the port means to differ from the paper, as in activation=relu",
    )
    loader.add_argument("epochs", type=Path, help="arrays epoch1/x, epoch1/s, epoch2/x, epoch2/s")
    curves.add_argument(
        "table", type=Path, help="CSV or .jsonl: epoch, elbo, kl, adversary_accuracy"
    )
    for sub in (curves, banding):
        sub.add_argument(
            "--lambda",
            dest="weight",
            type=float,
            choices=bands.LAMBDAS,
            required=True,
            help="of the run, which is --cond full",
        )
    for sub in (listing, exporting, checking):
        sub.add_argument(
            "--case",
            action="append",
            default=[],
            metavar="PATTERN",
            help="only cases with such names, as in 'wang-*-float32'; may be repeated",
        )
    for sub in (listing, checking):
        sub.add_argument(
            "--cases",
            type=Path,
            default=VECTORS,
            metavar="FOLDER",
            help="a folder of exported cases",
        )
    for sub in (listing, checking, loader, curves, testing):
        sub.add_argument("--json", action="store_true", help="print JSON")
    return root


def guarded(command: Callable[[], int]) -> int:
    """Turn bad input into one line and an exit code."""
    try:
        return command()
    except BrokenPipeError:  # the reader, such as head, has seen enough
        sys.stdout = None
        return BAD_INPUT
    except (ParityError, OSError, MemoryError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return BAD_INPUT


def main(argv: list[str] | None = None) -> int:
    def dispatch() -> int:
        args = parser().parse_args(argv)
        return args.handler(args)

    return guarded(dispatch)
