"""The evidence for the tolerances: mistakes are caught and named, and correct ports pass."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import cast

from parity.cases.files import Case
from parity.cases.suite import DTYPES
from parity.checking.checker import check
from parity.checking.comparison import worst_excess
from parity.checking.diagnosis import Simulator, diagnose, simulate, suspects
from parity.checking.tolerances import JITTERED_RUNS, jittered, run
from parity.mistakes import CATALOGUE
from parity.reference.operations import Tensors

FRAMEWORKS = ("torch", "jax")
UNSEEN_SEED = JITTERED_RUNS + 1  # the tolerances were measured with lower ones


@dataclass
class Outcome:
    """How a port fared over the cases."""

    name: str
    worst: dict[str, float] = field(default_factory=lambda: dict.fromkeys(DTYPES, 0.0))
    cases: int = 0  # passed by a correct port; failed by a mistaken one
    named_alone: int = 0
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
        summary = f"PASS: {len(self.mistaken)} mistakes caught and named in both precisions"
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


def try_mistakes(cases: Iterable[Case]) -> list[Outcome]:
    outcomes = {mistake: Outcome(mistake.name()) for mistake in CATALOGUE}
    for case in cases:
        simulator = cast(Simulator, functools.cache(simulate))
        # Jitter keeps a mistaken port from matching its diagnosis to the last bit.
        shaken = jittered(case, UNSEEN_SEED)
        for mistake in suspects(case):
            answer, outcome = simulate(shaken, (mistake,)), outcomes[mistake]
            worst = worst_excess(answer, case.expected, case.tolerances)
            outcome.measure(case, worst)
            if worst <= 1:
                continue
            outcome.cases += 1
            named = [[c.name for c in f.causes] for f in diagnose(case, answer, simulator)]
            outcome.named_alone += named == [[outcome.name]]
            if outcome.name not in named[0] or any(named[1:]):
                outcome.faults.append(f"diagnosed as {named} in {case.name}")
    for outcome in outcomes.values():
        outcome.faults += [f"not caught in {d}" for d in DTYPES if outcome.worst[d] <= 1]
        if not outcome.named_alone:
            outcome.faults.append("no case tells it from every other mistake")
    return list(outcomes.values())


def selftest(cases: list[Case], frameworks: Iterable[str] = FRAMEWORKS) -> Evidence:
    correct = [try_correct("reference, jittered", lambda c: run(jittered(c, UNSEEN_SEED)), cases)]
    skipped = []
    for framework in frameworks:
        if importlib.util.find_spec(framework) is None:
            skipped.append(f"{framework}: skipped, because it is not installed")
            continue
        port = importlib.import_module(f"parity.ports.{framework}_port")
        wang = (case for case in cases if case.name.startswith("wang-"))
        correct.append(try_correct(framework, port.answer, wang))
    return Evidence(correct, try_mistakes(cases), skipped)
