"""Given the gradients that it received, is an optimiser's update right?"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from parity.cases.files import Case
from parity.checking.checker import check
from parity.checking.declared_case import answered
from parity.checking.findings import Cause, cause
from parity.checking.report import Report
from parity.mistakes.constants import LearningRate
from parity.reference.operations import Array, Tensors
from parity.stages import forms
from parity.stages.checklist import Checklist, relative_error
from parity.stages.record import Replay, Step, Update, player_of

STAGES = {"main": "main update", "adversary": "adversary's update"}
ADAMS = "chainer_adam", "torch_adam"
ADAMS_OPTIONS = "betas", "eps", "weight_decay", "amsgrad"
ELEMENTS = 8  # of each parameter, from each end and from across its range of gradients
REBUILT = Cause(
    "optimiser-rebuilt",
    "The optimiser is made anew at each step, so it forgets its moments.",
    "Make it once, before training.",
    inconsistent=True,
)


def chosen_elements(gradient: Array) -> Array:
    """Adams differ where the gradient is as small as their epsilon."""
    order = np.argsort(np.where(gradient == 0, np.inf, np.abs(gradient)).ravel())
    across = order[:: max(len(order) // ELEMENTS, 1)]
    return np.unique([*order[:ELEMENTS], *across, *order[-ELEMENTS:]])


def against_adam(updates: list[Update], names: list[str], dtype: str, adam: str) -> Report:
    """As a case of the kind `adam`, whose gradients are the port's."""
    elements = {name: chosen_elements(updates[0].gradients[name]) for name in names}

    def sampled(tensors: Tensors, prefix: str = "") -> Array:
        return np.hstack([tensors[prefix + name].ravel()[elements[name]] for name in names])

    weights = sampled(updates[0].before)
    inputs, answer = {"weight/sample": weights}, {}
    for number, update in enumerate(updates, start=1):
        inputs[f"step{number}/grad/sample"] = sampled(update.gradients)
        weights = weights + sampled(update.after) - sampled(update.before)
        answer[f"step{number}/weight/sample"] = weights
        for key in "mv":
            if all(f"{key}/{name}" in update.moments for name in names):
                answer[f"step{number}/{key}/sample"] = sampled(update.moments, f"{key}/")
    rate = float(updates[0].options[names[0]].get("lr", forms.PAPER.learning_rate))
    settings = {"kind": "adam", "learning_rate": rate, "adam_t": 0, "steps": len(updates)}
    inputs = {name: a.astype(dtype) for name, a in inputs.items()}
    case = answered(Case("optimiser", "", settings | {"dtype": dtype}, inputs))
    return check(case, answer, **({"optimiser": adam} if adam != ADAMS[0] else {}))


class OptimiserJudge:
    def __init__(self, checklist: Checklist, replay: Replay, turn: str, two_turns: bool) -> None:
        self.checklist, self.replay, self.turn = checklist, replay, turn
        self.stage, self.two_turns = STAGES[turn], two_turns
        self.declared = checklist.declaration.of("optimiser", turn)

    def declaring(self, setting: str, value: Any) -> dict[str, Any]:
        return {setting: {self.turn: value} if self.two_turns else value}

    def judge(self, steps: list[Step]) -> None:
        histories: dict[tuple[Any, str], list[Update]] = defaultdict(list)
        turn = {update for step in steps for update in step.updates_in(self.turn)}
        for update in (update for step in steps for update in step.updates):
            for name in update.gradients:
                histories[update.optimiser, name].append(update)
        alike: dict[tuple[Update, ...], list[str]] = defaultdict(list)
        for (_, name), updates in histories.items():
            if player_of(name) == self.turn and turn.intersection(updates):
                alike[tuple(updates)].append(name)
        active = [step for step in steps if step.updates_in(self.turn)]
        if active[1:] and all(len(updates) == 1 and updates[0].moments for updates in alike):
            self.checklist.named(self.stage, REBUILT)
        for history, names in alike.items():
            if all(np.isfinite(u.gradients[name]).all() for u in history for name in names):
                self.judge_history(list(history), names)
            else:
                self.checklist.not_seen(self.stage, "its gradients are NaN or infinite")

    def judge_rate(self, updates: list[Update], names: list[str]) -> bool:
        """Gives whether it is the same throughout."""
        meant = self.checklist.declaration.of("learning_rate", self.turn)
        rates = [float(update.options[names[0]].get("lr", meant)) for update in updates]
        if len(set(rates)) > 1:
            seen = ", ".join(f"{rate:.6g}" for rate in rates)
            text = f"The learning rate changes: {seen}. Step the scheduler outside this step."
            self.checklist.described(self.stage, text)
        elif not math.isclose(rates[0], meant, rel_tol=self.checklist.tolerance):
            found = replace(cause(LearningRate.at(rates[0])), cure=f"Set it to {meant:.10g}.")
            accepted = self.declaring("learning_rate", rates[0])
            self.checklist.named(self.stage, replace(found, declaration=accepted))
        return len(set(rates)) == 1

    def judge_history(self, updates: list[Update], names: list[str]) -> None:
        checklist, stage = self.checklist, self.stage
        steady = self.judge_rate(updates, names)
        stock, error = self.stock(updates, names)
        matching = stock if error <= checklist.tolerance else None
        own_name = type(updates[0].optimiser).__name__
        if self.declared in ADAMS and (stock in (None, "Adam", "AdamW") or not matching):
            if steady:
                report = against_adam(updates, names, checklist.dtype, self.declared)
                self.judge_adam(report, matching, updates[0].optimiser.defaults)
        elif matching and self.declared.lower() in (matching.lower(), own_name.lower()):
            checklist.measured(error, len(updates) * len(names))
            checklist.right(stage, f"as torch.optim.{stock}")
        elif matching:
            cure = "Use Adam." if self.declared in ADAMS else f"Use {self.declared}."
            diagnosis, accepted = f"The optimiser is {stock}.", self.declaring("optimiser", stock)
            checklist.named(stage, Cause(matching.lower(), diagnosis, cure, declaration=accepted))
        elif stock:
            text = (
                f"Its updates are off those of torch.optim.{stock} by {error:.0e} of their scale."
            )
            checklist.described(stage, text)
        else:
            checklist.not_seen(stage, f"{own_name} is not one of torch.optim")

    def stock(self, updates: list[Update], names: list[str]) -> tuple[str | None, float]:
        """The class of torch.optim that it derives from, and how far it is from that."""
        replayed = self.replay(updates, names)
        if replayed is None:
            return None, math.inf
        pairs = zip(updates, replayed[1], strict=True)
        return replayed[0], max(relative_error(u.after[n], w[n]) for u, w in pairs for n in names)

    def judge_adam(self, report: Report, stock: str | None, options: dict[str, Any]) -> None:
        checklist, findings = self.checklist, report.findings
        checklist.right(self.stage)
        if not findings:
            checklist.measured(report.worst * checklist.tolerance, report.compared)
        only_torchs = [[c.name for c in finding.causes] for finding in findings] == [["torch-adam"]]
        name = "torch_adam" if only_torchs else stock
        accepted = self.declaring("optimiser", name) if name else {}
        if stock and any(len(finding.causes) != 1 for finding in findings):
            shown = (f"{key}={options[key]}" for key in ADAMS_OPTIONS if options.get(key))
            diagnosis = f"The optimiser is {stock}, with {', '.join(shown)}."
            cure = "Use Chainer's Adam, with betas of 0.9 and 0.999, eps of 1e-8 and no decay."
            checklist.named(self.stage, Cause("adam-options", diagnosis, cure, False, accepted))
            return
        for finding in findings:
            if len(finding.causes) == 1:
                checklist.named(self.stage, replace(finding.causes[0], declaration=accepted))
            else:
                hint = finding.hint or "It is compared with Adam. If it is not, declare optimiser."
                checklist.add(replace(finding, stage=self.stage, settle=[], hint=hint))
