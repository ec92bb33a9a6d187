"""Judge a step's way back: each loss's gradients, and what each piece makes of the original's."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from parity.checking.comparison import factor_between
from parity.checking.report import abridged
from parity.comparing import causes
from parity.comparing.frameworks.chainer_program import reduced_shapes
from parity.comparing.program import Key
from parity.comparing.step import ONE, Step
from parity.comparing.twins import size_of
from parity.comparing.updates import Turn
from parity.reference.operations import Array


class Gap(NamedTuple):
    key: Key
    where: str
    size: float
    got: Array
    expected: Array

    def factor(self, tolerance: float) -> float | None:
        return factor_between(self.got, self.expected, tolerance * size_of(self.got))


def terms(step: Step, turn: Turn) -> Iterator[Gap]:
    """The loss's gradients that differ, at what it is computed from."""
    loss = step.ours.losses[turn.number]
    return gaps(step, turn, {loss: ONE}, step.neutral.pull({loss: ONE}))


def growth(gap: Gap, step: Step, resized: Step, turn: Turn) -> int | None:
    """The power of the rows that a term's factor goes with: it tells a sum from a weight."""
    others = (
        other.factor(step.tolerance) for other in terms(resized, turn) if other.key == gap.key
    )
    first, second = gap.factor(step.tolerance), next(others, 1)
    if not first or not second or second / first < 0:
        return None
    rows = len(resized.trace.batches.original[0]) / len(step.trace.batches.original[0])
    power = math.log(second / first, rows)
    return next((whole for whole in (-1, 0, 1) if abs(power - whole) < 0.01), None)


def judge_detaching(whole: Step, turns: list[Turn]) -> None:
    """On a step with no cuts. A port may detach more than the original, as a GAN's often does."""
    trained = set[str]().union(*(turn.ports for turn in turns))
    for turn, loss in zip(turns, whole.ours.losses, strict=True):
        got, allowed = whole.theirs.pull({loss: ONE}), whole.pieces[loss].sources
        moved = {name for name in trained - turn.ports if (np.abs(got[name]) > 0).any()}
        reached = [
            ours[0].name
            for ours, theirs in whole.twins.pairs
            if any(weight.name in moved for layer in theirs for weight in layer.weights)
            if not any(weight.name in allowed for layer in ours for weight in layer.weights)
        ]
        if reached:
            what = f"its gradient reaches the weights of {', '.join(abridged(reached))}"
            whole.twins.add(whole.label(loss), what, causes.NOT_DETACHED)


def judge_gradients(step: Step, turn: Turn, resized: Step | None) -> None:
    loss, true = step.ours.losses[turn.number], step.trace.gradients[turn.number]
    for gap in terms(step, turn):
        shapes = reduced_shapes(step.pieces[loss], step.ours.leaves[gap.key])
        power = growth(gap, step, resized, turn) if resized else None
        cause = causes.of_term(gap.factor(step.tolerance), power, shapes)
        step.note(step.label(loss), f"its gradient at {gap.where}", gap.size, cause)
    if step.stretched:
        return
    for gap in gaps(step, turn, {place: true[place] for place in step.comparable()}, true):
        if gap.key not in step.blamed:
            cause = causes.of_gradient(gap.got, gap.expected, step.tolerance)
            step.note(gap.where, "the gradient", gap.size, cause)


def gaps(
    step: Step, turn: Turn, seeds: Mapping[Key, Array], usual: Mapping[Key, Array]
) -> Iterator[Gap]:
    """Only a gradient that leads to a weight of this turn matters. `usual` gives the scales."""
    twins, ours = step.twins, step.ours.pull(seeds)
    theirs = step.theirs.pull({p: step.ported(p, seeds[p]) for p in step.ours.places if p in seeds})
    leading: set[Key] = set(turn.held)
    for place in step.ours.places:
        if not leading.isdisjoint(step.pieces[place].sources):
            leading.add(place)
    for place in (place for place in step.cuts if place in leading):
        output = place._replace(side="output")
        if place != output and twins.partners[twins.layers[place.layer]] in twins.misfits:
            continue
        scale = max(size_of(usual[each]) for each in (place, output) if each in usual)
        expected = step.ported(place, ours[place])
        if size := step.gap(place.layer, theirs[place], expected, scale):
            yield Gap(
                place, f"the {place.side} of {step.label(place)}", size, theirs[place], expected
            )
    trained = {name: ours[name] * (name in turn.held) for name in step.trace.weights}
    for pair in twins.pairs:
        names = [weight.name for layer in pair.original for weight in layer.weights]
        scale = max(size_of(each[name]) for name in names for each in (ours, usual))
        for name, expected in twins.layout.weights([pair], trained).items():
            if name not in turn.shared:
                continue
            expected = expected / np.maximum(turn.marks[name], 1)  # one bias may stand for two
            if size := step.gap(pair.original[0].name, theirs[name], expected, scale):
                yield Gap(names[0], name, size, theirs[name], expected)
