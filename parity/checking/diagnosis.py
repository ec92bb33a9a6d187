"""Separate a port's own errors from their consequences, and name those that can be named."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import takewhile

from parity.cases.files import Case
from parity.checking.comparison import Difference, differences
from parity.checking.hints import hint
from parity.checking.naming import Question
from parity.checking.simulation import (
    SLACK_AFTER_MISTAKE,
    Mistakes,
    Simulator,
    consequences,
    rescaled,
    suspects,
    unexplained,
)
from parity.mistakes.mistake import Mistake
from parity.reference.operations import Tensors

MOST_FINDINGS = 3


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
    settle: list[str] = field(default_factory=list)  # tensors not supplied that would tell


Explained = tuple[Finding, list[Mistakes]]


def cause(mistakes: Mistakes) -> Cause:
    return Cause(
        " + ".join(mistake.name() for mistake in mistakes),
        " ".join(mistake.diagnosis() for mistake in mistakes),
        " ".join(dict.fromkeys(mistake.cure for mistake in mistakes)),
    )


def same_code(case: Case, first: Difference, second: Difference) -> bool:
    """Whether the second comes of code that has run before, where a rightly named mistake
    would have left nothing to find."""
    if case.settings["kind"] != "training" or first.step != second.step:
        return True
    return all(re.search(r"/(grad|m|v|weight)/", d.tensor) for d in (first, second)) and (
        "/grad/" in second.tensor or "/grad/" not in first.tensor
    )


@dataclass(frozen=True)
class Walk:
    """Goes along the order of computation, granting the port each mistake as it is recognised."""

    simulator: Simulator
    answer: Tensors
    suspects: list[type[Mistake]]
    made: Mistakes = ()
    room: int = MOST_FINDINGS + 1  # the last is not reported, but may undo the one before it

    def granting(self, mistakes: Mistakes) -> "Walk":
        rest = [mistake for mistake in self.suspects if mistake not in mistakes]
        return replace(self, suspects=rest, made=(*self.made, *mistakes), room=self.room - 1)

    def folding(self, name: str) -> "Walk":
        spoilt = consequences(self.simulator.case, name)
        answer = {key: value for key, value in self.answer.items() if key not in spoilt}
        return replace(self, answer=answer, room=self.room - 1)

    def standard(self) -> tuple[Tensors, dict[str, float]]:
        case = self.simulator.case
        if not self.made:
            return case.expected, case.tolerances
        simulated = self.simulator.trace(self.made)
        expected = {name: simulated[name] for name in unexplained(case, self.answer, simulated)}
        slack = {n: SLACK_AFTER_MISTAKE * rescaled(case, n, a) for n, a in expected.items()}
        return expected, slack

    def findings(self) -> list[Explained]:
        case, (expected, tolerances) = self.simulator.case, self.standard()
        difference = next(differences(self.answer, expected, tolerances), None)
        if difference is None or not self.room:
            return []
        name = difference.tensor
        question = Question(self.simulator, self.answer, name, self.made, self.suspects)
        for fits in filter(None, question.explanations()):
            rest = self.granting(fits[0]).findings()
            if rest and not rest[0][1] and same_code(case, difference, rest[0][0].difference):
                continue
            finding = Finding(difference, [cause(fit) for fit in fits], None, self.apart(fits))
            return [(finding, fits), *(self.folding(name).findings() if fits[1:] else rest)]
        note = hint(case, name, self.answer, expected[name], tolerances[name])
        return [(Finding(difference, [], note, self.gap(name)), []), *self.folding(name).findings()]

    def apart(self, fits: list[Mistakes]) -> list[str]:
        """The tensors in which tied explanations differ."""
        case = self.simulator.case
        first, *others = (self.simulator.trace((*self.made, *fit)) for fit in fits)
        differing = {name for other in others for name in unexplained(case, first, other)}
        return [name for name in case.expected if name in differing and name not in self.answer]

    def gap(self, name: str) -> list[str]:
        """What was not supplied between the last right tensor and this one, or else after it."""
        order = list(self.simulator.case.expected)
        place = order.index(name)

        def missing(names: list[str]) -> list[str]:
            return list(takewhile(lambda key: key not in self.answer, names))

        return missing(order[:place][::-1])[::-1] or missing(order[place + 1 :])


def explain(
    simulator: Simulator, answer: Tensors, without: Collection[type[Mistake]] = ()
) -> list[Explained]:
    catalogue = [mistake for mistake in suspects(simulator.case) if mistake not in without]
    return [
        (replace(finding, settle=[name for name in finding.settle if name not in answer]), fits)
        for finding, fits in Walk(simulator, answer, catalogue).findings()[:MOST_FINDINGS]
    ]


def diagnose(case: Case, answer: Tensors) -> list[Finding]:
    return [finding for finding, _ in explain(Simulator(case), answer)]
