from dataclasses import asdict, dataclass
from typing import Any

from parity.checking.report import Verdict


@dataclass(frozen=True)
class Judgement:
    subject: str
    checked: str
    faults: list[str]
    unjudged: str

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.faults else "pass"

    def __bool__(self) -> bool:
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}

    def __str__(self) -> str:
        heading = f"{self.verdict.upper()} {self.subject}: {self.checked}"
        return "\n  ".join([heading, *(self.faults or [f"not judged: {self.unjudged}"])])
