"""What a difference between two programs may come of, and what mends it."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from parity.checking.comparison import factor_between
from parity.checking.findings import Cause
from parity.reference.operations import Array

HOLD_STILL = (
    "draw noise with numpy.random's functions and not from a Generator, or put it in the batch; "
    "reset any recurrent state within the loss; and hold schedules still"
)
BIASED_VARIANCE = "that {}'s running variance is (n - 1) / n of Chainer's, which no argument mends"
UNSTEADY = Cause(
    "unsteady",
    "The same weights, batch and noise give the port another loss at each call.",
    "Make no layer within the loss, put other random numbers in the batch, and reset any state.",
)
UNPAIRED = Cause(
    "unpaired",
    "Layers are paired by name, and then by kind and size in the order of their calls.",
    'Add or remove the layer, or name its partner: layers={"original\'s name": "port\'s name"}. '
    "A tuple of names stands for layers side by side.",
)
GUESSED = Cause(
    "pairing",
    "Their order of use cannot be seen. If these pairs are wrong, so is the rest of this report.",
    'Name their partners: layers={"original\'s name": "port\'s name"}.',
)
MISFIT = Cause(
    "size",
    "These layers are paired, but the weights of one do not fit the other.",
    "Give the port's the original's sizes. If they are no pair, or one is several, pass layers.",
)
EXTRA = Cause("argument", "The original's layer does not do that.", "Leave that argument out.")
LACKING = Cause("missing-weights", "The original's layer has these weights.", "Add them.")
UNTRAINED = Cause(
    "untrained", "The original's optimiser trains it.", "Unfreeze it, and give it to the optimiser."
)
TWO_BIASES = Cause(
    "two-biases",
    "An n-step link trains a bias for x and one for h, so their sum moves twice as fast as one.",
    "No argument does that. Freeze the original's second biases, or pass skip=['updates'].",
)
DROPOUT = Cause(
    "dropout",
    "The two do not drop the same share of the same units.",
    "Give the port the original's rates, and let it drop only in training. In Keras and Linen, "
    "give the loss a parameter `training`.",
)
DROPOUT_SHAPE = Cause(
    "dropout-shape",
    "One drops single units, and the other whole channels or rows, or else other units.",
    "For F.dropout, use a plain Dropout: not Dropout1d, Dropout2d or a spatial one.",
)
RESEEDED = Cause(
    "noise-repeated",
    "A generator is seeded, or made anew, at each call of the loss.",
    "Seed it once, before training. In Keras, give a SeedGenerator as the seed, and no number.",
)
RESTING = Cause(
    "evaluation-mode", "It would be trained in that mode, and the original is not.", "Call train()."
)
BATCH_SIZE = Cause(
    "batch-size",
    "The number of rows matters to one program in a way that it does not to the other.",
    "Look for a number that stands for len(x). To allow it, pass skip=['batch_size'].",
)
NOT_DETACHED = Cause(
    "not-detached",
    "Another optimiser trains them, and the original's loss does not lead to them.",
    "Where the original takes .array, use detach or stop_gradient. Or remove a term that it lacks.",
)
GIVEN = Cause("value", "The original's comes from the batch, or is detached from the graph.", "")
INNER_BIAS = Cause(
    "missing-weights",
    "That is the bias which the reset gate multiplies, and nnx.GRUCell has none.",
    "Use Linen's GRUCell. Or keep the original's at 0, and set its update_rule.enabled = False.",
)
NOISE = Cause(
    "noise",
    "Noise is shared where both draw as many numbers of the same kind.",
    "Draw the same in both, and make no layer within the loss. Noise may also be in the batch.",
)
KEY_REUSED = Cause("key-reused", "Its draws are not independent.", "Split the key for each draw.")
MODE = Cause(
    "normalisation",
    "It should take the batch's statistics in training, and the running ones in evaluation.",
    "Check its axis and its mode. In Keras and Linen, give the loss a parameter `training`.",
)
STATISTICS = Cause(
    "running-statistics",
    "The running statistics are updated otherwise, or more or less often.",
    "Check that its momentum is a number, how often it is called, and that each update is kept.",
)
GUARD = Cause(
    "large-values",
    "They agree at ordinary values. Look for a clamp, or the logarithm of a probability.",
    "Remove the clamp, or work with logits. To allow it, pass skip=['extremes'].",
)
SETTINGS = {"eps": "normalisation-epsilon", "decay": "normalisation-momentum"}
CEILING = {
    "Chainer": "Leave cover_all=True.",
    "PyTorch": "Pass ceil_mode=True.",
    "Keras": 'Pad the far edges with -inf, or pass padding="same" where that adds only those.',
    "Flax": "Pad the far edges, as in padding=((0, 1), (0, 1)).",
}
PADDING = {
    "Keras": 'Pad with ZeroPadding2D, or crop with Cropping2D, and pass padding="valid".',
    "Flax": "Give the padding in numbers. A ConvTranspose takes kernel - 1 - pad.",
}
ARGUMENTS = "slope", "alpha", "beta", "ksize", "stride", "pad", "sy", "ph", "dy", "axis", "reduce"
REDUCE = {1: "Average, and do not sum,", -1: "Sum, and do not average,"}
SPELT = {"sy": "stride", "ph": "pad", "dy": "dilate"}


def setting(key: str, got: float, expected: float, framework: str) -> tuple[str, Cause]:
    name = {"eps": "epsilon", "decay": "momentum"}[key]
    if framework == "Chainer" or (framework, key) == ("PyTorch", "eps"):
        name = key
    if (framework, key) == ("PyTorch", "decay"):
        got, expected = 1 - got, 1 - expected
    cause = Cause(
        SETTINGS[key], f"The original's is {expected:.6g}.", f"Pass {name}={expected:.6g}."
    )
    return f"its {name} is {got:.6g}", cause


def leaky_slope(got: float, expected: float, framework: str) -> Cause:
    name = "slope" if framework == "Chainer" else "negative_slope"
    diagnosis = f"The leaky ReLU's slope is {round(got, 4):g}, and the original's {expected:g}."
    return Cause("leaky-slope", diagnosis, f"Pass {name}={expected:g}.")


def exponent(factor: float) -> Cause:
    diagnosis = f"The port takes exp({factor:g} a) where the original takes exp(a)."
    cure = f"Multiply that exponent by {1 / factor:g}. A deviation is exp(ln_var / 2)."
    return Cause("exponent", diagnosis, cure)


def computation(functions: Sequence[Any]) -> str:
    """Chainer's functions, with the arguments that a port may get wrong."""
    words = []
    for function in functions:
        known = ((key, getattr(function, key, None)) for key in ARGUMENTS)
        shown = ", ".join(f"{SPELT.get(k, k)}={value}" for k, value in known if value is not None)
        name = type(function).__name__.removesuffix("Function")
        words.append(f"{name}({shown})" if shown else name)
    told = [word for word in dict.fromkeys(words) if word not in ("Identity", "Reshape")]
    return f"Here the original computes {', '.join(told) or 'nothing'}."


def at_borders(functions: Sequence[Any], framework: str) -> Cause | None:
    """If a convolution is all that the piece holds."""
    names = {type(function).__name__.lower() for function in functions} - {"identity"}
    if names and all("convolution" in name for name in names):
        cure = PADDING.get(framework, "Pass that stride and that padding.")
        return Cause("padding", f"{computation(functions)} It pads both sides alike.", cure)
    return None


def of_shape(functions: Sequence[Any], framework: str) -> Cause:
    for function in (each for each in functions if getattr(each, "cover_all", False)):
        sizes = zip(function.inputs[0].shape[2:], *pooling_of(function), strict=False)
        if any((size + 2 * pad - window) % stride for size, window, stride, pad in sizes):
            diagnosis = "Chainer's max pooling keeps a last window that hangs over the border."
            return Cause("pooling-border", diagnosis, CEILING[framework])
    return at_borders(functions, framework) or Cause("shape", computation(functions), "")


def pooling_of(function: Any) -> list[Sequence[int]]:
    return [getattr(function, key, ()) for key in ("ksize", "stride", "pad")]


def of_value(got: Array, expected: Array, allowed: float, functions: Sequence[Any]) -> Cause:
    here = computation(functions)
    if (factor := factor_between(got, expected, allowed)) is not None:
        return Cause("factor", f"It is {factor:.5g} times the original's. {here}", "")
    if np.abs(np.sort(got, axis=None) - np.sort(expected, axis=None)).max() <= allowed:
        cure = "Look at reshapes, at the order of a concatenation, and at which layers are paired."
        return Cause("order", "It has the same numbers in another order.", cure)
    padded = any("AveragePooling" in type(f).__name__ and getattr(f, "ph", 0) for f in functions)
    excess = (got - expected) * np.sign(expected)  # of an average over fewer numbers
    if padded and abs(excess.min()) <= allowed:
        cure = "Pad with zeros first, or pass count_include_pad=True."
        return Cause("pooling-padding", f"{here} Its average counts the padding.", cure)
    return Cause("value", here, "")


def of_loss(functions: Sequence[Any]) -> Cause:
    return Cause("loss", computation(functions), "Its gradients show which term differs.")


def of_term(factor: float | None, growth: int | None, shapes: list[tuple[int, ...]]) -> Cause:
    """The factor goes with the power `growth` of the rows, if that is known. `shapes` are those
    that the original sums or averages."""
    if factor is None:
        return Cause("term", "The loss has another formula in these numbers.", "")
    if factor == 0:
        diagnosis = "No term of the port's loss leads there."
        return Cause("term-missing", diagnosis, "Look for a detach, or a term that is left out.")
    diagnosis = f"The port's term is {factor:.5g} times the original's."
    if growth is None:
        return Cause("term-factor", diagnosis, "Look at its weight and its reduction.")
    for shape, power in product(shapes, (0, 1, -1)):
        for columns in math.prod(shape[1:]), shape[-1]:
            powers = {"the rows": growth, f"the {columns} columns": power}
            expected = shape[0] ** growth * columns**power
            if expected != 1 and math.isclose(factor, expected, rel_tol=1e-3):
                cures = (f"{REDUCE[n]} over {axes}." for axes, n in powers.items() if n in REDUCE)
                return Cause("reduction", diagnosis, " ".join(cures))
    if growth:
        return Cause(BATCH_SIZE.name, f"{diagnosis} {BATCH_SIZE.diagnosis}", BATCH_SIZE.cure)
    return Cause("term-weight", diagnosis, f"Multiply it by {1 / factor:.5g}.")


def of_gradient(got: Array, expected: Array, tolerance: float) -> Cause:
    if not got.any():
        cure = "Look for a detach after it, or a draw with no gradient: sample(), torch.normal."
        return Cause("detached", "The port's is zero.", cure)
    if not expected.any():
        return Cause("not-detached", "The original's is zero.", "Detach what follows it.")
    factor = factor_between(got, expected, tolerance * np.abs(got).max())
    known = f"It is {factor:.5g} times the original's." if factor else "The values after it agree."
    return Cause("gradient", known, "Look for a detach on one path, or a custom gradient.")


def of_trained(name: str) -> Cause:
    if "bias_hh" in name:
        cure = "Set bias_hh to zero, and call requires_grad_(False) on it."
        return Cause("two-biases", "L.LSTM has one bias, and PyTorch's has two.", cure)
    cure = "Remove it from the layer or from this optimiser."
    return Cause("trained", "The original has no such weight, or does not train it there.", cure)
