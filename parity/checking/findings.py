"""What a report is made of."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from parity.checking.comparison import Difference
from parity.checking.declaration import PARTS, merged
from parity.mistakes.mistake import Mistake


@dataclass(frozen=True)
class Cause:
    name: str
    diagnosis: str
    cure: str
    inconsistent: bool = False  # with the rest of the port, whatever the paper says
    declaration: dict[str, Any] = field(default_factory=dict)  # that would accept it


@dataclass(frozen=True)
class Finding:
    """A difference that follows from no earlier one. Several causes means that they tie."""

    difference: Difference
    causes: list[Cause]
    hint: str | None
    settle: list[str] = field(default_factory=list)  # tensors not supplied that would tell
    stage: str = ""


@dataclass(frozen=True)
class Stage:
    """A line of the checklist."""

    name: str
    status: Literal["right", "different", "not seen"]
    note: str = ""


def unbalanced(summed: Cause) -> Cause:
    """A sum over the batch is a choice, unless the other term of the ELBO takes a mean."""
    diagnosis = f"{summed.diagnosis} The other term of the ELBO is averaged over it."
    return replace(summed, diagnosis=diagnosis, inconsistent=True, declaration={})


def accepting(findings: Iterable[Finding], given: Mapping[str, Any]) -> dict[str, Any]:
    """What to declare, beside or in place of what was `given`, to accept the port's choices."""
    wanted = merged(f.causes[0].declaration for f in findings if len(f.causes) == 1)
    for setting, value in wanted.items():
        if isinstance(value, dict) and setting in given:
            old = given[setting]
            parts = old if isinstance(old, Mapping) else dict.fromkeys(PARTS[setting], old)
            value = wanted[setting] = {**parts, **value}
        whole = isinstance(value, dict) and set(value) == set(PARTS[setting])
        if whole and setting != "weights" and len(set(value.values())) == 1:
            wanted[setting] = next(iter(value.values()))
    return wanted


def cause(mistake: type[Mistake]) -> Cause:
    words = mistake.name(), mistake.diagnosis(), mistake.cure
    return Cause(*words, mistake.inconsistent, mistake.declaration)
