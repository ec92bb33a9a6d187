"""The `acvae` command. Each module here adds its subcommands: they parse, call and print."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from chainer_acvae import interrupts
from chainer_acvae.core import AcvaeError, __version__

with interrupts.held_back():
    from chainer_acvae.cli import align, apply, audit, saved, sweep, train, tune, verify

MODULES = (train, verify, apply, saved, audit, align, tune, sweep)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise AcvaeError(f"{message} (see {self.prog} --help)")


def _run(argv: Sequence[str] | None) -> int:
    parser = Parser(prog="acvae", description="Invariant representations from autoencoders.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in MODULES:
        module.add_commands(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' labels may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments, extra = parser.parse_known_args(argv)
    # Python 3.11's argparse misses an optional FILE that follows a flag.
    if extra and not extra[0].startswith("-") and getattr(arguments, "file", "") is None:
        arguments.file = Path(extra.pop(0))
    if extra:
        raise AcvaeError(f"unrecognized arguments: {' '.join(extra)} (see --help)")
    return arguments.command(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with interrupts.never_lost():
            return _run(argv)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except (AcvaeError, OSError) as error:
        return _fail(str(error), 2)
    except MemoryError as error:
        return _fail(f"out of memory: {error}", 2)
    except KeyboardInterrupt:
        return _fail(interrupts.MESSAGE, 130)


def _fail(message: str, status: int) -> int:
    print("error:", *message.split(), file=sys.stderr)
    return status
