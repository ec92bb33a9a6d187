"""Which mistakes explain a difference, on evidence that a coincidence would not give."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, product, takewhile

import numpy as np

from parity.checking.fitting import CLOSE, fit, roundings
from parity.checking.simulation import (
    SLACK_AFTER_MISTAKE,
    Mistakes,
    Simulator,
    lacks_adversary,
    rescaled,
    residual,
    unexplained,
)
from parity.checking.tolerances import magnitude
from parity.mistakes.adam import TorchAdam
from parity.mistakes.choices import ErrorLikelihood
from parity.mistakes.constants import CensoringWeight, Constant
from parity.mistakes.likelihoods import NllAveragedOverPixels, NllSummedOverRows
from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Tensors

# A mistake must predict this many digits of its own effect, over its best three tensors.
DIGITS, BEST_TENSORS = 5, 3
DIGITS_FOR_A_SECOND = 3  # there are about a thousand pairs to choose from
# A free constant can mimic another mistake to within the tolerance, so it must come as close
# as right ports do: to this share of it.
CLOSELY = {"float32": 0.35, "float64": 0.01}
NEARLY = 1e-6  # of a mistake's effect: what a guard such as + 1e-8 beside it may leave over


def digits(got: Array, simulated: Array, right: Array) -> float:
    """How many decimal digits of a mistake's effect on one tensor the port's numbers share."""
    finite = np.isfinite(simulated)
    if not finite.all():  # any overflow spreads NaN; only its pattern says where it began
        return DIGITS if finite.any() and (finite == np.isfinite(got)).all() else 0
    effect, size = residual(simulated, right), magnitude(simulated)
    # That a huge tensor has become small says little: many mistakes do that.
    predicted = min(effect, size) or effect
    rounding = float(np.finfo(simulated.dtype).eps) * (size or effect)
    share = predicted / max(residual(got, simulated), rounding) if effect else 0
    return math.log10(share) if 1 < share < math.inf else 0


@dataclass(frozen=True)
class Hypotheses:
    """Why does the tensor `name` differ, in a port that is known to have `made` some mistakes?"""

    simulator: Simulator
    answer: Tensors
    name: str
    made: Mistakes
    suspects: list[type[Mistake]]
    constants: list[type[Constant]]

    def tensor(self, *mistakes: type[Mistake]) -> Array:
        return self.simulator.tensor((*self.made, *mistakes), self.name)

    def may_show(self, mistake: type[Mistake], *beside: type[Mistake]) -> bool:
        """Saves simulating a mistake in code that runs only after the tensor."""
        return bool(mistake.replaces() & self.simulator.used((*self.made, *beside), self.name))

    @functools.cached_property
    def relevant(self) -> list[type[Mistake]]:
        return [mistake for mistake in self.suspects if self.may_show(mistake)]

    def explanations(self) -> Iterator[list[Mistakes]]:
        """The simplest kind first. Each list has those that fit equally well."""
        yield self.best((mistake,) for mistake in self.relevant)
        finite = np.isfinite(self.answer[self.name]).all()
        if finite and self.simulator.case.settings["kind"] != "initialisation":
            yield self.best(self.fitted())
            yield self.best(self.pairs())

    def nearly(self) -> list[Mistakes]:
        """Those that leave a remainder beyond float64's tolerance, but far below their effect."""
        got, right = self.answer[self.name], self.tensor()
        allowed = NEARLY * min(residual(got, right), magnitude(got))
        if self.simulator.case.settings["dtype"] != "float64" or not allowed < math.inf:
            return []
        least = self.simulator.case.tolerances[self.name]
        return [(m,) for m in self.relevant if least < residual(got, self.tensor(m)) < allowed]

    def fitted(self, *beside: type[Mistake]) -> Iterator[Mistakes]:
        known = {mistake.name() for mistake in self.made}
        if lacks_adversary(self.simulator.case):
            known.add(CensoringWeight.name())
        for constant in self.constants:
            if constant.name() not in known and self.may_show(constant, *beside):
                found = [(constant.at(value), *beside) for value in self.values(constant, beside)]
                yield from self.best(found)[:1]

    def values(self, constant: type[Constant], beside: Mistakes) -> Iterator[float]:
        def tensor(value: float) -> Array:
            return self.tensor(constant.at(value), *beside)

        got, right = self.answer[self.name], self.tensor(*beside)
        for grid in constant.search(self.simulator.case.settings):
            with np.errstate(all="ignore"):
                value = fit(tensor, grid, got, right)
            if value is not None and self.promising((constant.at(value), *beside)):
                yield from roundings(value, grid)

    def promising(self, candidate: Mistakes) -> bool:
        """Some value of nearly any constant gives one number. Does this one help with the next?"""
        if self.answer[self.name].size > 1:
            return True
        right = self.simulator.trace(self.made)
        wrong = unexplained(self.simulator.case, self.answer, right)
        name = next((name for name in wrong if not self.follows_from_fit(name)), None)
        if name is None:
            return False
        got, simulated = self.answer[name], self.simulator.trace((*self.made, *candidate))[name]
        return residual(got, simulated) < CLOSE * residual(got, right[name])

    def pairs(self) -> Iterator[Mistakes]:
        """Two mistakes that first show in one tensor, where their effects add up."""
        case, got, right = self.simulator.case, self.answer[self.name], self.tensor()
        moved = {
            mistake: tensor - right
            for mistake in self.relevant
            if np.isfinite(tensor := self.tensor(mistake)).all() and (tensor != right).any()
        }
        allowed = rescaled(case, self.name, got) + residual(got, right) / 1000
        for first, second in combinations(moved, 2):
            if residual(got, right + moved[first] + moved[second]) <= allowed:
                yield first, second
        if TorchAdam in moved:  # whose epsilon, rate or decay is wrong as well
            yield from self.fitted(TorchAdam)
        errors = [mistake for mistake in moved if issubclass(mistake, ErrorLikelihood)]
        yield from product(moved.keys() & {NllAveragedOverPixels, NllSummedOverRows}, errors)

    def best(self, candidates: Iterable[Mistakes]) -> list[Mistakes]:
        """Those that give the port's numbers up to the difference, and furthest beyond it."""
        case, got = self.simulator.case, self.answer[self.name]
        order, error = list(case.expected), residual(got, self.tensor())
        statistical = case.settings["kind"] == "initialisation"
        reach = {}
        for candidate in candidates:
            # Landing within tolerance is no evidence unless most of the error goes away.
            if residual(got, self.tensor(*candidate)) < CLOSE * error:
                simulated = self.simulator.trace((*self.made, *candidate))
                stop = next(unexplained(case, self.answer, simulated), None)
                if statistical or self.convincing(candidate, simulated, stop):
                    reach[candidate] = order.index(stop) if stop else len(order)
        # A statistic alone is weak evidence, so an initialisation must fit throughout.
        needed = len(order) if statistical else order.index(self.name) + 1
        furthest = max([needed, *reach.values()])
        return [candidate for candidate in reach if reach[candidate] == furthest]

    def convincing(self, candidate: Mistakes, simulated: Tensors, stop: str | None) -> bool:
        right = self.simulator.trace(self.made)
        if stop and not any(unexplained(self.simulator.case, self.answer, {stop: right[stop]})):
            return False  # it would spoil a tensor that is right
        names = [name for name in takewhile(lambda n: n != stop, simulated) if name in self.answer]
        fitted = issubclass(candidate[0], Constant)
        if fitted and not self.closely(simulated):
            return False
        evidence: dict[bytes, float] = {}  # by value, since one number may have two names
        for name in names:
            if not (fitted and self.follows_from_fit(name)):
                got = self.answer[name]
                shared = digits(got, simulated[name], right[name])
                evidence[got.tobytes()] = max(shared, evidence.get(got.tobytes(), 0))
        needed = DIGITS + DIGITS_FOR_A_SECOND * (len(candidate) - 1)
        return sum(sorted(evidence.values())[-BEST_TENSORS:]) >= needed

    def closely(self, simulated: Tensors) -> bool:
        """Up to the first tensor that is so far off that another mistake will be sought."""
        case = self.simulator.case
        for name in (name for name in simulated if name in self.answer):
            error = residual(self.answer[name], simulated[name])
            tolerance = rescaled(case, name, simulated[name])
            if error > CLOSELY[case.settings["dtype"]] * tolerance:
                return error > SLACK_AFTER_MISTAKE * tolerance
        return True

    def follows_from_fit(self, name: str) -> bool:
        """A constant fitted to one term of a loss gives that term, and so their sum."""
        same_step = name.partition("/")[0] == self.name.partition("/")[0]
        return same_step and self.answer[name].size == self.answer[self.name].size == 1
