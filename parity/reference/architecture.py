"""Which networks each method has, and the shapes of their weights."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from parity.reference.operations import Layout

Settings = Mapping[str, Any]


def layout(bernoulli: int = 0, gaussian: int = 0, categorical: tuple[int, ...] = ()) -> Layout:
    return {"bernoulli": bernoulli, "gaussian": gaussian, "categorical": list(categorical)}


def features(columns: Layout) -> int:
    return columns["bernoulli"] + columns["gaussian"] + sum(columns["categorical"])


def outputs(columns: Layout) -> int:
    return features(columns) + columns["gaussian"]


def networks(settings: Settings) -> dict[str, tuple[int, int, int]]:
    """Each network's inputs, hidden layers and outputs, in the order of the forward pass."""
    method, cond, d, layers = (settings[key] for key in ("method", "cond", "latent", "layers"))
    x, s, y = settings["x"], settings["s"], settings["y"]
    seen = features(x) + (features(s) if cond == "full" else 0)
    if method == "xie":
        return {
            "encoder": (seen, layers, d),
            "predictor": (d, 1, outputs(y)),
            "adversary": (d, 3, outputs(s)),
        }
    sizes = {
        "encoder": (seen, layers, 2 * d),
        "decoder": (d + (0 if cond == "basic" else features(s)), layers, outputs(x)),
    }
    if method == "vfae":
        sizes["encoder2"] = sizes["decoder2"] = (d + features(y), layers, 2 * d)
        sizes["predictor"] = (d, 0, outputs(y))
    if method == "vib":
        sizes["predictor"] = (d, 1, outputs(y))
    return sizes | {"adversary": (d, layers, outputs(s))}


def layer_shapes(settings: Settings) -> dict[str, tuple[int, int]]:
    """The (outputs, inputs) of every layer, by names such as `encoder/l1`."""
    if "shapes" in settings:  # a user's own model
        return settings["shapes"]
    shapes = {}
    for network, (inputs, depth, width) in networks(settings).items():
        sizes = [inputs, *[settings["hidden"]] * depth, width]
        for number, (fan_in, fan_out) in enumerate(pairwise(sizes), start=1):
            shapes[f"{network}/l{number}"] = (fan_out, fan_in)
    return shapes


def has_adversary(settings: Settings) -> bool:
    return "adversary/l1" in layer_shapes(settings)
