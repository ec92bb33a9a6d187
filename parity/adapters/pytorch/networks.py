"""A user's modules under the oracle's names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import nn

from parity.cases.files import suggestion
from parity.checking.declaration import NETWORKS
from parity.errors import ParityError

Layer = list[Any]  # modules side by side make one, as the mean's and ln_var's do


@dataclass(frozen=True)
class Network:
    layers: list[Layer]  # in the order of the forward pass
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


def find_networks(model: nn.Module, names: Mapping[str, Any]) -> dict[str, Network]:
    if not isinstance(model, nn.Module):
        raise ParityError(f"the model must be an nn.Module, not {type(model).__name__}")
    complete = "encoder" in names and ("decoder" in names or "predictor" in names)
    if names.keys() - set(NETWORKS) or not complete:
        raise ParityError(
            f"names needs the keys encoder, decoder and any adversary or predictor, but has "
            f"{', '.join(map(str, names))}; to check the layers within them, use parity.compare"
        )
    known, networks = {module: name for name, module in model.named_modules() if name}, {}
    for network in (network for network in NETWORKS if network in names):
        listed = names[network] if isinstance(names[network], list) else [names[network]]
        layers = [side_by_side(model, network, given) for given in listed or [()]]
        labels = {m: f'"{known[m]}"' if m in known else type(m).__name__ for m in chain(*layers)}
        networks[network] = Network(layers, labels)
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
    return {f"{owner}/{known[parameter]}": parameter for parameter, owner in owners.items()}


def implied_shape(networks: Mapping[str, Network], outputs_per_pixel: int) -> tuple[int, ...]:
    """Of a row of x."""
    if "decoder" in networks:
        last = [Network([[part]]).weighted()[-1:] for part in networks["decoder"].layers[-1]]
        ends = [part[0] for part in last if part] or networks["decoder"].weighted()[-1:]
        first = networks["encoder"].weighted()[:1]
        if ends and first and all(isinstance(module, nn.Linear) for module in ends + first):
            inputs, outputs = first[0].in_features, sum(module.out_features for module in ends)
            return (inputs if outputs in (inputs, 2 * inputs) else outputs // outputs_per_pixel,)
    raise ParityError("give the shape of one row of x, as in shape=(1, 28, 28)")
