"""The stages of one port, as they are judged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parity.checking.comparison import Difference, differences, errors
from parity.checking.declaration import Declaration, merged
from parity.checking.findings import Cause, Finding, Stage, accepting
from parity.checking.report import Report
from parity.checking.tolerances import RELATIVE, magnitude
from parity.reference.operations import Array

# Formulas differ by far more than this share of their scale, and guards such as + 1e-6 by less.
SLIGHT = 1e-3
EXTREMES = "extreme values"
NO_TENSOR = Difference("", None, (), math.nan, math.nan, math.nan, 0, 0)


def relative_error(got: Array, expected: Array) -> float:
    error = float(errors(got, expected).max())
    return error / (magnitude(expected) or 1) if error < math.inf else math.inf


def shortest(value: float, uncertainty: float) -> float:
    """The number with the fewest digits that a measurement allows."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - value) <= uncertainty)


def words(finding: Finding) -> list[str | None]:
    return [finding.hint, *(cause.diagnosis for cause in finding.causes)]


@dataclass
class Checklist:
    declaration: Declaration
    dtype: str
    stages: dict[str, Stage] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    compared: int = 0
    worst: float = 0.0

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
            in_words = finding.causes or not finding.difference.elements
            if in_words and words(earlier) == words(finding):
                pairs = zip(earlier.causes, finding.causes, strict=True)
                causes = [
                    replace(a, declaration=merged([a.declaration, b.declaration])) for a, b in pairs
                ]
                self.findings[place] = replace(earlier, causes=causes)
                return
        self.findings.append(finding)

    def extend(self, other: "Checklist") -> None:
        self.stages |= other.stages
        self.findings += other.findings

    def named(self, stage: str, *causes: Cause) -> None:
        self.right(stage)
        for cause in causes:
            self.add(Finding(NO_TENSOR, [cause], None, stage=stage))

    def described(self, stage: str, text: str) -> None:
        self.add(Finding(NO_TENSOR, [], text, stage=stage))

    def unnamed(
        self, stage: str, tensor: str, got: Array, expected: Array, hint: str | None = None
    ) -> None:
        tolerance = {tensor: self.tolerance * magnitude(expected)}
        found = differences({tensor: np.asarray(got)}, {tensor: np.asarray(expected)}, tolerance)
        if not np.isfinite(got).all():
            hint = "It holds NaN or infinity."
        difference = next(found, NO_TENSOR)
        self.add(Finding(difference, [], hint or None, stage=stage))

    def slightly_off(self, stage: str, error: float) -> None:
        allow = ' To allow it, pass dtype="float32", extremes=False.'
        self.described(
            stage,
            f"It has the right form, but is off by {error:.0e} of its scale. Look for a small "
            "constant, such as 1e-8 added to a variance, or for a value in a lower precision."
            + allow
            * (error < RELATIVE["float32"] / 10),
        )

    def report(self, name: str, declared: Mapping[str, Any]) -> Report:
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
        )
