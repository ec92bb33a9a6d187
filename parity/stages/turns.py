"""Who is updated in which turn, and in what order."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from parity.checking.findings import Cause, cause
from parity.checking.report import abridged
from parity.mistakes.adversary import AdversaryFirst, AdversaryInMainOptimiser
from parity.reference.operations import Tensors
from parity.stages.checklist import Checklist
from parity.stages.record import Step, network_of, player_of

PLAYERS, ORDER = "who is updated", "order of the turns"


def listed(names: Collection[str], everything: Collection[str]) -> str:
    """Whole networks by their names."""
    parts = []
    for network in dict.fromkeys(map(network_of, sorted(names))):
        chosen = sorted(name for name in names if network_of(name) == network)
        whole = len(chosen) == sum(network_of(name) == network for name in everything)
        parts += [f"the {network}"] if whole and network != "model" else chosen
    return ", ".join(abridged(parts))


def judge_players(checklist: Checklist, steps: list[Step], parameters: Collection[str]) -> set[str]:
    """Gives the parameters that get no gradient: frozen, or unused."""
    checklist.right(PLAYERS)
    moved: dict[str, set[str]] = {"main": set(), "adversary": set()}
    learning, latest = set[str](), Tensors()
    for step in steps:
        for backward in step.backwards:
            learning |= {name for name, gradient in backward.at_weights.items() if gradient.any()}
        for update in step.updates:
            turns = step.turns_of(update)
            for name in update.moved:
                moved[player_of(name) if len(turns) > 1 else min(turns)].add(name)
            if changed := [n for n, a in update.before.items() if (a != latest.get(n, a)).any()]:
                text = (
                    f"Weights change between the optimisers' steps: {listed(changed, parameters)}."
                )
                checklist.described(PLAYERS, text)
            latest |= update.after
    if count := max(step.strangers for step in steps):
        diagnosis = f"The loss depends on {count} weights that are not among the model's "
        diagnosis += "parameters, and are never trained."
        cure = "Make layers in __init__, not in forward, and keep lists of them in a ModuleList."
        checklist.named(PLAYERS, Cause("unregistered-weights", diagnosis, cure, inconsistent=True))
    if any(player_of(name) == "adversary" for name in moved["main"]):
        checklist.named(PLAYERS, cause(AdversaryInMainOptimiser))
    if strays := [name for name in moved["adversary"] if player_of(name) == "main"]:
        diagnosis = f"The adversary's turn also moves {listed(strays, parameters)}."
        cure = "Give the adversary's optimiser the adversary's parameters alone."
        checklist.named(PLAYERS, Cause("adversary-turn-moves-others", diagnosis, cure, True))
    updated = moved["main"] | moved["adversary"]
    served = updated | {name for s in steps for u in s.updates for name in u.gradients}
    idle = learning - served
    for network in set(map(network_of, parameters)) - set(map(network_of, updated)) - {"model"}:
        if network == "adversary" or network in map(network_of, learning):
            idle |= {name for name in parameters if network_of(name) == network}
    still = set(parameters) - served - idle
    if "adversary" not in checklist.declaration.turns:
        idle, still = ({n for n in names if player_of(n) == "main"} for names in (idle, still))
    if idle:
        diagnosis = f"Nothing updates {listed(idle, parameters)}."
        cure = "Give it to an optimiser, and call zero_grad, backward and step in that order."
        checklist.named(PLAYERS, Cause("never-updated", diagnosis, cure, inconsistent=True))
    return still


def order_of(step: Step) -> tuple[str, ...]:
    """What counts is whether the main loss meets the adversary before its update or after."""
    moves = Counter(name for update in step.updates_in("main") for name in update.moved)
    meeting = min(event.time for event in step.calls_of("adversary") or step.losses["main"])
    own = [update.time for update in step.updates_in("adversary")]
    before = sum(time < meeting for time in own)
    mains = max((n for name, n in moves.items() if player_of(name) == "main"), default=0)
    return ("adversary",) * before + ("main",) * mains + ("adversary",) * (len(own) - before)


def judge_order(checklist: Checklist, steps: list[Step]) -> None:
    orders = list(dict.fromkeys(order_of(step) for step in steps if step.losses["main"]))
    declared, (order, *others) = tuple(checklist.declaration.turns), orders
    meets = any(step.calls_of("adversary") for step in steps)
    if others:
        seen = "; then ".join(", ".join(each) or "none" for each in orders)
        checklist.described(ORDER, f"The turns differ from step to step: {seen}.")
    elif order == declared or (not meets and sorted(order) == sorted(declared)):
        checklist.right(ORDER)
    elif set(declared) - set(order):
        checklist.not_seen(ORDER, "a turn is missing")
    elif order == ("adversary", "main"):
        checklist.named(ORDER, replace(cause(AdversaryFirst), declaration={"turns": order}))
    else:
        diagnosis = f"The turns of a step are: {', '.join(order)}."
        cure = "Take one main turn, and then one of the adversary."
        checklist.named(ORDER, Cause("other-turns", diagnosis, cure, declaration={"turns": order}))
