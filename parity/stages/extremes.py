"""Follow a formula that is known at ordinary values to the ends of its range."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from parity.checking.findings import Finding, cause
from parity.checking.fitting import fit, roundings
from parity.checking.simulation import residual
from parity.checking.tolerances import RELATIVE, magnitude
from parity.mistakes import constants, likelihoods
from parity.mistakes.constants import Constant
from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array
from parity.stages.checklist import EXTREMES, NO_TENSOR, SLIGHT, Checklist
from parity.stages.forms import Form

SUSPECTS: dict[str, tuple[type[Mistake], ...]] = {
    "ordinary": (constants.LogVarianceFloor, constants.LogVarianceCeiling),
    "prior": (),
    "narrow": (constants.LogVarianceFloor, constants.EpsilonOnVariance),
    "wide": (constants.LogVarianceCeiling,),
    "confident": (
        likelihoods.ProbabilitiesClipped,
        likelihoods.LogarithmClamped,
        constants.EpsilonInLogarithm,
    ),
    "large": (likelihoods.SoftmaxOverflows,),
    "huge": (likelihoods.SoftplusOverflows,),
}
WHERE = {
    "ordinary": "log-variances from -2 to 2",
    "prior": "posteriors close to the prior",
    "narrow": "log-variances down to -40",
    "wide": "log-variances up to 24 and means up to 300",
    "confident": "logits up to 50",
    "large": "logits that are all large",
    "huge": "logits of 1000",
}
ALWAYS_TRIED = "ordinary", "prior"
EPSILONS = constants.EpsilonInLogarithm, constants.EpsilonOnVariance
DECISIVE = 1000  # a guard must shrink the error by this factor to be named


@dataclass(frozen=True)
class Observation:
    """What a port gave in one range of values."""

    extreme: str
    got: list[Array]
    predict: Callable[[Form], list[Array]]  # for a formula with some guards added
    least_scales: list[float]

    def error(self, guards: Form) -> float:
        errors = (
            residual(got, expected) / (max(magnitude(finite(expected)), least) or 1)
            for got, expected, least in zip(
                self.got, self.predict(guards), self.least_scales, strict=True
            )
        )
        return float(max(errors))

    def joined(self, parts: list[Array]) -> Array:
        pairs = zip(parts, self.got, self.least_scales, strict=True)
        return np.hstack([a.ravel() / (max(magnitude(got), least) or 1) for a, got, least in pairs])

    def with_constant(self, known: Form, constant: type[Constant], value: float) -> Array:
        return self.joined(self.predict((*known, constant.at(value))))

    def variants(self, known: Form, suspect: type[Mistake]) -> Iterator[type[Mistake]]:
        if not issubclass(suspect, Constant):
            yield suspect
            return
        for grid in suspect.grids:
            ends = self.joined(self.got), self.joined(self.predict(known))
            value = fit(partial(self.with_constant, known, suspect), grid, *ends)
            if value is not None:
                yield from map(suspect.at, roundings(value, grid))

    def explanations(self, known: Form, allowed: float) -> Iterator[type[Mistake]]:
        for suspect in SUSPECTS[self.extreme]:
            fitting = (
                m for m in self.variants(known, suspect) if self.error((*known, m)) <= allowed
            )
            if guard := next(fitting, None):
                yield guard


def finite(a: Array) -> Array:
    return np.where(np.isfinite(a), a, 0)


def judge_range(
    checklist: Checklist,
    stage: str,
    observations: Iterable[Observation],
    slight: float,
    nameable: bool,
) -> None:
    """`slight` is the formula's error at ordinary values. An epsilon that is found explains it."""
    guards: Form = ()
    for observation in observations:
        ordinary, error = observation.extreme in ALWAYS_TRIED, observation.error(guards)
        place = stage if ordinary else EXTREMES
        checklist.right(place)
        slight = max(slight, error) if ordinary and error <= SLIGHT else slight
        allowed = 10 * slight if slight > checklist.tolerance else checklist.tolerance
        if error <= allowed:
            checklist.measured(error, len(observation.got))
            continue
        found = list(observation.explanations(guards, min(allowed, error / DECISIVE)))
        if not (found and nameable):
            if ordinary or slight <= checklist.tolerance:  # or else it is the same difference
                checklist.described(place, departure(stage, observation.extreme, error))
            if observation.extreme == "prior":
                continue
            break
        accepted = {} if ordinary else tolerant(checklist, slight)
        causes = [replace(cause(guard), declaration=accepted) for guard in found]
        checklist.add(Finding(NO_TENSOR, causes, None, stage=place))
        guards = (*guards, found[0])
        if observation.extreme in ("confident", "large"):
            break  # beyond which a formula that has failed shows nothing new
    if slight > checklist.tolerance and not any(issubclass(guard, EPSILONS) for guard in guards):
        checklist.slightly_off(stage, slight)


def tolerant(checklist: Checklist, slight: float) -> dict[str, object]:
    """What accepts a guard that has this effect on ordinary values."""
    if slight <= checklist.tolerance:
        return {"extremes": False}
    return {"extremes": False, "dtype": "float32"} if slight < RELATIVE["float32"] / 10 else {}


def departure(stage: str, extreme: str, error: float) -> str:
    what = (
        f"is off by {error:.0e} of its scale" if error < np.inf else "fails, or is NaN or infinite"
    )
    logarithm = "logits" in WHERE[extreme]
    advice = "the logarithm of a probability" if logarithm else "a clamp or a small constant"
    advice = "a floor on it, such as free bits" if extreme == "prior" else advice
    allow = " To allow it, pass extremes=False." * (extreme not in ALWAYS_TRIED)
    return f"At {WHERE[extreme]}, the {stage} {what}. Look for {advice}.{allow}"
