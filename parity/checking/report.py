"""The verdict on one answer, as text and as JSON."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any, Literal

from parity.checking.declaration import as_arguments
from parity.checking.findings import Finding, Stage

Verdict = Literal["pass", "partial", "fail"]
WIDTH, NO_BREAK = 100, "\N{NO-BREAK SPACE}"
INCONSISTENT, DIFFERS = "Inconsistent with itself", "Differs from the paper"
UNNAMED = "Differs, and the evidence does not say why"
BEYOND_A_CASE = "other sizes and settings", "your own data, noise and training loop"


def abridged(items: list[str], most: int = 5) -> list[str]:
    if len(items) <= most:
        return list(items)
    return [*items[: most - 1], f"and {len(items) - most + 1} more"]


def families(names: list[str]) -> list[str]:
    """Such as `main/grad/*`: the names without their steps, cut off at the third level."""
    parts = (re.sub(r"^step\d+/", "", name).split("/") for name in names)
    return list(dict.fromkeys("/".join(p[:2]) + ("/*" if p[2:] else "") for p in parts))


def wrapped(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text, WIDTH, initial_indent=margin, subsequent_indent=f"{margin}  ", break_on_hyphens=False
    )


def not_judged(unjudged: Iterable[str]) -> list[str]:
    """How every PASS ends."""
    return wrapped(f"not judged: {'; '.join(dict.fromkeys(unjudged))}", 2)


def heading_of(finding: Finding) -> str:
    kinds = {cause.inconsistent for cause in finding.causes}
    if len(kinds) != 1:
        return UNNAMED
    return INCONSISTENT if kinds.pop() else DIFFERS


def describe(finding: Finding) -> list[str]:
    d = finding.difference
    place = (
        f"{d.elements_wrong} of {d.elements} wrong, worst at {list(d.index)}: " if d.index else ""
    )
    lines = []
    if d.elements:
        lines.append(
            f"{place}got {d.got:.12g}, expected {d.expected:.12g}, tolerance {d.tolerance:.1e}"
        )
    if len(finding.causes) > 1:
        lines.append("These mistakes fit equally well.")
    for cause in finding.causes:
        remedy = "Cure" if cause.inconsistent or not cause.declaration else "To change it"
        lines += [f"{cause.diagnosis} [{cause.name}]", f"{remedy}: {cause.cure}"]
    if finding.settle:
        first = finding.settle[0].partition("/")[0]
        groups = families([name for name in finding.settle if name.startswith(f"{first}/")])
        wanted = ", ".join(abridged(groups, most=6)) + f" of {first}" * first.startswith("step")
        opening = "To tell them apart" if finding.causes else "Too little to name a mistake"
        lines.append(f"{opening}: supply {wanted}.")
    elif not finding.causes and d.elements:
        lines.append("No catalogued mistake gives these numbers.")
    if finding.hint:
        lines.append(f"Hint: {finding.hint}" if d.elements else finding.hint)
    return [f"      {line}" for line in lines]


def title(finding: Finding) -> str:
    tensor = finding.difference.tensor
    return f"{finding.stage}: {tensor}" if tensor else finding.stage


def section(heading: str, findings: list[Finding]) -> list[str]:
    lines = [f"  {heading}:"] if findings else []
    for name, same in groupby(findings, title):
        lines += [f"    {name}", *(line for finding in same for line in describe(finding))]
    return lines


def checklist(stages: list[Stage]) -> list[str]:
    lines = []
    for status in "right", "different", "not seen":
        names = [s.name + f" ({s.note})" * bool(s.note) for s in stages if s.status == status]
        unbroken = ", ".join(name.replace(" ", NO_BREAK) for name in names)
        lines += wrapped(f"{status}: {unbroken}", 2) if names else []
    return [line.replace(NO_BREAK, " ") for line in lines]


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
    stages: list[Stage] = field(default_factory=list)
    declaration: dict[str, Any] = field(default_factory=dict)  # accepts the consistent choices
    of_a_case: bool = True  # or of a model, where `missing` has the stages that were not seen
    unjudged: tuple[str, ...] = BEYOND_A_CASE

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
        ending = not_judged(self.unjudged) if self else []
        return "\n".join([self.text(as_arguments), *ending])

    def text(self, spelling: Callable[[dict[str, Any]], str]) -> str:
        """`spelling` writes a declaration, for Python or for the command line."""
        lines = [f"{self.verdict.upper()} {self.case}"]
        if self.verdict != "fail":
            lines[0] += f": {self.compared} tensors, worst error {self.worst:.2g} of its tolerance"
        lines += [f"  {problem}" for problem in abridged(self.problems)]
        if self.findings or not self.of_a_case:
            lines += checklist(self.stages)
        if self.findings and self.of_a_case:
            lines.append(f"  first difference: {self.findings[0].difference.tensor}")
        for heading in INCONSISTENT, DIFFERS, UNNAMED:
            lines += section(heading, [f for f in self.findings if heading_of(f) == heading])
        if self.declaration:
            lines.append(f"  To keep your choices, add {spelling(self.declaration)}")
        if self.missing and self.of_a_case:
            lines += wrapped(
                f"not supplied: {len(self.missing)}, in {', '.join(families(self.missing))}", 2
            )
        return "\n".join(lines)
