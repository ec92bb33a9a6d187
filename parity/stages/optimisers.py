"""Given the gradients that it received, is an optimiser's update right?"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from parity.checking.findings import Cause, cause
from parity.mistakes.adam import TorchAdam
from parity.mistakes.constants import LearningRate
from parity.reference.model import Reference
from parity.stages import forms
from parity.stages.checklist import Checklist, relative_error
from parity.stages.record import Replay, Step, Update, network_of, player_of

STAGES = {"main": "main update", "adversary": "adversary's update"}
ADAMS: dict[str, type[Reference]] = {"chainer_adam": Reference, "torch_adam": TorchAdam}
ADAMS_OPTIONS = "betas", "eps", "weight_decay", "amsgrad"
REBUILT = Cause(
    "optimiser-rebuilt",
    "The optimiser is made anew at each step, so it forgets its moments.",
    "Make it once, before training.",
    inconsistent=True,
)


def adam_error(updates: list[Update], names: list[str], adam: str) -> float:
    """Of the weights, and of the moments if they can be read, against that Adam's."""
    reference, errors = ADAMS[adam]({}, {}), []
    got = {name: updates[0].before[name] for name in names}
    states = {name: (0 * weight, 0 * weight, weight) for name, weight in got.items()}
    for t, update in enumerate(updates, start=1):
        for name, (m, v, weight) in states.items():
            rate = float(update.options[name].get("lr", forms.PAPER.learning_rate))
            m, v, weight = reference.adam(weight, update.gradients[name], m, v, t, rate)
            states[name] = (m, v, weight)
            got[name] = got[name] + (update.after[name] - update.before[name])
            errors.append(relative_error(got[name], weight))
        for place, key in enumerate("mv"):
            if all(f"{key}/{name}" in update.moments for name in names):
                own = np.concatenate([update.moments[f"{key}/{name}"] for name in names], None)
                expected = np.concatenate([states[name][place] for name in names], None)
                errors.append(relative_error(own, expected))
    return max(errors)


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
                self.judge_adam(updates, names, matching)
        elif matching and declared.lower() in (matching.lower(), own_name.lower()):
            checklist.measured(error, len(updates) * len(names))
            checklist.right(stage, f"as torch.optim.{stock}")
        elif matching:
            cure = "Use Adam." if declared in ADAMS else f"Use {declared}."
            diagnosis = f"{self.whose('optimiser', names)}The optimiser is {stock}."
            accepted = self.declaring("optimiser", stock, names)
            checklist.named(stage, Cause(matching.lower(), diagnosis, cure, declaration=accepted))
        elif stock:
            checklist.differs(stage, f"Against torch.optim.{stock}, its update", error)
        else:
            checklist.not_seen(stage, f"{own_name} is not one of torch.optim")

    def stock(self, updates: list[Update], names: list[str]) -> tuple[str | None, float]:
        """The class of torch.optim that it derives from, and how far it is from that."""
        replayed = self.replay(updates, names)
        if replayed is None:
            return None, math.inf
        pairs = zip(updates, replayed[1], strict=True)
        return replayed[0], max(relative_error(u.after[n], w[n]) for u, w in pairs for n in names)

    def judge_adam(self, updates: list[Update], names: list[str], stock: str | None) -> None:
        checklist, stage, declared = self.checklist, self.stage, self.meant("optimiser", names[0])
        if (error := adam_error(updates, names, declared)) <= checklist.tolerance:
            checklist.right(stage)
            checklist.measured(error, len(updates) * len(names))
        elif adam_error(updates, names, "torch_adam") <= checklist.tolerance:
            accepted = self.declaring("optimiser", "torch_adam", names)
            checklist.named(stage, replace(cause(TorchAdam), declaration=accepted))
        elif stock:
            options = updates[0].options[names[0]]
            shown = (f"{key}={options[key]}" for key in ADAMS_OPTIONS if options.get(key))
            diagnosis = f"The optimiser is {stock}, with {', '.join(shown)} in its first update."
            cure = "Use Chainer's Adam, with betas of 0.9 and 0.999, eps of 1e-8 and no decay."
            accepted = self.declaring("optimiser", stock, names)
            checklist.named(stage, Cause("adam-options", diagnosis, cure, False, accepted))
        else:
            checklist.differs(stage, "Its update", error, "If it is no Adam, declare optimiser.")
