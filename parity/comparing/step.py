"""One pass of both programs, in which each piece starts from the original's values."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from unittest import mock

import numpy as np

from parity.checking.findings import Cause
from parity.comparing.frameworks.chainer_program import ScalingExponents, pieces
from parity.comparing.noise import Noise
from parity.comparing.passes import Pass
from parity.comparing.program import Key, Place
from parity.comparing.twins import Batches, Cuts, Twins, size_of
from parity.reference.operations import Array, Tensors

# The size to which the layers' outputs are stretched, and how much the noise is.
REACH, SPREAD = 40, 4
STRETCHED_TOLERANCE = 1e-3  # rounding grows there, and a clamp's effect is far larger
ONE = np.ones(())


class Trace:
    """The original's own pass, whole: its values, and each loss's gradient at every place."""

    def __init__(
        self, twins: Twins, weights: Tensors, batches: Batches, seed: int = 0, training: bool = True
    ) -> None:
        self.weights, self.batches, self.seed, self.training = weights, batches, seed, training
        run = partial(twins.run_original, weights, training=training, batch=batches.original)
        plain = run(Noise(seed))
        zeros = {place: 0 * plain.values[place] for place in plain.places if place.layer}
        whole = run(Noise(seed), given=zeros, joined=True)
        self.values, self.draws = whole.values, whole.noise.drawn
        self.gradients = [whole.pull({loss: ONE}) for loss in whole.losses]


class Step:
    def __init__(self, twins: Twins, trace: Trace, cuts: Cuts, when: str, sign: int = 0) -> None:
        """With a `sign`, the layers' outputs are stretched that way, to where clamps act."""
        self.twins, self.trace, self.when, self.stretched = twins, trace, when, bool(sign)
        self.cuts = {place: shape for place, shape in cuts.items() if place in trace.values}
        self.tolerance = STRETCHED_TOLERANCE if sign else twins.tolerance
        self.given = {place: trace.values[place] for place in self.cuts}
        spread = SPREAD if sign else 1
        for place in (place for place in self.given if sign and place.side == "output"):
            size = size_of(self.given[place]) or 1
            self.given[place] = sign * REACH / size * abs(self.given[place])
        offered = list(trace.draws)
        for number, draw in enumerate(trace.draws):
            if draw.kind == "normal":
                offered[number] = draw._replace(values=draw.values * spread)
            elif twins.mirrored.get((draw.after, draw.rate)):
                offered[number] = draw._replace(values=1 - draw.values)
        self.theirs = twins.run_port(
            twins.port_weights(trace.weights),
            Noise(trace.seed, spread, offered, twins.layout.value),
            trace.training,
            {place: self.ported(place, value) for place, value in self.given.items()},
            batch=trace.batches.port,
        )
        self.ours = self.replay(self.given)
        self.pieces = pieces(self.ours)
        self.blamed: set[Key] = set()  # their gradients pass through a piece whose value differs

    def replay(self, given: Mapping[Place, Array]) -> Pass:
        """The original, with the port's dropout rates and settings. Those are told apart, and so
        hide nothing else."""
        noise, trace = self.theirs.noise, self.trace
        rates = {number: 0.0 for number in range(len(trace.draws)) if number not in noise.taken}
        rates |= {number: rate for number, rate in noise.taken.items() if rate is not None}
        with ExitStack() as patches:
            for ours, theirs in self.twins.partners.items():
                for key in ours.settings.keys() & theirs.settings.keys():
                    patches.enter_context(mock.patch.object(ours.owner, key, theirs.settings[key]))
            noise = Noise(trace.seed, noise.spread, rates=rates)
            return self.twins.run_original(
                trace.weights, noise, trace.training, given, batch=trace.batches.original
            )

    @cached_property
    def neutral(self) -> Pass:
        """A trained model's loss and gradients are small differences of numbers of this size."""
        return self.replay({place: 0 * value for place, value in self.given.items()})

    @cached_property
    def with_other_exponents(self) -> dict[float, Pass]:
        """By the factor: a variance and a deviation are easily taken for each other."""
        passes = {}
        for factor in 2, 0.5:
            with ScalingExponents(factor):
                passes[factor] = self.replay(self.given)
        return passes

    def ported(self, place: Place, array: Array) -> Array:
        if place.side == "loss":
            return array
        array = self.twins.layout.value(array, self.twins.layers[place.layer].kind)
        return array.reshape(self.cuts[place] or array.shape)

    def comparable(self) -> list[Place]:
        return [p for p, shape in self.cuts.items() if shape and p in self.theirs.values]

    def error(self) -> float:
        """Of all the values together."""
        pairs = (
            (self.theirs.values[place], self.ported(place, self.ours.values[place]))
            for place in (*self.comparable(), *self.ours.losses)
        )
        sized = ((a, b) for a, b in pairs if a.shape == b.shape)
        return sum(float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1)) for a, b in sized)

    def label(self, place: Place) -> str:
        if place.side == "loss":
            return f"loss {place.call + 1}" if self.twins.turns > 1 else "the loss"
        return self.twins.label(self.twins.layers[place.layer])

    def gap(self, layer: str, got: Array, expected: Array, scale: float) -> float:
        if self.stretched and not np.isfinite(expected).all():
            return 0
        return self.twins.gap(got, expected, scale, self.tolerance + self.cancellation(layer))

    def cancellation(self, name: str) -> float:
        """Keras and Flax take a variance as the difference of two means, which loses digits."""
        layer = self.twins.layers.get(name)
        if self.stretched or not layer or layer.kind != "batch normalisation":
            return 0
        values = (self.ours.values[p] for p in self.ours.places if p[::2] == (name, "input"))
        channels = (a.swapaxes(0, 1).reshape(a.shape[1], -1) for a in values)
        ratios = [a.mean(axis=1) ** 2 / (a.var(axis=1) + layer.settings["eps"]) for a in channels]
        return 4 * float(np.finfo(self.twins.dtype).eps * np.max(ratios, initial=0))

    def note(self, place: str, subject: str, gap: float, cause: Cause) -> None:
        size = f"is off by {gap:.1e} of its scale" if gap < np.inf else "is NaN or infinite"
        self.twins.add(place, f"{subject} {size}{self.when}", cause, gap, about=subject)
