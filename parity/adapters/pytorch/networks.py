"""A user's modules under the oracle's names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

from torch import nn

from parity.cases.files import suggestion
from parity.checking.declaration import NETWORKS
from parity.errors import ParityError

Layer = list[Any]  # modules side by side make one, as the mean's and ln_var's do


@dataclass(frozen=True)
class Network:
    layers: list[Layer]  # in the order of the forward pass
    mapped: bool  # whether each is an nn.Linear, and is to be checked
    labels: Mapping[nn.Module, str] = field(default_factory=dict)  # for messages

    def modules(self) -> Iterator[nn.Module]:
        return (module for layer in self.layers for part in layer for module in part.modules())

    def weighted(self) -> Layer:
        return [module for module in self.modules() if list(module.parameters(recurse=False))]


def side_by_side(model: nn.Module, name: str, given: Any) -> Layer:
    modules = dict(model.named_modules(remove_duplicate=False))
    layer = []
    for part in given if isinstance(given, list | tuple) else [given]:
        if isinstance(part, str) and part not in modules:
            raise ParityError(f"the model has no layer {part}{suggestion(part, modules)}")
        layer.append(modules[part] if isinstance(part, str) else part)
    if not layer or not all(isinstance(module, nn.Module) for module in layer):
        raise ParityError(f"{name} must be an nn.Module, or the name of one in the model")
    return layer


def labelled(model: nn.Module, layers: list[Layer], mapped: bool) -> Network:
    known = {module: name for name, module in model.named_modules() if name}
    labels = {m: f'"{known[m]}"' if m in known else type(m).__name__ for m in chain(*layers)}
    return Network(layers, mapped, labels)


def mapped_network(model: nn.Module, network: str, names: Mapping[str, Any]) -> Network:
    layers = {name: side_by_side(model, name, given) for name, given in names.items()}
    for name, layer in layers.items():
        if not all(isinstance(part, nn.Linear) and part.bias is not None for part in layer):
            raise ParityError(f"{name} is not an nn.Linear with a bias; name the {network} whole")
    for (before, first), (after, second) in pairwise(layers.items()):
        outputs, inputs = sum(part.out_features for part in first), second[0].in_features
        if outputs != inputs:
            raise ParityError(f"{before} has {outputs} outputs, but {after} {inputs} inputs")
    return labelled(model, list(layers.values()), mapped=True)


def find_networks(model: nn.Module, names: Mapping[str, Any]) -> dict[str, Network]:
    if not isinstance(model, nn.Module):
        raise ParityError(f"the model must be an nn.Module, not {type(model).__name__}")
    keys = {}
    for network in NETWORKS:
        count = sum(str(name).startswith(f"{network}/") for name in names)
        layers = [f"{network}/l{number + 1}" for number in range(count)]
        keys[network] = layers or [network] * (network in names)
    complete = keys["encoder"] and (keys["decoder"] or keys["predictor"])
    if {key for each in keys.values() for key in each} != set(names) or not complete:
        raise ParityError(
            "names needs the keys encoder/l1, encoder/l2, ... or just encoder, and likewise the "
            f"decoder and any adversary or predictor; it has {', '.join(map(str, names))}"
        )
    networks = {}
    for network in (network for network in NETWORKS if keys[network]):
        if network not in names:
            networks[network] = mapped_network(model, network, {k: names[k] for k in keys[network]})
            continue
        listed = names[network] if isinstance(names[network], list) else [names[network]]
        layers_ = [side_by_side(model, network, given) for given in listed or [()]]
        networks[network] = labelled(model, layers_, mapped=False)
    return networks


def named_parameters(model: nn.Module, networks: Mapping[str, Network]) -> dict[str, Any]:
    """Each under its network, or under `model`. The encoder may be given as holding the others."""
    known = {parameter: name for name, parameter in model.named_parameters()}
    owners = dict.fromkeys(known, "model")
    for name, network in networks.items():
        for place, module in enumerate(network.modules()):
            for key, parameter in module.named_parameters(recurse=False):
                known.setdefault(parameter, f"{place}.{key}")
                owners[parameter] = name
    if all(network.mapped for network in networks.values()):
        for name in (known[parameter] for parameter, owner in owners.items() if owner == "model"):
            raise ParityError(
                f"{name} belongs to no layer in names; add it, or name whole networks"
            )
    return {f"{owner}/{known[parameter]}": parameter for parameter, owner in owners.items()}


def implied_shape(networks: Mapping[str, Network], outputs_per_pixel: int) -> tuple[int, ...]:
    """Of a row of x."""
    if "decoder" in networks:
        last = [Network([[part]], False).weighted()[-1:] for part in networks["decoder"].layers[-1]]
        ends = [part[0] for part in last if part] or networks["decoder"].weighted()[-1:]
        first = networks["encoder"].weighted()[:1]
        if ends and first and all(isinstance(module, nn.Linear) for module in ends + first):
            inputs, outputs = first[0].in_features, sum(module.out_features for module in ends)
            return (inputs if outputs in (inputs, 2 * inputs) else outputs // outputs_per_pixel,)
    raise ParityError("give the shape of one row of x, as in shape=(1, 28, 28)")
