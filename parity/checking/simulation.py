"""What a port with given mistakes would hand back, and how close an answer is to that."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from parity.cases.files import Case
from parity.checking.comparison import errors
from parity.checking.tolerances import RELATIVE, comparable, magnitude, run, scale
from parity.mistakes import CATALOGUE, CONSTANTS, adversary
from parity.mistakes.constants import CensoringWeight, Constant
from parity.mistakes.mistake import Mistake
from parity.reference.architecture import has_adversary
from parity.reference.operations import Array, Tensors

Mistakes = tuple[type[Mistake], ...]
CACHE_BYTES = 2e8
# Tolerances were measured on the correct model, and a mistaken one may magnify rounding more.
SLACK_AFTER_MISTAKE = 4


def lacks_adversary(case: Case) -> bool:
    return case.settings["kind"] == "training" and not has_adversary(case.settings)


def suspects(case: Case) -> list[type[Mistake]]:
    """Only the initialisation case draws weights, and it does nothing else."""
    drawing = case.settings["kind"] == "initialisation"
    return [
        mistake
        for mistake in CATALOGUE
        if ("initialise" in vars(mistake)) == drawing
        and not (mistake.__module__ == adversary.__name__ and lacks_adversary(case))
    ]


def constants(case: Case) -> list[type[Constant]]:
    if case.settings["kind"] == "initialisation":
        return []
    return [each for each in CONSTANTS if not (each is CensoringWeight and lacks_adversary(case))]


def simulate(case: Case, mistakes: Mistakes) -> Tensors:
    """A tensor that such a port never computes is NaN."""
    trace = comparable(case, run(case, mistakes=mistakes))
    return {n: trace[n] if n in trace else np.nan * a for n, a in case.expected.items()}


class Reached(Exception):
    pass


def simulate_one(case: Case, mistakes: Mistakes, name: str) -> Array:
    """One tensor, without what is computed after it."""

    class Stopping(Mistake):
        def keep(self, key: str, value: Array) -> Array:
            if self.scope + key == name:
                raise Reached(value)
            return super().keep(key, value)

    try:
        return simulate(case, (*mistakes, Stopping))[name]
    except Reached as reached:
        return reached.args[0]


def used_before(case: Case, mistakes: Mistakes, name: str) -> set[str]:
    """The reference's methods and constants that a tensor may depend on."""
    used = set()

    class Noting(Mistake):
        def __getattribute__(self, attribute: str) -> Any:
            used.add(attribute)
            return super().__getattribute__(attribute)

    simulate_one(case, (*mistakes, Noting), name)
    return used


class Simulator:
    """Remembers the simulations of one case, as far as memory allows."""

    def __init__(self, case: Case, *first: type[Mistake]) -> None:
        sizes = [tensor.nbytes + 200 for tensor in case.expected.values()]
        self.case = case
        self.trace: Callable[..., Tensors] = functools.lru_cache(int(2 + CACHE_BYTES / sum(sizes)))(
            lambda mistakes: simulate(case, (*first, *mistakes))
        )
        self.tensor: Callable[..., Array] = functools.lru_cache(int(CACHE_BYTES / max(sizes)))(
            lambda mistakes, name: simulate_one(case, (*first, *mistakes), name)
        )
        self.used: Callable[..., set[str]] = functools.cache(
            lambda mistakes, name: used_before(case, (*first, *mistakes), name)
        )


def rescaled(case: Case, name: str, simulated: Array) -> float:
    """A mistake that enlarges a tensor enlarges its rounding errors too."""
    size, usual = magnitude(np.nan_to_num(simulated, posinf=0, neginf=0)), case.expected[name]
    tolerance = case.tolerances[name]
    if case.settings["kind"] == "initialisation":  # two samples now, and biases that may be random
        return max(2 * tolerance, size / 2 if name.endswith("largest") else 0)
    enlarged = tolerance * size / (scale(case, usual) or np.inf)
    return max(tolerance, enlarged, RELATIVE[case.settings["dtype"]] * size)


def residual(got: Array, simulated: Array) -> float:
    """The worst error, where an overflow on both sides counts as agreement."""
    error = errors(got, simulated)
    worst = float(error.max())
    if worst < np.inf:
        return worst
    return float(np.where(~np.isfinite(got) & ~np.isfinite(simulated), 0, error).max())


def unexplained(case: Case, answer: Tensors, simulated: Tensors) -> Iterator[str]:
    for name, value in simulated.items():
        if name in answer:
            error = residual(answer[name], value)
            if error > case.tolerances[name] and error > rescaled(case, name, value):
                yield name
