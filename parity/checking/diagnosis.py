"""Separate a port's own errors from their consequences, and name those that can be named."""

import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from parity.cases.files import Case
from parity.checking.comparison import Difference, differences
from parity.checking.findings import Finding, Stage, cause, unbalanced
from parity.checking.hints import hint
from parity.checking.naming import Hypotheses
from parity.checking.simulation import (
    SLACK_AFTER_MISTAKE,
    Mistakes,
    Simulator,
    constants,
    rescaled,
    simulate_one,
    suspects,
    unexplained,
)
from parity.checking.stages import following, stage_of
from parity.mistakes.choices import CHOICES, Sigma
from parity.mistakes.mistake import Mistake
from parity.reference.operations import Tensors

MOST_FINDINGS = 16  # about as many as a step has stages
# A sum over the batch contradicts the rest of the port if this other stage takes a mean.
COUNTERPARTS = {"kl-summed-over-rows": "reconstruction", "nll-summed-over-rows": "KL"}

Fits = list[type[Mistake]]  # that explain a difference equally well
Explained = tuple[Finding, Fits]


class Diagnosis(NamedTuple):
    explained: list[Explained]
    judged: Collection[str]  # the tensors for which there was a value to compare with

    def unnamed(self) -> list[Finding]:
        return [finding for finding, fits in self.explained if not fits]


def same_code(case: Case, first: Difference, second: Finding) -> bool:
    """Whether the second may come of code that has run before, where a rightly named mistake
    would have left nothing to find."""

    def code(name: str) -> str:
        if "/grad/" in name:
            return "backward pass"
        return "optimiser" if re.search("/(m|v|weight)/", name) else stage_of(name)

    if case.settings["kind"] != "training":
        return True
    vague = first.step != second.difference.step and bool(second.settle)
    return vague or code(first.tensor) == code(second.difference.tensor)


@dataclass(frozen=True)
class Search:
    """Goes along the order of computation. A mistake that is named is made in the reference too.
    After one that is not, the reference goes on from the port's own tensors."""

    plain: Simulator
    answer: Tensors
    suspects: list[type[Mistake]]
    made: Mistakes = ()
    unknown: frozenset[str] = frozenset()  # stages that differ, or may, for no known reason
    findings_left: int = MOST_FINDINGS

    @property
    def case(self) -> Case:
        return self.plain.case

    @functools.cached_property
    def simulator(self) -> Simulator:
        if not self.unknown:
            return self.plain
        return Simulator(self.case, following(self.case, self.answer, self.unknown))

    def assuming(self, mistake: type[Mistake]) -> "Search":
        rest, made = [each for each in self.suspects if each is not mistake], (*self.made, mistake)
        return replace(self, suspects=rest, made=made, findings_left=self.findings_left - 1)

    def skipping(self, name: str) -> "Search":
        unknown = self.unknown | {stage_of(name), *self.unsupplied_sources(name)}
        unknown |= {"gradient"} if "value" in unknown else set()
        return replace(self, unknown=unknown, findings_left=self.findings_left - 1)

    def unsupplied_sources(self, name: str) -> Iterator[str]:
        """The stages that `name` is computed from, with no supplied tensor in between."""
        earlier = takewhile(lambda key: key != name, self.case.expected)
        for stage in {stage_of(key) for key in earlier if key not in self.answer}:
            follower = following(self.case, self.answer, [stage])
            if np.isnan(simulate_one(self.case, (follower,), name)).any():
                yield stage

    def judgeable(self) -> Tensors:
        if not self.unknown:
            return self.answer
        simulated = self.simulator.trace(self.made)
        return {
            name: value
            for name, value in self.answer.items()
            if stage_of(name) not in self.unknown and np.isfinite(simulated[name]).all()
        }

    def evidence(self) -> Tensors:
        """A port may report a tensor in another form than it uses, such as a term with its
        weight. What is right without relying on such a tensor is not held against it."""
        judged = self.judgeable()
        if not self.unknown:
            return judged
        arrays = {name: value for name, value in self.answer.items() if value.ndim}
        with_own_terms = Simulator(self.case, following(self.case, arrays, ()))
        wrong, *others = (
            set(unexplained(self.case, judged, simulator.trace(self.made)))
            for simulator in (self.simulator, self.plain, with_own_terms)
        )
        excused = wrong - set.intersection(*others)
        return {name: value for name, value in judged.items() if name not in excused}

    def standard(self, evidence: Tensors) -> tuple[Tensors, dict[str, float]]:
        if not self.made and not self.unknown:
            return self.case.expected, self.case.tolerances
        simulated = self.simulator.trace(self.made)
        expected = {name: simulated[name] for name in unexplained(self.case, evidence, simulated)}
        slack = {n: SLACK_AFTER_MISTAKE * rescaled(self.case, n, a) for n, a in expected.items()}
        return expected, slack

    def diagnosis(self) -> Diagnosis:
        evidence = self.evidence()
        expected, tolerances = self.standard(evidence)
        difference = next(differences(evidence, expected, tolerances), None)
        if difference is None or not self.findings_left:
            return Diagnosis([], () if difference else self.judgeable())
        name = difference.tensor
        hypotheses = Hypotheses(self.simulator, evidence, name, self.made)
        for fits in filter(None, map(hypotheses.best, (self.suspects, self.numbers(name)))):
            if named := self.named(difference, fits):
                return named
        note = hint(self.case, name, self.answer, expected[name], tolerances[name])
        finding = Finding(difference, [], note, self.gap(name), stage_of(name))
        rest = self.skipping(name).diagnosis()
        return Diagnosis([(finding, []), *rest.explained], rest.judged)

    def numbers(self, name: str) -> Iterator[type[Mistake]]:
        """A constant is the same in both turns, so it must have explained the main one too."""
        if stage_of(name).replace("adversary's", "main") not in self.unknown:
            for constant in constants(self.case):
                if not any(issubclass(mistake, constant) for mistake in self.made):
                    yield from map(constant.at, constant.usual)

    def named(self, difference: Difference, fits: Fits) -> Diagnosis | None:
        """Of explanations that tie here, those stand that leave least unexplained."""
        rests = {fit: self.assuming(fit).diagnosis() for fit in fits}
        fewest = min(len(rest.unnamed()) for rest in rests.values())
        fits = [fit for fit in fits if len(rests[fit].unnamed()) == fewest]
        rest = rests[fits[0]]
        if any(same_code(self.case, difference, finding) for finding in rest.unnamed()):
            return None
        heads = all(issubclass(fit, Sigma) for fit in fits)
        if heads and any(finding.stage.endswith("KL") for finding in rest.unnamed()):
            return None  # another form of sigma is a choice only if the KL shares it
        rest = self.skipping(difference.tensor).diagnosis() if fits[1:] else rest
        causes = [cause(fit) for fit in fits]
        finding = Finding(difference, causes, None, self.apart(fits), stage_of(difference.tensor))
        return Diagnosis([(finding, fits), *rest.explained], rest.judged)

    def apart(self, fits: Fits) -> list[str]:
        """The tensors in which tied explanations differ."""
        first, *others = (self.plain.trace((*self.made, fit)) for fit in fits)
        differing = {name for other in others for name in unexplained(self.case, first, other)}
        return [n for n in self.case.expected if n in differing and n not in self.answer]

    def gap(self, name: str) -> list[str]:
        """What was not supplied between the last right tensor and this one, or else after it."""
        order = list(self.case.expected)
        place = order.index(name)

        def missing(names: list[str]) -> list[str]:
            return list(takewhile(lambda key: key not in self.answer, names))

        return missing(order[:place][::-1])[::-1] or missing(order[place + 1 :])


def search(
    simulator: Simulator, answer: Tensors, without: Collection[type[Mistake]] = ()
) -> Diagnosis:
    case = simulator.case
    known = suspects(case) + CHOICES * (case.settings["kind"] != "initialisation")
    candidates = [each for each in known if each not in (*without, *case.choices)]
    return Search(simulator, answer, candidates).diagnosis()


def checklist(case: Case, diagnosis: Diagnosis) -> list[Stage]:
    different = {finding.stage for finding, _ in diagnosis.explained}
    judged: dict[str, list[bool]] = {}
    for name in case.expected:
        judged.setdefault(stage_of(name), []).append(name in diagnosis.judged)
    return [
        Stage(stage, "different")
        if stage in different
        else Stage(stage, "right", "" if all(seen) else "in part")
        if any(seen)
        else Stage(stage, "not seen")
        for stage, seen in judged.items()
    ]


def diagnose(case: Case, answer: Tensors) -> tuple[list[Finding], list[Stage]]:
    diagnosis = search(Simulator(case), answer)
    stages = checklist(case, diagnosis)
    right = {stage.name for stage in stages if stage.status == "right"}
    findings = []
    for finding, _ in diagnosis.explained:
        causes = [unbalanced(c) if COUNTERPARTS.get(c.name) in right else c for c in finding.causes]
        findings.append(replace(finding, causes=causes))
    return findings, stages
