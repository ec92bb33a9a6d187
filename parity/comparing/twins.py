"""An original and its port, with their layers paired, and the differences found so far."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from parity.checking.findings import Cause
from parity.checking.tolerances import RELATIVE
from parity.comparing import causes
from parity.comparing.frameworks.chainer_program import ChainerProgram, pieces
from parity.comparing.layout import CONVOLUTIONS, Layout, roles_of
from parity.comparing.noise import Noise
from parity.comparing.pairing import Pair, find, pair_layers, signature
from parity.comparing.passes import NEVER_CUT, Pass
from parity.comparing.program import Key, Layer, Place, Program, blaming
from parity.comparing.report import Difference
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors

Cuts = dict[Place, tuple[int, ...] | None]
OPTIONAL_ROLES = {"b", "gamma", "beta", "avg_mean"}
CLEARLY = 10  # tolerances: a smaller difference may have stayed just within one before
BETTER = 0.99  # than rounding can make it


def size_of(array: Array) -> float:
    return float(np.abs(np.nan_to_num(array, posinf=0, neginf=0)).max(initial=0))


class Batches(NamedTuple):
    original: Sequence[Any]
    port: Sequence[Any]


class Twins:
    def __init__(
        self,
        original: ChainerProgram,
        port: Program,
        batch: Sequence[Any],
        port_batch: Sequence[Any] | None,
        mapping: Mapping[Any, Any],
    ) -> None:
        self.original, self.port = original, port
        self.found: dict[object, Difference] = {}
        self.unjudged: list[str] = []
        self.compared, self.worst = 0, 0.0
        self.presumed: Cause | None = None  # of whatever shows only from now on
        with blaming("the original"):
            original.prepare(batch)
        kernels = (a.weights for a in original.layers if a.kind in CONVOLUTIONS)
        ranks = {max(original.start[w.name].ndim for w in weights) for weights in kernels}
        self.layout = Layout(port, ranks or {4} if port.channels_last else ())
        port_batch = self.layout.batch(batch) if port_batch is None else port_batch
        with blaming("the port"):
            port.prepare(port_batch)
        if not any(layer.kind == "LSTM" for layer in port.layers):
            original.spell_out_cells()
        if not any(layer.kind in NEVER_CUT for layer in original.layers):
            port.spell_out_cells()
        self.dtype = min(original.dtype, port.dtype)
        if self.dtype not in RELATIVE:
            raise ParityError(f"the weights must be float32 or float64, not {self.dtype}")
        self.tolerance = RELATIVE[self.dtype]
        self.batches = Batches(batch, port_batch)
        self.run_original = partial(Pass, original, "the original", batch=batch)
        self.run_port = partial(Pass, port, "the port", batch=port_batch)
        self.pair(mapping)

    def pair(self, mapping: Mapping[Any, Any]) -> None:
        original, port = self.original, self.port
        ours = self.run_original(original.start, Noise(0))
        theirs = self.run_port(port.start, Noise(0))
        self.require_turns(ours, theirs)
        self.images = list(flattened_images(ours))
        mapped = [layer for given in mapping for layer in find(original, "original", given)]
        self.free = set(original.layers) - set(mapped)
        pairs, self.guessed = pair_layers(original, port, [*ours.calls, *theirs.calls], mapping)
        self.use(pairs)
        # A mask that is made by hand may keep the high numbers or the low ones.
        uniform = [d for d in (*ours.noise.drawn, *theirs.noise.drawn) if d.kind == "uniform"]
        by_hand = any(draw.rate is None for draw in uniform)
        self.mirrored = {(draw.after, draw.rate): False for draw in uniform if by_hand}

    def use(self, pairs: list[Pair]) -> None:
        self.all_pairs = pairs
        self.pairs = [pair for pair in pairs if self.layout.fits(pair, self.original.start)]
        single = [pair for pair in self.all_pairs if len(pair.original) == len(pair.port) == 1]
        self.partners = {pair.original[0]: pair.port[0] for pair in single}
        self.misfits = [pair.port[0] for pair in single if pair not in self.pairs]
        shares = {}
        for ours, theirs in (pair for pair in self.pairs if pair not in single):
            if ours[0].kind in ("linear", "convolution") and 1 in (len(ours), len(theirs)):
                whole = theirs[0] if ours[1:] else ours[0]
                parts = shares[whole] = self.shares_of(whole, Pair(ours, theirs))
                sides = (ours, parts) if ours[1:] else (parts, theirs)
                self.partners |= zip(*sides, strict=True)
        whole_layers = (layer for layer in self.original.layers if layer not in shares)
        self.layers = {layer.name: layer for layer in (*whole_layers, *self.partners)}
        names = {layer: f"the port's {layer.name}" for layer in self.port.layers}
        names |= {theirs: ours.name for ours, theirs in self.partners.items()}
        self.run_port = partial(self.run_port, names=names, skipped=self.misfits, shares=shares)
        self.run_original = partial(self.run_original, shares=shares)

    def shares_of(self, whole: Layer, pair: Pair) -> dict[Layer, slice]:
        program, parts = (
            (self.original, pair.original) if pair.original[1:] else (self.port, pair.port)
        )
        kernel = roles_of(pair.original[0], self.original.start).get("W", np.ones(1))
        ends = [0, *accumulate(signature(program, part)[1] // kernel[0].size for part in parts)]
        return {
            replace(whole, name=f"{whole.name}[{start}:{end}]"): slice(start, end)
            for start, end in pairwise(ends)
        }

    def require_turns(self, ours: Pass, theirs: Pass) -> None:
        for done in ours, theirs:
            count, losses = len(done.program.optimisers), len(done.losses)
            if count not in (0, losses):
                raise ParityError(
                    f"{done.who} has {count} optimiser(s), but its loss gives {losses} number(s); "
                    "give one for each, and nothing else"
                )
        self.turns = len(ours.losses)
        if len(theirs.losses) != self.turns:
            raise ParityError(
                f"the original has {self.turns} loss(es), but the port {len(theirs.losses)}"
            )
        if not all(np.isfinite(ours.values[loss]) for loss in ours.losses):
            raise ParityError("the original's loss is NaN or infinite on this batch")
        if not self.repeats(ours, self.run_original(ours.weights, Noise(0))):
            raise ParityError(f"the original gives another loss at each call: {causes.HOLD_STILL}")
        if not self.repeats(theirs, self.run_port(theirs.weights, Noise(0))):
            self.add("the loss", "it changes from call to call", causes.UNSTEADY)
        if not self.port.keeps_generators and theirs.noise.drawn:
            self.unjudged.append("whether each step gets a new random key")
        elif reseeded(theirs) and not reseeded(ours):
            self.add("the noise", "it is the same at each call", causes.RESEEDED)

    def repeats(self, first: Pass, second: Pass) -> bool:
        pairs = ((first.values[loss], second.values[loss]) for loss in first.losses)
        return all(np.allclose(a, b, self.tolerance / 100, 0, equal_nan=True) for a, b in pairs)

    def label(self, layer: Layer) -> str:
        """With the port's name for it, where that is another."""
        partner = self.partners.get(layer, layer).name
        same = partner.replace(".", "/").endswith(layer.name)
        return layer.name if same else f"{layer.name} ({partner})"

    def add(
        self, place: str, what: str, cause: Cause, size: float = math.inf, about: str = ""
    ) -> None:
        """What is `about` the same thing at the same place is told once."""
        if self.presumed and size > CLEARLY * self.tolerance:
            cause = self.presumed
        self.found.setdefault((place, about or what), Difference(place, what, cause, size))

    def gap(self, got: Array, expected: Array, scale: float, tolerance: float = 0) -> float:
        """As a share of the scale, or 0 if it is within the tolerance."""
        tolerance, scale = tolerance or self.tolerance, float(max(scale, size_of(expected)))
        error = float(np.abs(got - expected).max(initial=0)) / (scale or 1)
        self.compared += 1
        if error <= tolerance:
            self.worst = max(self.worst, error / float(tolerance))
            return 0
        return error if error < math.inf else math.inf

    def port_weights(self, weights: Tensors) -> Tensors:
        return self.port.start | self.layout.weights(self.pairs, weights, neutral=True)

    def judge_pairs(self) -> bool:
        """Gives whether every weight has its place."""
        before = len(self.found)
        paired = {layer for pair in self.all_pairs for layer in (*pair.original, *pair.port)}
        for whose, program in ("original", self.original), ("port", self.port):
            for layer in (layer for layer in program.layers if layer not in paired):
                what = f"this {described(program, [layer])} has no partner"
                self.add(f"the {whose}'s {layer.name}", what, causes.UNPAIRED)
        for pair in self.all_pairs:
            place = self.label(pair.original[0])
            ours, theirs = ({w.role for a in side for w in a.weights} for side in pair)
            if pair not in self.pairs:
                what = f"the port has a {described(self.port, pair.port)}"
                what += f", and the original a {described(self.original, pair.original)}"
                self.add(place, what, causes.MISFIT)
            elif lacking := sorted(OPTIONAL_ROLES & ours - theirs):
                self.add(place, f"the port has no {' or '.join(lacking)}", causes.LACKING)
            elif "b_outer" in theirs and "bh" not in theirs and self.uses(pair.original[0], "b5"):
                self.add(place, "the port has no b5", causes.INNER_BIAS)
        return len(self.found) == before

    def uses(self, layer: Layer, role: str) -> bool:
        """Whether that weight of the original is trained, or else is not 0."""
        weight = next(self.original.parameters[w.name] for w in layer.weights if w.role == role)
        return not weight.update_rule or weight.update_rule.enabled or weight.array.any()

    def cuts(self, weights: Tensors, training: bool, batches: Batches) -> Cuts:
        """Where the calls of both line up, each with the port's shape if it is of the same size."""
        ours = self.run_original(weights, Noise(0), training, batch=batches.original)
        theirs = self.run_port(self.port_weights(weights), Noise(0), training, batch=batches.port)
        cuts: Cuts = {}
        for place in (place for place in ours.places if place in theirs.values and place.layer):
            layer = self.layers[place.layer]
            partner = self.partners[layer]
            ends = [place._replace(side=side) for side in ("input", "output")]
            values = [(ours.values[end], theirs.values[end]) for end in ends if end in ours.values]
            if ours.calls[layer] != theirs.calls[partner]:
                continue
            if ours.values[place].size == theirs.values[place].size:
                cuts[place] = theirs.values[place].shape
            # One end alone may differ in a right port, as where it pads before a convolution.
            elif all(a.size != b.size and len(a) == len(b) for a, b in values) or (
                partner in self.misfits
            ):
                cuts[place] = None
        return cuts

    def swappable(self, values: Mapping[Key, Array]) -> Iterator[tuple[Layer, Layer]]:
        """Like layers that read the same input may be called in either order."""
        fed = [a for a in self.partners if Place(a.name, 0, "input") in values and a in self.free]
        for first, second in combinations(fed, 2):
            one, other = (values[Place(layer.name, 0, "input")] for layer in (first, second))
            crossed = Pair([first], [self.partners[second]]), Pair([second], [self.partners[first]])
            if np.array_equal(one, other) and all(
                self.layout.fits(p, self.original.start) for p in crossed
            ):
                yield first, second

    def swap(self, first: Layer, second: Layer) -> None:
        crossed = {first: [self.partners[second]], second: [self.partners[first]]}
        self.use([Pair(ours, crossed.get(ours[0], theirs)) for ours, theirs in self.all_pairs])

    def settle(self, values: Mapping[Key, Array], error: Callable[[], float]) -> None:
        """Of two ways to flatten an image, read a mask or pair layers, keep the better."""
        least = error()

        def improved() -> bool:
            nonlocal least
            if better := least > self.tolerance and (tried := error()) < BETTER * least:
                least = tried
            return better

        for width, channels in self.images if self.port.channels_last else ():
            before = self.layout
            self.layout = replace(before, folds={**before.folds, width: channels})
            if not improved():
                self.layout = before
        for draw in self.mirrored:
            self.mirrored[draw] = True
            self.mirrored[draw] = improved()
        for layers in list(self.swappable(values)):
            self.swap(*layers)
            if not improved():
                self.swap(*layers)


def reseeded(done: Pass) -> bool:
    """Whether some generator is in the same state at the next call. Shared noise hides that."""
    states = done.noise.states, replace(done, noise=Noise(1)).noise.states
    return any(first == second for first, second in zip(*states, strict=False))


def described(program: Program, layers: list[Layer]) -> str:
    weights = [w for layer in layers for w in layer.weights if w.role.startswith("W")]
    shapes = (str(program.start[w.name].shape) for w in weights or layers[0].weights[:1])
    return f"{layers[0].kind} of shape {' and '.join(dict.fromkeys(shapes))}"


def flattened_images(done: Pass) -> Iterator[tuple[int, int]]:
    """The width and the channels of each image that the original may flatten, or make of a row."""
    shapes = [np.shape(part) for part in done.batch if isinstance(part, np.ndarray)]
    for piece in pieces(done).values():
        for function in (each for each in piece.functions if type(each).__name__ == "Reshape"):
            image = max(function.inputs[0].shape, function.shape, key=len)
            shapes.append(np.empty(function.inputs[0].shape).reshape(image).shape)
    images = (shape for shape in shapes if len(shape) > 2 and 1 < shape[1] < math.prod(shape[1:]))
    yield from dict.fromkeys((math.prod(shape[1:]), shape[1]) for shape in images)
