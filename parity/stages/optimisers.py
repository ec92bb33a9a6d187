"""Given the gradients that it received, is an optimiser's update right?"""

import math
from collections import defaultdict
from collections.abc import Mapping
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
from parity.stages.record import Replay, Step, Update, network_of, player_of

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
        # What the weights of each network have, by setting.
        self.found: dict[str, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))

    def meant(self, setting: str, name: str) -> Any:
        return self.checklist.declaration.of_owner(setting, network_of(name), self.turn)

    def uniform(self, setting: str) -> bool:
        return len(set().union(*self.found[setting].values())) == 1

    def declaring(self, setting: str, value: Any, names: list[str]) -> dict[str, Any]:
        """For the whole turn where that will do. Nothing can be declared for part of a network."""
        owners, given = sorted(set(map(network_of, names))), self.checklist.declaration
        keys = getattr(given, setting) if isinstance(getattr(given, setting), Mapping) else ()
        if self.uniform(setting) and not any(owner in keys for owner in self.found[setting]):
            return {setting: {self.turn: value} if self.two_turns else value}
        single = all(len(self.found[setting][owner]) == 1 for owner in owners)
        return {setting: dict.fromkeys(owners, value)} if single else {}

    def whose(self, setting: str, names: list[str]) -> str:
        owners = " and the ".join(sorted(set(map(network_of, names))))
        return "" if self.uniform(setting) else f"In the {owners}: "

    def judge(self, steps: list[Step]) -> None:
        histories: dict[tuple[Any, str], list[Update]] = defaultdict(list)
        turn = {update for step in steps for update in step.updates_in(self.turn)}
        for update in (update for step in steps for update in step.updates):
            for name in update.gradients:
                histories[update.optimiser, name].append(update)
        alike: dict[tuple[tuple[Update, ...], Any], list[str]] = defaultdict(list)
        for (optimiser, name), updates in histories.items():
            if player_of(name) == self.turn and turn.intersection(updates):
                rate = float(updates[0].options[name].get("lr", self.meant("learning_rate", name)))
                self.found["learning_rate"][network_of(name)].add(rate)
                self.found["optimiser"][network_of(name)].add(type(optimiser))
                meant = self.meant("learning_rate", name), self.meant("optimiser", name)
                alike[tuple(updates), (rate, meant)].append(name)
        active = [step for step in steps if step.updates_in(self.turn)]
        if active[1:] and all(len(updates) == 1 and updates[0].moments for updates, _ in alike):
            self.checklist.named(self.stage, REBUILT)
        for (history, _), names in alike.items():
            if all(np.isfinite(u.gradients[name]).all() for u in history for name in names):
                self.judge_history(list(history), names)
            else:
                self.checklist.not_seen(self.stage, "its gradients are NaN or infinite")

    def judge_rate(self, updates: list[Update], names: list[str]) -> bool:
        """Gives whether it is the same throughout."""
        meant = self.meant("learning_rate", names[0])
        rates = [float(update.options[names[0]].get("lr", meant)) for update in updates]
        if len(set(rates)) > 1:
            seen = ", ".join(f"{rate:.6g}" for rate in rates)
            text = f"The learning rate changes: {seen}. Step the scheduler outside this step."
            self.checklist.described(self.stage, text)
        elif not math.isclose(rates[0], meant, rel_tol=self.checklist.tolerance):
            found = replace(cause(LearningRate.at(rates[0])), cure=f"Set it to {meant:.10g}.")
            diagnosis = self.whose("learning_rate", names) + found.diagnosis
            accepted = self.declaring("learning_rate", rates[0], names)
            found = replace(found, diagnosis=diagnosis, declaration=accepted)
            self.checklist.named(self.stage, found)
        return len(set(rates)) == 1

    def judge_history(self, updates: list[Update], names: list[str]) -> None:
        checklist, stage, declared = self.checklist, self.stage, self.meant("optimiser", names[0])
        steady = self.judge_rate(updates, names)
        stock, error = self.stock(updates, names)
        matching = stock if error <= checklist.tolerance else None
        own_name = type(updates[0].optimiser).__name__
        if declared in ADAMS and (stock in (None, "Adam", "AdamW") or not matching):
            if steady:
                report = against_adam(updates, names, checklist.dtype, declared)
                self.judge_adam(report, matching, updates[0].optimiser.defaults, names)
        elif matching and declared.lower() in (matching.lower(), own_name.lower()):
            checklist.measured(error, len(updates) * len(names))
            checklist.right(stage, f"as torch.optim.{stock}")
        elif matching:
            cure = "Use Adam." if declared in ADAMS else f"Use {declared}."
            diagnosis = f"{self.whose('optimiser', names)}The optimiser is {stock}."
            accepted = self.declaring("optimiser", stock, names)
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

    def judge_adam(
        self, report: Report, stock: str | None, options: dict[str, Any], names: list[str]
    ) -> None:
        checklist, findings = self.checklist, report.findings
        checklist.right(self.stage)
        if not findings:
            checklist.measured(report.worst * checklist.tolerance, report.compared)
        only_torchs = [[c.name for c in finding.causes] for finding in findings] == [["torch-adam"]]
        name = "torch_adam" if only_torchs else stock
        accepted = self.declaring("optimiser", name, names) if name else {}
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
