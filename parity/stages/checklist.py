"""The stages of one port, as they are judged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parity.checking.comparison import SLIGHT_CAUSES, Difference, errors
from parity.checking.declaration import Declaration, merged
from parity.checking.findings import Cause, Finding, Stage, accepting
from parity.checking.report import Report
from parity.checking.simulation import residual
from parity.checking.tolerances import RELATIVE, magnitude
from parity.reference.operations import Array

# Formulas differ by far more than this share of their scale, and guards such as + 1e-6 by less.
SLIGHT = 1e-3
EXTREMES = "extreme values"
NO_TENSOR = Difference("", None, (), math.nan, math.nan, math.nan, 0, 0)


def relative_error(got: Array, expected: Array) -> float:
    error = float(errors(got, expected).max())
    return error / (magnitude(expected) or 1) if error < math.inf else math.inf


def relative_residual(got: Array, expected: Array, least: float = 0) -> float:
    """An overflow on both sides counts as agreement."""
    scale = magnitude(np.nan_to_num(expected, posinf=0, neginf=0))
    return residual(got, expected) / (max(scale, least) or 1)


def shortest(value: float, uncertainty: float) -> float:
    """The number with the fewest digits that a measurement allows."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - value) <= uncertainty)


def words(finding: Finding) -> list[str | None]:
    return [finding.difference.tensor, finding.hint, *(cause.diagnosis for cause in finding.causes)]


@dataclass
class Checklist:
    declaration: Declaration
    dtype: str
    stages: dict[str, Stage] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    compared: int = 0
    worst: float = 0.0
    drifting: bool = False  # a schedule moves the loss, which explains slight differences

    @property
    def tolerance(self) -> float:
        """As a share of a tensor's scale."""
        return RELATIVE[self.dtype]

    def measured(self, error: float, tensors: int = 1) -> None:
        self.compared += tensors
        self.worst = max(self.worst, float(error) / self.tolerance)

    def right(self, stage: str, note: str = "") -> None:
        """Unless something else is found in it, earlier or later."""
        self.stages.setdefault(stage, Stage(stage, "right", note))

    def not_seen(self, stage: str, why: str) -> None:
        if stage not in self.stages or self.stages[stage].status == "right":
            self.stages[stage] = Stage(stage, "not seen", why)

    def add(self, finding: Finding) -> None:
        """One cause that shows in several stages is told once."""
        self.stages[finding.stage] = Stage(finding.stage, "different")
        for place, earlier in enumerate(self.findings):
            if words(earlier) == words(finding):
                pairs = zip(earlier.causes, finding.causes, strict=True)
                causes = [
                    replace(a, declaration=merged([a.declaration, b.declaration])) for a, b in pairs
                ]
                self.findings[place] = replace(earlier, causes=causes)
                return
        self.findings.append(finding)

    def named(self, stage: str, *causes: Cause) -> None:
        self.right(stage)
        for cause in causes:
            self.add(Finding(NO_TENSOR, [cause], None, stage=stage))

    def described(self, stage: str, text: str) -> None:
        self.add(Finding(NO_TENSOR, [], text, stage=stage))

    def differs(self, stage: str, what: str, error: float, hint: str = "") -> None:
        """For no known reason."""
        size = f"is off by {error:.0e} of its scale" if error < math.inf else "is NaN or infinite"
        self.described(stage, f"{what} {size}. {hint}".strip())

    def slightly_off(self, stage: str, error: float) -> None:
        if self.drifting:
            self.not_seen(stage, "a schedule moves the loss")
            return
        text = f"It has the right form, but is off by {error:.0e} of its scale. {SLIGHT_CAUSES}"
        if error < RELATIVE["float32"] / 10:
            text += ' To allow it, pass dtype="float32", extremes=False.'
        self.described(stage, text)

    def report(self, name: str, declared: Mapping[str, Any], *unjudged: str) -> Report:
        stages = sorted(self.stages.values(), key=lambda stage: stage.name == EXTREMES)
        order = [stage.name for stage in stages]
        findings = sorted(self.findings, key=lambda finding: order.index(finding.stage))
        return Report(
            case=name,
            compared=self.compared,
            missing=[stage.name for stage in stages if stage.status == "not seen"],
            problems=[],
            findings=findings,
            differing=[stage.name for stage in stages if stage.status == "different"],
            worst=self.worst,
            stages=stages,
            declaration=accepting(findings, declared),
            of_a_case=False,
            unjudged=unjudged if self.declaration.extremes else (*unjudged, EXTREMES),
        )
