"""Judge a step's way forward: its values, its noise and its running statistics."""

from contextlib import suppress

import numpy as np

from parity.checking.comparison import factor_between
from parity.checking.findings import Cause
from parity.comparing import causes
from parity.comparing.frameworks.chainer_program import Changing
from parity.comparing.program import Layer, Place
from parity.comparing.step import Step
from parity.comparing.twins import size_of
from parity.errors import ParityError
from parity.reference.operations import Array


def piece_label(step: Step, place: Place) -> str:
    if place.side != "input":
        return step.label(place)
    sources = (key for key in step.pieces[place].sources if isinstance(key, Place))
    before = ", ".join(dict.fromkeys(map(step.label, sources)))
    return f"from {before} to {step.label(place)}" if before else f"before {step.label(place)}"


def judge_values(step: Step) -> None:
    for place in (*step.cuts, *step.ours.losses):
        if place not in step.theirs.values or place not in step.ours.values:
            continue
        piece, got = step.pieces[place], step.theirs.values[place]
        expected = step.ported(place, step.ours.values[place])
        usual = (step.trace if place.layer else step.neutral).values[place]
        if got.shape != expected.shape:
            what = f"the shape is {got.shape}, and should be {expected.shape}{step.when}"
            cause = causes.of_shape(piece.functions, step.twins.port.framework)
            step.twins.add(piece_label(step, place), what, cause, about="the shape")
            with suppress(ParityError):  # the original may not run with the port's shapes
                if slope := other_slope(step, place, cover_all=False):
                    step.twins.add(
                        piece_label(step, place), "the value differs too", slope, about="the value"
                    )
        elif gap := step.gap(place.layer, got, expected, size_of(usual)):
            cause = cause_of_value(step, place, got, expected)
            step.note(piece_label(step, place), "the value", gap, cause)
        else:
            continue
        if place.layer:  # a loss's gradients tell its terms apart
            step.blamed.update(piece.sources)


def cause_of_value(step: Step, place: Place, got: Array, expected: Array) -> Cause:
    piece, framework = step.pieces[place], step.twins.port.framework
    allowed = step.tolerance * size_of(expected)
    if not place.layer:
        return causes.of_loss(piece.functions)
    if slope := other_slope(step, place):
        return slope
    for factor, tried in step.with_other_exponents.items():
        if np.abs(got - step.ported(place, tried.values[place])).max() <= allowed:
            return causes.exponent(factor)
    if (step.twins.layers[place.layer].kind, place.side) == ("batch normalisation", "output"):
        return causes.MODE
    if not piece.functions[1:] and not piece.sources:  # nothing but the cut's own copy
        return causes.GIVEN
    port_layer = step.twins.partners[step.twins.layers[place.layer]].owner
    strided = any(np.max(getattr(f, "stride", getattr(f, "sy", 1))) > 1 for f in piece.functions)
    uneven = strided and str(getattr(port_layer, "padding", "")).lower() == "same"
    if uneven and (padding := causes.at_borders(piece.functions, framework)):
        return padding
    return causes.of_value(got, expected, allowed, piece.functions)


def other_slope(step: Step, place: Place, **changes: object) -> Cause | None:
    """If another slope gives the port's value. That is linear in it, so two passes tell."""
    functions, got = step.pieces[place].functions, step.theirs.values[place]
    for slope in [each.slope for each in functions if type(each).__name__ == "LeakyReLU"][:1]:
        values = []
        for tried in 0.0, 0.5:
            with Changing(slope=tried, **changes):
                values.append(step.ported(place, step.replay(step.given).values[place]))
        if got.shape == values[0].shape:
            leak = 2 * (values[1] - values[0])
            found = factor_between(got - values[0], leak, step.tolerance * size_of(got))
            if found is not None and not np.isclose(found, [slope, 1], 1e-3).any():  # 1 is none
                return causes.leaky_slope(found, slope, step.twins.port.framework)
    return None


def judge_noise(step: Step) -> None:
    noise, twins = step.theirs.noise, step.twins

    def add(after: str, what: str, cause: Cause) -> None:
        known = twins.label(twins.layers[after]) if after in twins.layers else after
        place = f"after {known}" if after else "before the first layer"
        twins.add(place, what + step.when, cause, about=what)

    spare = list(noise.drawn)
    for number, draw in enumerate(step.trace.draws):
        rate, shape = noise.taken.get(number), draw.values.shape
        rivals = [place for place, own in enumerate(spare) if own.rate and own.after == draw.after]
        if number in noise.taken:
            if draw.rate is not None and rate is not None and not np.isclose(rate, draw.rate):
                what = f"the dropout's rate is {rate:.6g}, and should be {draw.rate:.6g}"
                add(draw.after, what, causes.DROPOUT)
        elif draw.rate and rivals:
            got, expected = spare.pop(rivals[0]).values.shape, twins.layout.value(draw.values).shape
            what = f"the dropout's mask has the shape {got}, and should have {expected}"
            add(draw.after, what, causes.DROPOUT_SHAPE)
        elif draw.rate:
            add(
                draw.after,
                f"the original's dropout of {draw.rate:.6g} has no partner",
                causes.DROPOUT,
            )
        else:
            add(
                draw.after,
                f"only the original draws {draw.kind} noise, of shape {shape}",
                causes.NOISE,
            )
    for after in noise.repeated:
        add(after, "a random key is used a second time", causes.KEY_REUSED)
    for draw in spare:
        if draw.rate:
            add(draw.after, f"the port's dropout of {draw.rate:.6g} has no partner", causes.DROPOUT)
        else:
            what = f"only the port draws {draw.kind} noise, of shape {draw.values.shape}"
            add(draw.after, what, causes.NOISE)


def judge_statistics(step: Step) -> None:
    twins, weights = step.twins, step.trace.weights
    moved = weights | {name: step.ours.values[name] for name in twins.original.statistics()}
    for pair in (pair for pair in twins.pairs if pair.original[0].kind == "batch normalisation"):
        layer = pair.original[0]
        before, after = (twins.layout.weights([pair], each) for each in (weights, moved))
        for name, role, _ in (w for w in pair.port[0].weights if w.name in step.theirs.values):
            if role == "avg_var" and twins.port.framework in ("Keras", "Flax"):
                after[name] = with_biased_variance(step, layer, before[name], after[name])
            gap = step.gap(layer.name, step.theirs.values[name], after[name], 0)
            if gap and layer.weights[0].name not in step.blamed:
                step.note(twins.label(layer), f"its {role}", gap, causes.STATISTICS)


def with_biased_variance(step: Step, layer: Layer, before: Array, after: Array) -> Array:
    inputs = step.ours.values.get(Place(layer.name, 0, "input"))
    if inputs is None or not step.trace.training:
        return after
    step.twins.unjudged.append(causes.BIASED_VARIANCE.format(step.twins.port.framework))
    decay = step.twins.partners.get(layer, layer).settings["decay"]
    kept, count = decay ** step.ours.calls[layer] * before, inputs.size // after.size
    return kept + (after - kept) * (count - 1) / count
