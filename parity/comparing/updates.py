"""Judge an optimiser: what it trains, and its updates when it is given the original's gradients."""

from collections.abc import Iterator, Sequence

import numpy as np

from parity.comparing import causes, options
from parity.comparing.program import STATISTICS, blaming
from parity.comparing.twins import Twins, size_of
from parity.reference.operations import Tensors

# The sizes of made-up gradients. Epsilon and weight decay show in tiny ones, which must come
# first, AMSGrad when they shrink, and clipping in a huge one.
BEFORE, AFTER = (1e-8, 1e-6, 1e-4), (*[0.1] * 20, *[1e-3] * 4, 1e3)
Steps = Sequence[tuple[Tensors, Tensors]]
LEAST_TOLERANCE = 1e-5  # PyTorch adds 1e-6 to the norm that it clips by


class Turn:
    """One loss and its optimiser. `held` has the original's names, and the rest the port's."""

    def __init__(self, twins: Twins, number: int) -> None:
        self.twins, self.number = twins, number
        self.place = f"optimiser {number + 1}" if twins.turns > 1 else "the optimiser"
        original, port = twins.original, twins.port
        self.held = set(original.parameters)
        if original.optimisers:
            self.held = original.held(number, self.held)
        marks = {name: np.full_like(a, name in self.held) for name, a in original.start.items()}
        self.marks = twins.layout.weights(twins.pairs, marks)
        self.expected = {name for name, mark in self.marks.items() if mark.any()}
        layers = [layer.weights for pair in twins.pairs for layer in pair.port]
        touched = (each for each in layers if any(w.name in self.expected for w in each))
        self.ports = {w.name for each in touched for w in each if w.role not in STATISTICS}
        if port.optimisers:
            self.ports = port.held(number, self.ports) & self.marks.keys()
        self.shared = self.expected & self.ports

    def trials(self, steps: Steps, foreign: set[str]) -> Iterator[tuple[Tensors, Tensors]]:
        """Weights and gradients. What the port does not train would upset a clipping by norm."""
        rng, (weights, _) = np.random.default_rng(0), steps[0]
        kept = {
            weight.name
            for ours, theirs in self.twins.pairs
            if all(w.name not in self.expected - self.ports for a in theirs for w in a.weights)
            for layer in ours
            for weight in layer.weights
        } & self.held
        kept |= {name for name in foreign for _, real in steps if real[name].any()}

        def made_up(size: float) -> tuple[Tensors, Tensors]:
            return weights, {n: size * rng.standard_normal(a.shape) for n, a in weights.items()}

        for sizes, real in (BEFORE, steps), (AFTER, ()):
            for start, gradients in (*map(made_up, sizes), *real):
                yield (
                    start,
                    {n: (gradients[n] * (n in kept)).astype(a.dtype) for n, a in start.items()},
                )

    def judge(self, steps: Steps, foreign: set[str]) -> None:
        """Other optimisers train the `foreign` weights. This loss may give them gradients too."""
        twins, port = self.twins, self.twins.port
        for name in sorted(self.expected - self.ports):
            twins.add(name, f"{self.place} does not train it", causes.UNTRAINED)
        for name in sorted(name for name in self.shared if self.marks[name].max() > 1):
            twins.add(name, "it stands for two biases", causes.TWO_BIASES)
        worst, first, scales = 0.0, 0, dict.fromkeys(self.shared, 0.0)
        tolerance = max(twins.tolerance, LEAST_TOLERANCE)
        rounding = 4 * np.finfo(twins.dtype).eps / tolerance
        for count, (weights, gradients) in enumerate(self.trials(steps, foreign), start=1):
            held = {name: gradients[name] for name in self.held}
            after = weights | twins.original.update(self.number, weights, held)
            start, expected = twins.port_weights(weights), twins.port_weights(after)
            every = twins.layout.weights(twins.pairs, gradients)
            port.leave_gradients({n: every[n] for n in every.keys() - self.ports if every[n].any()})
            ported = {name: every[name] * (name in self.expected) for name in sorted(self.ports)}
            with blaming("the port's optimiser"):
                got = port.update(self.number, start, ported) if ported else {}
            for name in (name for name in self.shared if ported[name].any()):
                change = expected[name] - start[name]
                scale = max(size_of(change), scales[name]) + rounding * size_of(start[name])
                gap = twins.gap(got[name] - start[name], change, scale, tolerance)
                worst, scales[name] = max(worst, gap), size_of(change)
                first = first or (count if gap else 0)
        if worst:
            self.explain(worst, first, count)
        if others := sorted(self.ports - self.expected):
            got = port.update(self.number, start, {n: np.ones_like(a) for n, a in ported.items()})
            for name in (name for name in others if (got[name] != start[name]).any()):
                twins.add(name, f"{self.place} trains it", causes.of_trained(name))

    def explain(self, size: float, first: int, count: int) -> None:
        twins = self.twins
        ours, groups = twins.original.options(self.number)[0], twins.port.options(self.number)
        found = [
            each
            for theirs in groups
            for each in options.differing(ours, theirs, twins.port.framework, count)
        ]
        what = f"the update is off by up to {size:.1e} of its size, from step {first} on"
        for cause in found or [options.unexplained(ours)]:
            twins.add(self.place, what, cause, size, about=cause.diagnosis)
