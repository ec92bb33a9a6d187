"""Is the gradient that an optimiser receives that of its own turn's loss, and nothing else?"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from parity.checking.findings import Cause, cause
from parity.checking.tolerances import magnitude
from parity.mistakes import constants
from parity.mistakes.adam import GradientsAccumulate
from parity.mistakes.adversary import AdversaryGradientsKept, AdversaryLossLeaks
from parity.reference.operations import Array, Tensors
from parity.stages.checklist import Checklist, relative_error, shortest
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
CLIPPING_ERROR = 1e-5  # PyTorch adds 1e-6 to the norm that it divides by


class Received(NamedTuple):
    """The gradient at one update, and what it may be made of."""

    got: Array
    own: Array
    other: Array  # of the other turn's losses since the update before
    previous: Array  # what that update received
    weights: Array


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
                    rows = np.reshape([got, *parts, event.before[name]], (5, -1))
                    by_update[number, count[name]].append(rows)
                    previous[name], count[name] = got, count[name] + 1
    return [Received(*np.hstack(parts)) for parts in by_update.values()]


Change = tuple[list[Cause], Callable[[Array, Received], Array], float]  # with its own error


def changes(first: Received, gradient: Array, tolerance: float) -> Iterator[Change]:
    """What may have made `first.got` of `gradient`."""
    norm, largest = float(np.linalg.norm(first.got)), magnitude(first.got)
    if not norm:
        return
    slack, allowed = max(tolerance, CLIPPING_ERROR), {"clipping": True}
    most = shortest(norm, slack * norm)
    by_norm = replace(cause(constants.NormClipped.at(most)), declaration=allowed)
    yield [by_norm], lambda g, _: g * min(1, most / (np.linalg.norm(g) or 1)), 2 * slack
    limit = shortest(largest, tolerance * largest)
    by_value = replace(cause(constants.ValuesClipped.at(limit)), declaration=allowed)
    yield [by_value], lambda g, _: g.clip(-limit, limit), 2 * tolerance
    fitted = float((first.got - gradient) @ first.weights / (first.weights @ first.weights))
    decay = shortest(fitted, tolerance * largest / magnitude(first.weights) / 2)
    yield (
        [cause(constants.DecayInGradients.at(decay))],
        lambda g, r: g + decay * r.weights,
        tolerance,
    )


def explain(updates: list[Received], turn: str, tolerance: float) -> list[Cause] | None:
    sums = []
    for with_previous, with_other in product((0, 1), repeat=2):
        causes = [FROM_THE_OTHER_LOSS[turn]] * with_other + [
            FROM_THE_LAST_STEP[turn]
        ] * with_previous
        pairs = [(r, r.own + with_other * r.other + with_previous * r.previous) for r in updates]
        wrong = [(r, g) for r, g in pairs if relative_error(r.got, g) > tolerance]
        if not wrong:
            return causes
        sums.append((causes, pairs, wrong[0]))
    for causes, pairs, first_wrong in sums:
        for more, change, allowed in changes(*first_wrong, tolerance):
            if all(relative_error(r.got, change(g, r)) <= allowed for r, g in pairs):
                return causes + more
    return None


def multiple(update: Received, tolerance: float) -> float | None:
    factor = float(update.got @ update.own / (update.own @ update.own or 1))
    return factor if relative_error(update.got, factor * update.own) <= tolerance else None


def judge_gradients(checklist: Checklist, steps: list[Step], turn: str) -> bool:
    """Gives whether they are right."""
    stage, tolerance = STAGES[turn], checklist.tolerance
    updates = [r for r in received(steps, turn) if np.isfinite(r.own).all()]
    if not updates:
        return False
    causes, clips = explain(updates, turn, tolerance), checklist.declaration.clipping
    if causes is not None:
        checklist.named(stage, *(c for c in causes if not (clips and "clipping" in c.declaration)))
        for update in () if causes else updates:
            checklist.measured(relative_error(update.got, update.own))
        return not causes
    factors = [multiple(update, tolerance) for update in updates]
    if clips and all(factor and 0 < factor < 1 + tolerance for factor in factors):
        checklist.right(stage)
        return False
    wrong = next(r for r in updates if relative_error(r.got, r.own) > tolerance)
    factor = multiple(wrong, tolerance)
    hint = None if factor is None else f"It is {factor:.6g} times the gradient of the turn's loss."
    if hint and factor and 0 < factor < 1:
        hint += " If that is clipping, pass clipping=True."
    checklist.unnamed(stage, "what the optimiser receives", wrong.got, wrong.own, hint)
    return False
