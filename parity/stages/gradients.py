"""Is the gradient that an optimiser receives that of its own turn's loss, and nothing else?"""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from parity.checking.findings import Cause, cause
from parity.checking.tolerances import magnitude
from parity.mistakes.adam import GradientsAccumulate
from parity.mistakes.adversary import AdversaryGradientsKept, AdversaryLossLeaks
from parity.reference.operations import Array, Tensors
from parity.stages.checklist import Checklist, relative_error
from parity.stages.record import Backward, Step, Update, player_of

STAGES = {"main": "main gradients", "adversary": "adversary's gradients"}
FROM_THE_OTHER_LOSS = {
    "main": cause(AdversaryLossLeaks),
    "adversary": cause(AdversaryGradientsKept),
}
FROM_THE_LAST_STEP = {
    "main": cause(GradientsAccumulate),
    "adversary": replace(
        cause(GradientsAccumulate), diagnosis="The adversary's gradients add up from step to step."
    ),
}
CLIPPED = Cause(
    "clipping",
    "The optimiser receives smaller gradients than the loss's, as after clipping.",
    "Hand them over as they are.",
    declaration={"clipping": True},
)


class Received(NamedTuple):
    """The gradient at one update, and what it may be made of."""

    got: Array
    own: Array
    other: Array  # of the other turn's losses since the update before
    previous: Array  # what that update received


def received(steps: list[Step], turn: str) -> list[Received]:
    own: Tensors = {}
    other: Tensors = {}
    previous: Tensors = {}
    by_update = defaultdict(list)  # several optimisers may share a turn
    for number, step in enumerate(steps):
        mine, count = step.losses["main" if step.one_loss else turn], Counter[str]()
        events: list[Backward | Update] = [*step.backwards, *step.updates]
        for event in sorted(events, key=lambda event: event.time):
            if isinstance(event, Backward):
                sums = own if event in mine else other
                sums |= {name: sums.get(name, 0) + g for name, g in event.at_weights.items()}
            elif turn in step.turns_of(event):
                for name in (name for name in event.gradients if player_of(name) == turn):
                    got = event.gradients[name]
                    parts = [sums.pop(name, 0 * got) for sums in (own, other, previous)]
                    rows = np.reshape([got, *parts], (4, -1))
                    by_update[number, count[name]].append(rows)
                    previous[name], count[name] = got, count[name] + 1
    return [Received(*np.hstack(parts)) for parts in by_update.values()]


def clipped(got: Array, gradient: Array, tolerance: float) -> bool:
    """By its norm or element by element, if at all."""
    share, limit = np.linalg.norm(got) / (np.linalg.norm(gradient) or 1), magnitude(got)
    smaller = min(share, 1) * gradient, gradient.clip(-limit, limit)
    errors = (relative_error(got, each) for each in smaller)
    return (got.any() or not gradient.any()) and min(errors) <= 2 * tolerance


def explain(updates: list[Received], turn: str, tolerance: float) -> list[Cause] | None:
    for clips, with_previous, with_other in product((False, True), repeat=3):
        pairs = [
            (r.got, r.own + with_other * r.other + with_previous * r.previous) for r in updates
        ]
        if all(
            clipped(*pair, tolerance) if clips else relative_error(*pair) <= tolerance
            for pair in pairs
        ):
            causes = FROM_THE_OTHER_LOSS[turn], FROM_THE_LAST_STEP[turn], CLIPPED
            return list(compress(causes, (with_other, with_previous, clips)))
    return None


def judge_gradients(checklist: Checklist, steps: list[Step], turn: str) -> bool:
    """Gives whether they are right."""
    updates = [r for r in received(steps, turn) if np.isfinite(r.own).all()]
    if not updates:
        return False
    stage, error = STAGES[turn], max(relative_error(r.got, r.own) for r in updates)
    causes = explain(updates, turn, checklist.tolerance)
    if causes is None:
        hint = "It should be the gradient of the turn's loss. Look for a decay or a scale."
        checklist.differs(stage, "What the optimiser receives", error, hint)
        return False
    allowed = [CLIPPED] if checklist.declaration.clipping else []
    checklist.named(stage, *(each for each in causes if each not in allowed))
    if not causes:
        checklist.measured(error, len(updates))
    return not causes
