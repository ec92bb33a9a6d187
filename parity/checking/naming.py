"""Which mistakes explain a difference, on evidence that a coincidence would not give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from parity.checking.simulation import (
    Mistakes,
    Simulator,
    residual,
    unexplained,
)
from parity.checking.tolerances import magnitude
from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Tensors

# A mistake must predict this many digits of its own effect, over its best three tensors.
DIGITS, BEST_TENSORS = 5, 3
CLOSE = 0.25  # of the port's error: a candidate that leaves more is given up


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

    def tensor(self, *mistakes: type[Mistake]) -> Array:
        return self.simulator.tensor((*self.made, *mistakes), self.name)

    def may_show(self, mistake: type[Mistake]) -> bool:
        """Saves simulating a mistake in code that runs only after the tensor."""
        return bool(mistake.replaces() & self.simulator.used(self.made, self.name))

    def best(self, candidates: Iterable[type[Mistake]]) -> list[type[Mistake]]:
        """Those that give the port's numbers up to the difference, and furthest beyond it."""
        case, got = self.simulator.case, self.answer[self.name]
        order, error = list(case.expected), residual(got, self.tensor())
        statistical = case.settings["kind"] == "initialisation"
        reach = {}
        for candidate in filter(self.may_show, candidates):
            # Landing within tolerance is no evidence unless most of the error goes away.
            if residual(got, self.tensor(candidate)) < CLOSE * error:
                simulated = self.simulator.trace((*self.made, candidate))
                stop = next(unexplained(case, self.answer, simulated), None)
                if statistical or self.convincing(simulated, stop):
                    reach[candidate] = order.index(stop) if stop else len(order)
        # A statistic alone is weak evidence, so an initialisation must fit throughout.
        needed = len(order) if statistical else order.index(self.name) + 1
        furthest = max([needed, *reach.values()])
        return [candidate for candidate in reach if reach[candidate] == furthest]

    def convincing(self, simulated: Tensors, stop: str | None) -> bool:
        right = self.simulator.trace(self.made)
        if stop and not any(unexplained(self.simulator.case, self.answer, {stop: right[stop]})):
            return False  # it would spoil a tensor that is right
        names = [name for name in takewhile(lambda n: n != stop, simulated) if name in self.answer]
        evidence: dict[bytes, float] = {}  # by value, since one number may have two names
        for name in names:
            got = self.answer[name]
            shared = digits(got, simulated[name], right[name])
            evidence[got.tobytes()] = max(shared, evidence.get(got.tobytes(), 0))
        return sum(sorted(evidence.values())[-BEST_TENSORS:]) >= DIGITS
