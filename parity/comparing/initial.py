"""Could the port's first weights have been drawn as the original's are?"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from parity.checking.findings import Cause
from parity.checking.report import abridged
from parity.comparing.twins import Twins
from parity.reference.operations import Array

CHANCE = 1e-3  # that a right port fails, over all its tensors
SIGMAS = 6.5  # for the shape, which adds next to nothing to that chance
UNUSUAL = 0.05  # weights as unlikely as this may have been set by hand, or trained
NOTABLE = 1.1  # the least factor that a PASS owns up to
CAUSE = Cause(
    "initialisation",
    "The port's first weights are not like the original's.",
    "Draw them as the original does. If you will load its weights, pass skip=['initialisation'].",
)


def constant(sample: Array) -> bool:
    return bool(np.isin(sample, (0, 1)).all() or (sample.size > 1 and np.ptp(sample) == 0))


def freedom(got: Array, expected: Array) -> tuple[float, float]:
    """Of Fisher's ratio. Tails that are heavier than a normal's leave fewer degrees."""
    squares = np.square(expected, dtype=float)
    share = 2 / max(2, squares.var() / squares.mean() ** 2)
    return share * got.size, share * expected.size


def score(got: Array, expected: Array) -> float:
    """How much larger it is, in a normal's deviations."""
    ratio = np.square(got, dtype=float).mean() / np.square(expected, dtype=float).mean()
    return float(special.ndtri(special.fdtr(*freedom(got, expected), ratio)))


def alike(got: Array, expected: Array, chance: float = CHANCE) -> bool:
    """By the ratio of their sizes, and by Kolmogorov and Smirnov's distance."""
    if constant(expected) or not got.any():
        return np.allclose(got, expected)
    samples = np.sort(got, axis=None), np.sort(expected, axis=None)
    first, second = (np.searchsorted(a, np.concatenate(samples), "right") / a.size for a in samples)
    shaped = np.abs(first - second).max() <= SIGMAS / 2 * math.sqrt(
        1 / got.size + 1 / expected.size
    )
    return shaped and abs(score(got, expected)) <= -special.ndtri(chance / 2)


def summary(sample: Array) -> str:
    if np.ptp(sample) == 0:
        return f"all {sample.flat[0]:.3g}"
    return f"of deviation {sample.std():.2g}, from {sample.min():.2g} to {sample.max():.2g}"


def described(got: Array, expected: Array) -> str:
    if constant(expected) and np.ptp(expected):
        place = np.flatnonzero(~np.isclose(got, expected))[0]
        return f"element {place} starts at {got.flat[place]:.3g}, and not {expected.flat[place]:g}"
    return f"it starts {summary(got)}, and the original's {summary(expected)}"


def new_draws(twins: Twins) -> Iterator[tuple[str, Array]]:
    """So many of a small layer that its deviation is as good as known."""
    for pair in twins.pairs:
        size = sum(twins.port.start[w.name].size for layer in pair.port for w in layer.weights)
        again = (twins.original.initial(pair.original) for _ in range(min(50, 1 + 10**5 // size)))
        draws = [twins.layout.weights([pair], each, neutral=True) for each in again]
        for name in (name for name in draws[0] if name not in twins.port.statistics()):
            stacked = np.stack([draw[name] for draw in draws])
            yield name, stacked if np.ptp(stacked, axis=0).any() else stacked[0]


def judge_initial_weights(twins: Twins) -> None:
    """The original's own serve too, if they are unlike what its initialiser draws."""
    drawn, present = dict(new_draws(twins)), twins.port_weights(twins.original.start)
    chance = CHANCE / (1 + sum(not constant(each) for each in drawn.values()))
    unseen, scores = {}, []
    for name, expected in drawn.items():
        got, own = twins.port.start[name], present[name]
        if np.array_equal(got, own):
            continue
        if not alike(got, expected, chance) and not alike(own, expected, UNUSUAL):
            expected = own
        if not alike(got, expected, chance):
            twins.add(name, described(got, expected), CAUSE)
        elif not constant(expected):
            low, high = special.fdtri(*freedom(got, expected), [chance / 2, 0.9])
            if (factor := math.sqrt(high / low)) > NOTABLE:
                unseen[f"{name} (up to {factor:.2g} times)"] = factor
                scores.append((score(got, expected), score(own, expected)))
    if scores:
        small = ", ".join(abridged(sorted(unseen, key=lambda name: -unseen[name]), 10))
        twins.unjudged.append(f"first weights that are too large or too small, in {small}")
        theirs, ours = np.abs(np.sum(scores, axis=0)) / math.sqrt(len(scores))
        if special.ndtr(-theirs) < chance / 2 and special.ndtr(-ours) > UNUSUAL / 2:
            twins.add("the small layers", "taken together, they start at another size", CAUSE)
