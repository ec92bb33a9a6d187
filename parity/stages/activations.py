"""Judge a mapped network's input, and each activation on the layer's output before it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from parity.checking.findings import Cause, cause
from parity.mistakes import choices
from parity.mistakes.layers import NuisanceFirst
from parity.reference.operations import Array, Tensors
from parity.stages import forms
from parity.stages.checklist import Checklist, relative_error, shortest
from parity.stages.record import Call

STAGE = "activations"


class Hidden(NamedTuple):
    name: str  # such as encoder/h1
    before: Array
    after: Array
    slope: Array


def curve(name: str, a: Array) -> tuple[Array, Array]:
    h, backward = forms.reference((choices.activation(name),), {}).activation(a)
    return h, backward(np.ones_like(a))


def candidates(hidden: Hidden, declared: str) -> Iterator[str]:
    yield from (declared, "relu", "leaky_relu", *choices.ACTIVATIONS)
    slopes = hidden.slope[hidden.before < 0] / (hidden.slope.max() or 1)
    if slopes.size and 1e-4 <= slopes.max() < 1:
        yield f"leaky_relu({shortest(slopes.max(), 1e-6 * slopes.max())})"


def identify(hidden: Hidden, declared: str, tolerance: float) -> tuple[str, Array] | None:
    """The activation, and the factor by which dropout multiplies each unit."""
    for name in candidates(hidden, declared):
        h, kept = curve(name, hidden.before)[0], hidden.after != 0
        if relative_error(hidden.after, h) <= tolerance:
            return name, np.ones_like(h)
        scale = (hidden.after * h).sum() / ((h * kept) ** 2).sum() if (h * kept).any() else 0
        dropped = (~kept & (abs(h) > 0.1))[hidden.before > 0].any()
        if scale > 1 and dropped and relative_error(hidden.after, scale * h * kept) <= tolerance:
            return name, scale * kept
    return None


def judge_activations(checklist: Checklist, layers: list[Hidden]) -> None:
    declaration, tolerance = checklist.declaration, checklist.tolerance
    found: dict[str, dict[str, set[Any]]] = {"activation": {}, "dropout": {}}
    for hidden in layers:
        network = hidden.name.partition("/")[0]
        declared = declaration.of("activation", network)
        known = identify(hidden, declared, tolerance)
        h, slope = curve(known[0] if known else declared, hidden.before)
        checklist.right(STAGE)
        if not known:
            checklist.unnamed(STAGE, hidden.name, hidden.after, h)
            continue
        found["activation"].setdefault(network, set()).add(known[0])
        found["dropout"].setdefault(network, set()).add(bool((known[1] != 1).any()))
        checklist.measured(relative_error(hidden.after, h * known[1]))
        if relative_error(hidden.slope, slope * known[1]) > tolerance:
            checklist.unnamed(STAGE, f"the slope of {hidden.name}", hidden.slope, slope * known[1])
    found["dropout"] = {network: {any(seen)} for network, seen in found["dropout"].items()}
    for setting, networks in found.items():
        everywhere = len(set().union(*networks.values())) == 1
        for network, values in networks.items():
            for value in sorted(values - {declaration.of(setting, network)}):
                accepted = {setting: value if everywhere else {network: value}}
                named = choice_cause(setting, value, declaration.of(setting, network))
                if not everywhere:
                    named = replace(named, diagnosis=f"In the {network}: {named.diagnosis}")
                checklist.named(
                    STAGE, replace(named, declaration=accepted if len(values) == 1 else {})
                )


def choice_cause(setting: str, value: Any, declared: Any) -> Cause:
    if value == getattr(forms.PAPER, setting):
        return forms.against_declaration(setting, value, declared)
    if setting == "dropout":
        return Cause("dropout", "The hidden units pass through dropout.", "Remove it.")
    return cause(choices.activation(value))


def judge_input(checklist: Checklist, call: Call, given: Tensors, latent: int) -> None:
    """The encoder's must be x or [x, s]. The decoder's must end with s, if z is not all of it."""
    stage, rows = f"{call.network}'s input", len(given["x"])
    if call.rows is None:
        return
    got = call.inputs[0].reshape(len(call.rows), -1)
    width = given["x"].shape[1] if call.network == "encoder" else latent
    labels = given["s"].argmax(axis=1)[call.rows % rows]
    if got.shape[1] < width:
        checklist.described(stage, f"It has {got.shape[1]} columns, where {width} are needed.")
        return
    s = (labels[:, None] == np.arange(got.shape[1] - width)).astype(float)
    first, last = (
        (given["x"],) * 2 if call.network == "encoder" else (got[:, :width], got[:, -width:])
    )
    if relative_error(got, np.hstack([first, s])) <= checklist.tolerance:
        checklist.right(stage)
    elif relative_error(got, np.hstack([s, last])) <= checklist.tolerance:
        checklist.named(stage, cause(NuisanceFirst))
    else:
        hint = "It should be x or z as it is, and then s, one-hot, if the network sees s."
        checklist.unnamed(stage, f"{call.network}/input", got, np.hstack([first, s]), hint)
