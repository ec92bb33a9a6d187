"""Biases that drive a training step to the ends of each intermediate's range.

Each tensor has one tolerance, so a huge variance would hide a wrong tiny one: they get a case each.
"""

import numpy as np

from parity.reference.architecture import Settings, layer_shapes
from parity.reference.operations import Array, Layout, Tensors

POSTERIORS = {"narrow": (0, -40), "wide": (300, 24)}  # the furthest mean and log-variance
PREDICTS = {"decoder": "x", "adversary": "s", "predictor": "y"}
SATURATED, LOGIT, RAW_VARIANCE, LEVELS = 25, 200, 30, 9


def both_ways(most: float, count: int) -> Array:
    """A few levels only: between them lie logits whose probability is all rounding error."""
    return np.resize(np.linspace(-most, most, min(count, LEVELS)), count)


def confident(columns: Layout) -> Array:
    gaussians = columns["gaussian"]
    return np.concatenate(
        [
            both_ways(LOGIT, columns["bernoulli"]),
            both_ways(LOGIT, gaussians),
            both_ways(RAW_VARIANCE, gaussians),
            *(both_ways(LOGIT / 2, size) for size in columns["categorical"]),
        ]
    )


def driven_to(extreme: str, settings: Settings, inputs: Tensors) -> Tensors:
    """`inputs` with narrow posteriors and confident predictions, or with wide posteriors."""
    (mean, ln_var), d = POSTERIORS[extreme], settings["latent"]
    shapes, shifted = layer_shapes(settings), dict(inputs)
    last = {layer.partition("/")[0]: layer for layer in shapes}
    for layer, (width, _) in shapes.items():
        network, shift = layer.partition("/")[0], np.zeros(width)
        if layer != last[network]:
            shift[:2] = (SATURATED, -SATURATED)[:width]
        elif network not in PREDICTS:
            shift = np.concatenate([both_ways(mean, d), np.linspace(ln_var, 0, d)])
        elif extreme == "narrow":
            shift = confident(settings[PREDICTS[network]])
        shifted[f"weight/{layer}/b"] = inputs[f"weight/{layer}/b"] + shift
    return shifted
