"""Is the step the same at every step? The other stages judge the first one alone."""

import math

from parity.checking.findings import Cause
from parity.checking.report import abridged
from parity.stages.checklist import Checklist
from parity.stages.record import Step

STAGE = "later steps"
CURE = "Turn it off for the check, or move it out of the step. The other stages judge the first."


def settings(step: Step) -> dict[tuple[str, str], object]:
    """By weight and name. Not epsilon: the paper's Adam, in PyTorch's terms, always changes it."""
    turns = ["/".join(sorted(update.players)) for update in step.updates if update.moved]
    found: dict[tuple[str, str], object] = {("", "turns"): " and ".join(turns) or "none"}
    for update in step.updates:
        for weight, options in update.options.items():
            found |= {(weight, key): str(value) for key, value in options.items() if key != "eps"}
    return found


def judge_steadiness(checklist: Checklist, steps: dict[int, Step]) -> None:
    """The steps, by their numbers, had the same weights, batch, noise and outputs."""
    checklist.right(STAGE)
    (_, first), *later = steps.items()
    changes: dict[str, str] = {}
    for number, step in later:
        for turn in "main", "adversary":
            losses = [sum(b.value for b in each.losses[turn]) for each in (first, step)]
            both = first.losses[turn] and step.losses[turn]
            if both and not math.isclose(*losses, rel_tol=checklist.tolerance / 100):
                changes.setdefault(f"the {turn} loss", f"by step {number}")
                checklist.drifting = True
        start, now = settings(first), settings(step)
        for key in (key for key in start if key in now and start[key] != now[key]):
            name = "the learning rate" if key[1] == "lr" else f"the {key[1]}"
            changes.setdefault(name, f"from {start[key]} to {now[key]} by step {number}")
    if changes:
        told = "; ".join(abridged([f"{name} {change}" for name, change in changes.items()]))
        diagnosis = f"A schedule changes the step: {told}."
        checklist.named(STAGE, Cause("schedule", diagnosis, CURE))
