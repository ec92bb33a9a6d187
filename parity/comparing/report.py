"""What a comparison found, and the original's weights for the port."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from parity.cases import safetensors_file
from parity.checking.findings import Cause
from parity.checking.report import Verdict, abridged, not_judged, wrapped
from parity.errors import ParityError
from parity.reference.operations import Tensors


@dataclass(frozen=True)
class Difference:
    place: str
    what: str  # a sentence without its full stop
    cause: Cause
    size: float = math.inf  # as a share of the tensor's scale, where there are numbers to compare


@dataclass(frozen=True)
class Comparison:
    subject: str
    differences: list[Difference]
    compared: int
    worst: float  # the largest error of what agrees, as a share of its tolerance
    unjudged: list[str]
    pairs: dict[str, str]  # the port's layers, by the original's
    weights: Tensors | None = field(repr=False)  # the original's, by the port's names and layouts
    write: Callable[[Tensors], None] = field(repr=False)

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.differences else "pass"

    def __bool__(self) -> bool:
        return not self.differences

    def paired_weights(self) -> Tensors:
        if self.weights is None:
            raise ParityError("the weights cannot move over while a layer has no partner that fits")
        return self.weights

    def copy_weights(self) -> None:
        """Put the original's weights and running statistics into the port."""
        self.write(self.paired_weights())

    def save_weights(self, path: str | Path) -> None:
        """Write them as safetensors, under the port's names."""
        safetensors_file.write(Path(path), self.paired_weights(), {})

    def __str__(self) -> str:
        if self:
            tally = f"{self.compared} tensors, worst error {self.worst:.2g} of its tolerance"
            return "\n".join([f"PASS {self.subject}: {tally}", *not_judged(self.unjudged)])
        alike = defaultdict(list)
        for each in self.differences:
            alike[each.cause.name, each.cause.diagnosis, each.cause.cure].append(each)
        lines = [f"FAIL {self.subject}"]
        for (name, diagnosis, cure), differences in alike.items():
            for place in abridged([f"{each.place}: {each.what}" for each in differences]):
                lines += wrapped(place, 2)
            lines += wrapped(f"{diagnosis} [{name}]", 6)
            if cure:
                lines += wrapped(f"Cure: {cure}", 6)
        return "\n".join(lines)
