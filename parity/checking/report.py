"""The verdict on one answer, as text and as JSON."""

import math
import re
import textwrap
from dataclasses import asdict, dataclass
from typing import Any, Literal

from parity.checking.diagnosis import Finding

Verdict = Literal["pass", "partial", "fail"]


def abridged(items: list[str], most: int = 5) -> list[str]:
    if len(items) <= most:
        return list(items)
    return [*items[: most - 1], f"and {len(items) - most + 1} more"]


def families(names: list[str]) -> list[str]:
    """Such as `main/grad/*`: the names without their steps, cut off at the third level."""
    parts = (re.sub(r"^step\d+/", "", name).split("/") for name in names)
    return list(dict.fromkeys("/".join(p[:2]) + ("/*" if p[2:] else "") for p in parts))


def describe(finding: Finding, heading: str) -> list[str]:
    d = finding.difference
    step = f" (step {d.step})" if d.step else ""
    place = (
        f"{d.elements_wrong} of {d.elements} wrong, worst at {list(d.index)}: " if d.index else ""
    )
    lines = [
        f"{heading}: {d.tensor}{step}",
        f"  {place}got {d.got:.12g}, expected {d.expected:.12g}, tolerance {d.tolerance:.1e}",
    ]
    if len(finding.causes) > 1:
        lines.append("  These mistakes fit equally well.")
    for cause in finding.causes:
        lines += [f"  {cause.diagnosis} [{cause.name}]", f"  Cure: {cause.cure}"]
    if finding.settle:
        step = finding.settle[0].partition("/")[0]
        groups = families([name for name in finding.settle if name.startswith(f"{step}/")])
        wanted = ", ".join(abridged(groups, most=6)) + f" of {step}" * step.startswith("step")
        opening = "To tell them apart" if finding.causes else "Too little to name a mistake"
        lines.append(f"  {opening}: supply {wanted}.")
    elif not finding.causes:
        lines.append("  No catalogued mistake gives these numbers.")
    if finding.hint:
        lines.append(f"  Hint: {finding.hint}")
    return lines


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Report:
    case: str
    compared: int
    missing: list[str]
    problems: list[str]  # names and shapes that could not be compared
    findings: list[Finding]  # the first difference, then any that do not follow from it
    differing: list[str]  # every tensor out of tolerance
    worst: float  # the largest error, as a multiple of its tolerance

    @property
    def verdict(self) -> Verdict:
        if self.problems or self.differing:
            return "fail"
        return "partial" if self.missing else "pass"

    def acceptable(self, allow_partial: bool = False) -> bool:
        return self.verdict == "pass" or (allow_partial and self.verdict == "partial")

    def __bool__(self) -> bool:
        """So that `assert check(...)` means what it says."""
        return self.acceptable()

    def as_json(self) -> dict[str, Any]:
        return strict_json({"verdict": self.verdict, **asdict(self)})

    def __str__(self) -> str:
        heading = f"{self.verdict.upper()} {self.case}"
        if self.verdict != "fail":
            heading += f": {self.compared} tensors, worst error {self.worst:.2g} of its tolerance"
        lines = abridged(self.problems)
        for number, finding in enumerate(self.findings):
            lines += describe(finding, "not explained by that" if number else "first difference")
        folded = set(self.differing) - {finding.difference.tensor for finding in self.findings}
        if folded:
            lines.append(f"later differences folded away: {len(folded)}")
        if self.missing:
            text = f"not supplied: {len(self.missing)}, in {', '.join(families(self.missing))}"
            lines += textwrap.wrap(text, 98, subsequent_indent="  ")
        return "\n  ".join([heading, *lines])
