"""A user's `nn.Linear` layers under the oracle's names, and the model that their sizes imply."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from parity.cases.files import suggestion
from parity.cases.suite import SMALL
from parity.errors import ParityError
from parity.reference.architecture import layout

NETWORKS = ("encoder", "decoder", "adversary")
Layers = dict[str, list[nn.Linear]]  # several side by side make one, as mean and ln_var do


def linear(model: nn.Module, name: str, given: Any) -> nn.Linear:
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(given, str) and given not in modules:
        raise ParityError(f"the model has no layer {given}{suggestion(given, modules)}")
    layer = modules[given] if isinstance(given, str) else given
    if not isinstance(layer, nn.Linear) or layer.bias is None:
        raise ParityError(f"{name} is not an nn.Linear with a bias; check_loss tests any model")
    return layer


def find_layers(model: nn.Module, names: Mapping[str, Any]) -> Layers:
    """In the order of the forward pass."""
    counts = {net: sum(name.startswith(f"{net}/") for name in names) for net in NETWORKS}
    order = [f"{net}/l{number + 1}" for net in NETWORKS for number in range(counts[net])]
    if set(order) != set(names) or not counts["encoder"] or not counts["decoder"]:
        raise ParityError(
            "names needs the keys encoder/l1, encoder/l2, ..., decoder/l1, ... and, if there is "
            f"an adversary, adversary/l1, ...; it has {', '.join(map(str, names))}"
        )
    layers = {}
    for name in order:
        parts = names[name] if isinstance(names[name], list | tuple) else [names[name]]
        layers[name] = [linear(model, name, part) for part in parts]
    named = {id(p) for parts in layers.values() for part in parts for p in part.parameters()}
    for name, parameter in model.named_parameters():
        if id(parameter) not in named:
            raise ParityError(f"{name} belongs to no layer in names; check_loss tests any model")
    return layers


def parameters(layers: Layers) -> dict[str, list[torch.Tensor]]:
    return {
        f"{name}/{kind}": [getattr(part, attribute) for part in parts]
        for name, parts in layers.items()
        for kind, attribute in (("W", "weight"), ("b", "bias"))
    }


def implied_settings(layers: Layers) -> dict[str, Any]:
    shapes = {
        name: (sum(part.out_features for part in parts), parts[0].in_features)
        for name, parts in layers.items()
    }
    for before, after in pairwise(shapes):
        if not after.endswith("/l1") and shapes[before][0] != shapes[after][1]:
            raise ParityError(
                f"{before} has {shapes[before][0]} outputs, but {after} {shapes[after][1]} inputs"
            )
    outputs = {name.partition("/")[0]: shape[0] for name, shape in shapes.items()}
    latent, pixels = outputs["encoder"] // 2, outputs["decoder"]
    beside_x, beside_z = shapes["encoder/l1"][1] - pixels, shapes["decoder/l1"][1] - latent
    classes = outputs.get("adversary", beside_z or 10)
    conds = {(classes, classes): "full", (0, classes): "partial", (0, 0): "basic"}
    heads = [parts for name, parts in layers.items() if name.startswith("encoder/")][-1]
    forgotten = len(heads) == 1 and beside_z == outputs["encoder"] - latent != beside_x
    reads_z = shapes.get("adversary/l1", (0, latent))[1] == latent
    if (beside_x, beside_z) not in conds or classes < 2 or outputs["encoder"] % 2 or not reads_z:
        raise ParityError(
            f"these sizes fit no conditioning: {shapes['encoder/l1'][1]} inputs to the encoder, "
            f"{outputs['encoder']} for [mean, ln_var], {shapes['decoder/l1'][1]} inputs to the "
            f"decoder and {pixels} outputs"
            + "; give a mean's and a log-variance's layers as a pair"
            * forgotten
        )
    sizes = {"x": layout(pixels), "s": layout(categorical=(classes,)), "latent": latent}
    return SMALL | sizes | {"cond": conds[beside_x, beside_z], "shapes": shapes}
