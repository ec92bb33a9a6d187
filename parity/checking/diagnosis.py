"""Separate a port's own errors from their consequences, and name those in the catalogue."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from parity.cases.files import Case
from parity.checking.comparison import Difference, differences, errors, excess
from parity.checking.tolerances import RELATIVE, comparable, magnitude, run, scale
from parity.mistakes import CATALOGUE
from parity.mistakes.mistake import Mistake
from parity.reference.model import Reference
from parity.reference.operations import Array, Tensors

Mistakes = tuple[type[Mistake], ...]
Simulator = Callable[[Case, Mistakes], Tensors]
MOST_FINDINGS = 3
# Tolerances were measured on the correct model, and a mistaken one may magnify rounding more.
SLACK_AFTER_MISTAKE = 4


@dataclass(frozen=True)
class Cause:
    name: str
    diagnosis: str
    cure: str


@dataclass(frozen=True)
class Finding:
    """A difference that follows from no earlier one. Several causes means that they tie."""

    difference: Difference
    causes: list[Cause]
    hint: str | None


def suspects(case: Case) -> list[type[Mistake]]:
    """Only the initialisation case draws weights, and it does nothing else."""
    drawing = case.settings["kind"] == "initialisation"
    return [mistake for mistake in CATALOGUE if ("initialise" in vars(mistake)) == drawing]


def simulate(case: Case, mistakes: Mistakes) -> Tensors:
    """What a port with just these mistakes would hand back."""
    trace = comparable(case, run(case, type("Port", (*mistakes, Reference), {})))
    return {name: trace[name] for name in case.expected}


def rescaled(case: Case, name: str, simulated: Array) -> float:
    """A mistake that enlarges a tensor enlarges its rounding errors too."""
    size, usual = magnitude(np.nan_to_num(simulated, posinf=0, neginf=0)), case.expected[name]
    tolerance = case.tolerances[name]
    if case.settings["kind"] == "initialisation":  # two samples now, and biases that may be random
        return max(2 * tolerance, size / 2 if name.endswith("largest") else 0)
    return tolerance * max(1, size / (scale(case, usual) or np.inf))


def residual(got: Array, simulated: Array) -> float:
    """The worst error, where an overflow on both sides counts as agreement."""
    overflowed = ~np.isfinite(got) & ~np.isfinite(simulated)
    return float(np.where(overflowed, 0, errors(got, simulated)).max())


def unexplained(case: Case, answer: Tensors, simulated: Tensors) -> Iterator[str]:
    for name, value in simulated.items():
        if name in answer and residual(answer[name], value) > rescaled(case, name, value):
            yield name


def best_fits(
    case: Case, answer: Tensors, difference: Difference, made: Mistakes, simulator: Simulator
) -> list[type[Mistake]]:
    """The mistakes that give the port's numbers up to the difference, and furthest beyond it."""
    order, name = list(case.expected), difference.tensor
    error = float(errors(np.array(difference.got), np.array(difference.expected)))
    reach = {}
    for mistake in suspects(case):
        if mistake in made:
            continue
        simulated = simulator(case, (*made, mistake))
        # Landing within tolerance is no evidence unless most of the error goes away.
        if residual(answer[name], simulated[name]) < error / 4:
            stop = next(unexplained(case, answer, simulated), None)
            reach[mistake] = order.index(stop) if stop else len(order)
    # A statistic alone is weak evidence, so an initialisation must fit throughout.
    needed = len(order) if case.settings["kind"] == "initialisation" else order.index(name) + 1
    furthest = max([needed, *reach.values()])
    return [mistake for mistake in reach if reach[mistake] == furthest]


def consequences(case: Case, name: str) -> set[str]:
    """The tensors that an error in `name` may have spoilt, `name` among them."""
    order = list(case.expected)
    later = order[order.index(name) :]
    if case.settings["kind"] != "training":
        return set(later)

    class Poisoned(Reference):
        def keep(self, key: str, value: Array) -> Array:
            return super().keep(key, value * np.nan if self.scope + key == name else value)

    # NaN finds what is computed from the value. A wrong formula also spoils its derivative,
    # and through that everything after the backward pass.
    trace = run(case, Poisoned)
    backward = next((i for i, key in enumerate(later) if "/grad/" in key), 0)
    if any(part in name for part in ("/m/", "/v/", "/weight/")):
        backward = 0
    return {key for key in later if np.isnan(trace[key]).any()} | set(later[backward:])


def hint(case: Case, got: Array, expected: Array, tolerance: float) -> str | None:
    if not np.isfinite(got).all():
        return "It holds NaN or infinity, which never passes."
    if got.ndim == 2 and got.shape == got.T.shape and excess(got.T, expected, tolerance) <= 1:
        return "It is the transpose of the expected array; weights are (outputs, inputs)."
    single = RELATIVE["float32"] * scale(case, expected)
    if expected.dtype == np.float64 and excess(got, expected, single) <= 1:
        return "It is right to float32's tolerance: is something rounded to single precision?"
    return None


def diagnose(case: Case, answer: Tensors, simulator: Simulator = simulate) -> list[Finding]:
    """Walk the order of computation, granting the port each mistake as it is recognised."""
    findings: list[Finding] = []
    made: Mistakes = ()
    folded: set[str] = set()
    expected, tolerances = case.expected, case.tolerances
    while len(findings) < MOST_FINDINGS:
        remaining = {name: value for name, value in expected.items() if name not in folded}
        difference = next(differences(answer, remaining, tolerances), None)
        if difference is None:
            break
        supplied = {name: value for name, value in answer.items() if name not in folded}
        fits = best_fits(case, supplied, difference, made, simulator)
        causes = [Cause(fit.name(), fit.diagnosis(), fit.cure) for fit in fits]
        name = difference.tensor
        note = None if fits else hint(case, answer[name], expected[name], tolerances[name])
        findings.append(Finding(difference, causes, note))
        if len(fits) == 1:
            made += (fits[0],)
            simulated = simulator(case, made)
            expected = {name: simulated[name] for name in unexplained(case, answer, simulated)}
            tolerances = {
                n: SLACK_AFTER_MISTAKE * rescaled(case, n, a) for n, a in expected.items()
            }
        else:
            folded |= consequences(case, name)
    return findings
