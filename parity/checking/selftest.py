"""The evidence for the tolerances: mistakes are caught and named, and correct ports pass."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from parity.cases.files import Case
from parity.cases.suite import DTYPES
from parity.checking.checker import check
from parity.checking.comparison import differences, worst_excess
from parity.checking.diagnosis import Explained, search
from parity.checking.simulation import (
    Mistakes,
    Simulator,
    constants,
    simulate,
    suspects,
    unexplained,
)
from parity.checking.stages import stage_of
from parity.checking.tolerances import JITTERED_RUNS, jittered, run
from parity.checking.uncatalogued import UNCATALOGUED
from parity.mistakes import CATALOGUE, CONSTANTS, adversary
from parity.mistakes.mistake import Mistake
from parity.reference.operations import Tensors

FRAMEWORKS = ("torch", "jax")
# Leaving mistakes out is slow, so by default it skips cases that are near twins of these.
THOROUGH = (
    r"-op-|-initialisation|-full-baseline-float64"
    r"|(-extreme-\w+|-full-adversarial|-resumed|-invariant|-vfae|-xie|-continuous)-float32"
)
# Where mistakes are also planted behind an uncatalogued difference, and behind which.
BEHIND = {"wang-full-adversarial-float32": "softsign", "moyer-invariant-float64": "noise-squashed"}
# Only a second pass through the uncatalogued code would tell what these are.
NAMELESS_BEHIND = adversary.AdversaryOnFreshCodes, adversary.AdversaryInMainOptimiser
SPARSE = {"losses": r"/(loss|value)$", "main losses": r"/main/loss$"}
UNSEEN_SEED = JITTERED_RUNS + 1  # the tolerances were measured with lower ones


@dataclass
class Outcome:
    """How a port fared over the cases."""

    name: str
    worst: dict[str, float] = field(default_factory=lambda: dict.fromkeys(DTYPES, 0.0))
    cases: int = 0  # passed by a correct port; failed by a mistaken one
    named_alone: int = 0
    left_out: int = 0  # answers diagnosed with this mistake taken out of the catalogue
    found_behind: int = 0  # answers in which it was named behind an uncatalogued difference
    statistical: bool = False  # caught by sampling statistics, which say nothing about rounding
    faults: list[str] = field(default_factory=list)

    def measure(self, case: Case, worst: float) -> None:
        statistical = case.settings["kind"] == "initialisation"
        self.statistical |= statistical and worst > 1
        for dtype in DTYPES if statistical else [case.settings["dtype"]]:
            self.worst[dtype] = max(self.worst[dtype], worst)


@dataclass(frozen=True)
class Evidence:
    correct: list[Outcome]
    mistaken: list[Outcome]
    skipped: list[str]

    @property
    def faults(self) -> list[str]:
        return [f"{o.name}: {fault}" for o in self.correct + self.mistaken for fault in o.faults]

    def __str__(self) -> str:
        def errors(outcome: Outcome) -> str:
            return "".join(f"{outcome.worst[dtype]:10.1e}" for dtype in DTYPES)

        precisions = "".join(f"{dtype:>10}" for dtype in DTYPES)
        lines = ["Largest error over the cases, as a multiple of its tolerance.", ""]
        lines.append(f"{'correct port':36}{precisions}  cases passed")
        lines += [f"{o.name:36}{errors(o)}{o.cases:14}" for o in self.correct]
        lines += [*self.skipped, "", f"{'mistake':36}{precisions}  cases failed  named alone"]
        lines += [f"{o.name:36}{errors(o)}{o.cases:14}{o.named_alone:13}" for o in self.mistaken]
        lines.append("")
        for dtype in DTYPES:
            correct = max(outcome.worst[dtype] for outcome in self.correct)
            faintest, name = min(
                (o.worst[dtype], o.name) for o in self.mistaken if not o.statistical
            )
            lines.append(
                f"{dtype}: correct ports reach {correct:.2g}, the faintest numeric mistake "
                f"({name}) {faintest:.2g}; margin {faintest / correct:.2g}"
            )
        summary = (
            f"PASS: {len(self.mistaken)} mistakes caught and named in both precisions; "
            f"no wrong name in {sum(o.left_out for o in self.mistaken)} failing answers "
            "whose mistake was left out of the catalogue; "
            f"{sum(o.found_behind for o in self.mistaken)} named behind an uncatalogued difference"
        )
        return "\n".join([*lines, *([f"FAIL {fault}" for fault in self.faults] or [summary])])


def try_correct(name: str, port: Callable[[Case], Tensors], cases: Iterable[Case]) -> Outcome:
    outcome = Outcome(name)
    for case in cases:
        report = check(case, port(case))
        if case.settings["kind"] != "initialisation":
            outcome.measure(case, report.worst)
        if report.verdict == "pass":
            outcome.cases += 1
        else:
            outcome.faults.append(str(report))
    return outcome


def thinned(answer: Tensors) -> Iterator[tuple[str, Tensors]]:
    """The answer whole, and as ports that show little of their insides give it."""
    yield "every tensor", answer
    for label, pattern in SPARSE.items():
        if part := {name: value for name, value in answer.items() if re.search(pattern, name)}:
            yield label, part


def same_model(simulator: Simulator, first: Mistakes, second: Mistakes) -> bool:
    """Two descriptions of one port, such as gamma ignored and a KL weight of 1."""
    one, other = simulator.trace(first), simulator.trace(second)
    learnt = {name: value for name, value in one.items() if "/weight/" in name} or one
    return next(unexplained(simulator.case, learnt, other), None) is None


def wrong_names(
    simulator: Simulator, mistake: type[Mistake], explained: list[Explained]
) -> list[str]:
    """A tie is right if the mistake is among those given."""
    if not explained or not explained[0][1]:
        return [cause.name for finding, _ in explained for cause in finding.causes]
    (finding, fits), *later = explained
    in_parts = tuple(fit for _, tied in explained for fit in tied[:1])
    if later and same_model(simulator, (mistake,), in_parts):
        return []
    right = mistake.name() in [cause.name for cause in finding.causes] or any(
        same_model(simulator, (mistake,), (fit,)) for fit in fits
    )
    return [cause.name for f, _ in (later if right else explained) for cause in f.causes]


def try_mistake(
    simulator: Simulator, mistake: type[Mistake], outcome: Outcome, thorough: bool
) -> None:
    case = simulator.case
    # Jitter keeps a mistaken port from matching its diagnosis to the last bit.
    whole = simulate(jittered(case, UNSEEN_SEED), (mistake,))
    worst = worst_excess(whole, case.expected, case.tolerances)
    outcome.measure(case, worst)
    outcome.cases += worst > 1
    for label, answer in islice(thinned(whole), None if thorough else 1) if worst > 1 else ():
        explained = search(simulator, answer).explained
        named = [[cause.name for cause in finding.causes] for finding, _ in explained]
        outcome.named_alone += answer is whole and named == [[outcome.name]]
        # Extreme values can magnify rounding beyond what a name needs.
        if answer is whole and "-extreme-" not in case.name and outcome.name not in named[0]:
            outcome.faults.append(f"not named in {case.name}, but {named}")
        trials = {label: explained}
        if thorough and explained and mistake in CATALOGUE:
            outcome.left_out += 1
            trials[f"{label}, left out"] = search(simulator, answer, [mistake]).explained
        for how, findings in trials.items():
            if names := wrong_names(simulator, mistake, findings):
                outcome.faults.append(f"diagnosed as {names} in {case.name} ({how})")


def try_behind(
    simulator: Simulator, mistake: type[Mistake], front: type[Mistake], outcome: Outcome
) -> None:
    """It must be found, unless it lies in the same stage or in gradients that pass through it."""
    case, where = simulator.case, f"behind {front.name()} in {simulator.case.name}"
    alone = next(differences(simulator.trace((mistake,)), case.expected, case.tolerances), None)
    if alone is None or stage_of(alone.tensor) == UNCATALOGUED[front]:
        return
    answer = simulate(jittered(case, UNSEEN_SEED), (mistake, front))
    explained = search(simulator, answer).explained
    named = [(finding, fits) for finding, fits in explained if fits]
    if names := wrong_names(simulator, mistake, named):
        outcome.faults.append(f"diagnosed as {names} {where}")
    elif named:
        outcome.found_behind += 1
    elif mistake in NAMELESS_BEHIND:
        if stage_of(alone.tensor) not in {finding.stage for finding, _ in explained}:
            outcome.faults.append(f"not found {where}")
    elif "gradients" not in stage_of(alone.tensor):
        outcome.faults.append(f"not named {where}")


def try_mistakes(cases: Iterable[Case], thorough: str = THOROUGH) -> list[Outcome]:
    """Cases that match `thorough` also get sparse answers, and each mistake left out in turn."""
    examples = {constant: constant.at(constant.usual[0]) for constant in CONSTANTS}
    outcomes = {mistake: Outcome(mistake.name()) for mistake in (*CATALOGUE, *examples.values())}
    for case in cases:
        simulator = Simulator(case)
        for mistake in suspects(case) + [examples[constant] for constant in constants(case)]:
            try_mistake(simulator, mistake, outcomes[mistake], bool(re.search(thorough, case.name)))
            for front in UNCATALOGUED:
                if BEHIND.get(case.name) == front.name():
                    try_behind(simulator, mistake, front, outcomes[mistake])
    for outcome in outcomes.values():
        outcome.faults += [f"not caught in {d}" for d in DTYPES if outcome.worst[d] <= 1]
        if not outcome.named_alone:
            outcome.faults.append("no case tells it from every other mistake")
    return list(outcomes.values())


def selftest(
    cases: list[Case], frameworks: Iterable[str] = FRAMEWORKS, every_case: bool = False
) -> Evidence:
    correct = [try_correct("reference, jittered", lambda c: run(jittered(c, UNSEEN_SEED)), cases)]
    skipped = []
    for framework in frameworks:
        if importlib.util.find_spec(framework) is None:
            skipped.append(f"{framework}: skipped, because it is not installed")
            continue
        port = importlib.import_module(f"parity.ports.{framework}_port")
        wang = (case for case in cases if case.name.startswith("wang-"))
        correct.append(try_correct(framework, port.answer, wang))
    return Evidence(correct, try_mistakes(cases, "" if every_case else THOROUGH), skipped)
