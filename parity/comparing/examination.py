"""Take an original and its port through every comparison."""

import math
from collections.abc import Collection

import numpy as np

from parity.checking.report import abridged
from parity.comparing import causes
from parity.comparing.batches import resized_step
from parity.comparing.gradients import judge_detaching, judge_gradients
from parity.comparing.initial import judge_initial_weights
from parity.comparing.step import Step, Trace
from parity.comparing.twins import Cuts, Twins
from parity.comparing.updates import Turn
from parity.comparing.values import judge_noise, judge_statistics, judge_values
from parity.reference.operations import Tensors

NUDGE = 0.05


def nudged(twins: Twins, turns: list[Turn]) -> Tensors:
    """Weights that are all 0 or all 1 would hide what they are added to or multiplied by."""
    rng, weights = np.random.default_rng(0), dict(twins.original.start)
    changing = set(twins.original.statistics()).union(*(turn.held for turn in turns))
    for name in sorted(name for name in changing if np.ptp(weights[name]) == 0):
        noise = NUDGE * rng.uniform(-1, 1, weights[name].shape)
        weights[name] = np.asarray(weights[name] + noise, weights[name].dtype)
    return weights


def judge_settings(twins: Twins) -> None:
    for ours, theirs in twins.partners.items():
        for key in (key for key in ours.settings if key in theirs.settings):
            got, expected = theirs.settings[key], ours.settings[key]
            if not math.isclose(got, expected, rel_tol=1e-6):
                what, cause = causes.setting(key, got, expected, twins.port.framework)
                twins.add(twins.label(ours), what, cause, abs(got / (expected or 1) - 1))
        allowed = {"padding_idx": getattr(ours.owner, "ignore_label", None)}
        for key, given in sorted(theirs.extras.items() - allowed.items()):
            twins.add(twins.label(ours), f"its {key} is {given}", causes.EXTRA)


def judge_step(step: Step, turns: list[Turn], resized: Step | None = None) -> None:
    judge_values(step)
    if not step.stretched:
        judge_noise(step)
        judge_statistics(step)
    for turn in turns if step.trace.training else ():
        judge_gradients(step, turn, resized)


def differing(step: Step, turns: list[Turn]) -> set[object]:
    """On trial: nothing of it is reported."""
    twins = step.twins
    found, twins.found = twins.found, {}
    judge_step(step, turns)
    tried, twins.found = set(twins.found), found
    return tried


def judge_modes(twins: Twins, trace: Trace, cuts: Cuts, turns: list[Turn]) -> None:
    """A part may be in evaluation mode on purpose. It is not, if training mode agrees better."""
    port, resting = twins.port, twins.port.resting
    as_given = differing(Step(twins, trace, cuts, ""), turns)
    port.resting = []
    if differing(Step(twins, trace, cuts, ""), turns) < as_given:
        place = "the model" if "" in resting else ", ".join(abridged(resting))
        twins.add(place, "it was handed in in evaluation mode", causes.RESTING)
    else:
        port.resting = resting


def reordered(step: Step) -> bool:
    """Whether some layer gets the same numbers as the original's, but not in the same places."""
    for layer in step.twins.layers:
        places = [place for place in step.comparable() if place[::2] == (layer, "input")]
        got = np.concatenate([[], *(step.theirs.values[p].ravel() for p in places)])
        ours = np.concatenate([[], *(step.ported(p, step.ours.values[p]).ravel() for p in places)])
        if not np.allclose(got, ours, 1e-3, 1e-3) and np.allclose(
            np.sort(got), np.sort(ours), 1e-3, 1e-3
        ):
            return True
    return False


def examine(twins: Twins, steps: int, skip: Collection[str]) -> None:
    original, turns = twins.original, [Turn(twins, number) for number in range(twins.turns)]
    judge_settings(twins)
    trace = Trace(twins, nudged(twins, turns), twins.batches)
    cuts = twins.cuts(trace.weights, True, twins.batches)
    twins.settle(trace.values, lambda: Step(twins, trace, cuts, "").error())
    if twins.port.resting:
        judge_modes(twins, trace, cuts, turns)
    # A right port may have its rows, or a layer's calls, in another order.
    whole = reordered(Step(twins, trace, cuts, "")) and not differing(
        Step(twins, trace, {}, ""), turns
    )
    resized = None if "batch_size" in skip else resized_step(twins, trace.weights, cut=not whole)
    if turns[1:]:
        judge_detaching(Step(twins, trace, {}, ""), turns)
    cuts, traces = {} if whole else cuts, []
    for number in range(1, steps + 1):
        traces.append(trace)
        when = f", from step {number} on" if number > 1 else ""
        judge_step(Step(twins, trace, cuts, when), turns, resized)
        weights = trace.weights | {name: trace.values[name] for name in original.statistics()}
        for turn in turns if original.optimisers else ():
            gradients = {name: trace.gradients[turn.number][name] for name in turn.held}
            weights |= original.update(turn.number, weights, gradients)
        trace = Trace(twins, weights, twins.batches, number, training=number < steps)
    if "evaluation" not in skip:
        evaluating = {} if whole else twins.cuts(trace.weights, False, twins.batches)
        judge_step(Step(twins, trace, evaluating, ", in evaluation mode"), turns)
    if resized:
        twins.presumed = causes.BATCH_SIZE
        judge_values(resized)
    twins.presumed = causes.GUARD
    for sign in (1, -1) if "extremes" not in skip else ():
        judge_step(Step(twins, traces[0], cuts, ", at large values", sign), turns)
    twins.presumed = None
    original.restart()
    for turn in turns if "updates" not in skip else ():
        own = [(t.weights, {n: t.gradients[turn.number][n] for n in t.weights}) for t in traces]
        turn.judge(own, set[str]().union(*(other.held for other in turns)) - turn.held)
    if "initialisation" not in skip:
        judge_initial_weights(twins)
    if uncut := [name for name in twins.layers if all(p.layer != name for p in cuts)]:
        twins.unjudged.append(
            f"{', '.join(abridged(uncut))} apart from what surrounds them, or at large values"
        )
