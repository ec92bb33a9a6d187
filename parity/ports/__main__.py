"""Run a port: answer the cases of Wang et al., or give a saved run's test ELBO."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from parity import ParityError, case_names, load_case
from parity.checking.selftest import FRAMEWORKS
from parity.cli import Parser, guarded
from parity.ports import saved_run


def answer(port: ModuleType, folder: Path) -> None:
    folder.mkdir(parents=True)
    names = case_names("wang-*")
    for name in names:
        np.savez(folder / f"{name}.npz", **port.answer(load_case(name)))
    print(f"wrote {len(names)} answers to {folder}")


def elbo(port: ModuleType, run: Path) -> None:
    settings, weights = saved_run.read_model(run)
    x, s = saved_run.mnist_test_set(settings["dtype"])
    print(f"{port.elbo(settings, weights, x, s, saved_run.evaluation_noise(settings, len(x))):.5f}")


def main() -> int:
    tasks = {"answer": answer, "elbo": elbo}
    parser = Parser(prog="python -m parity.ports", description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("path", type=Path, help="a new folder for the answers, or a run")
    args = parser.parse_args()
    try:
        port = importlib.import_module(f"parity.ports.{args.framework}_port")
    except ImportError as error:
        raise ParityError(f"this port needs {args.framework}: {error}") from error
    tasks[args.task](port, args.path)
    return 0


sys.exit(guarded(main))
