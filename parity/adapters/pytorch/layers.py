"""Judge what lies inside the networks: mapped layers, and the weights as they stand."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from parity.adapters.pytorch.networks import Layer, Network
from parity.adapters.pytorch.outputs import array
from parity.cases.files import Case
from parity.cases.suite import generator
from parity.checking.checker import check
from parity.checking.tolerances import initial_statistics
from parity.stages.activations import Hidden
from parity.stages.checklist import Checklist

SATURATED = 25


class HiddenUnits:
    """Gives a layer chosen outputs, and notes what the next layer gets of them."""

    def __init__(self, name: str, saturating: bool) -> None:
        self.name, self.saturating = name, saturating
        self.before: Tensor | None = None
        self.seen: Hidden | None = None

    def replace(self, module: Any, args: Any, output: Tensor) -> Tensor:
        values = generator(self.name).uniform(-4, 4, output.shape)
        if self.saturating:
            values.flat[:2] = SATURATED, -SATURATED
        self.before = output - output.detach() + output.new_tensor(values)
        return self.before.clone()

    def note(self, module: Any, args: tuple[Tensor, ...]) -> None:
        before, after = self.before, args[0]
        if self.seen or before is None or not before.requires_grad:
            return
        slope = None
        if after.requires_grad:  # with create_graph, this is not taken for the step's backward
            (slope,) = torch.autograd.grad(
                after.sum(), before, create_graph=True, allow_unused=True
            )
        parts = before, after, torch.zeros_like(before) if slope is None else slope
        self.seen = Hidden(self.name, *(array(a).reshape(-1, a.shape[-1]) for a in parts))


def watch_hidden_units(
    networks: Mapping[str, Network], hooks: ExitStack, saturating: bool
) -> Iterator[HiddenUnits]:
    for name, network in networks.items():
        for number, (layer, following) in enumerate(pairwise(network.layers), start=1):
            if network.mapped and len(layer) == 1:
                units = HiddenUnits(f"{name}/h{number}", saturating)
                hooks.enter_context(layer[0].register_forward_hook(units.replace))
                hooks.enter_context(following[0].register_forward_pre_hook(units.note))
                yield units


def judge_initialisation(checklist: Checklist, networks: Mapping[str, Network]) -> None:
    """Of linear and convolutional layers, whose inputs are all that one output sees."""
    stage, weights = "initialisation", {}
    kinds = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
    for name, network in networks.items():
        modules = dict.fromkeys(network.modules())
        whole: list[Layer] = [[module] for module in modules if isinstance(module, kinds)]
        for number, layer in enumerate(network.layers if network.mapped else whole, start=1):
            rows = [array(part.weight).reshape(len(part.weight), -1) for part in layer]
            weights[f"{name}/l{number}/W"] = np.vstack(rows)
            if layer[0].bias is not None:
                weights[f"{name}/l{number}/b"] = np.hstack([array(part.bias) for part in layer])
    shapes = {name[:-2]: a.shape for name, a in weights.items() if name.endswith("/W")}
    if not shapes:
        checklist.not_seen(stage, "there is no linear or convolutional layer")
        return
    settings = {"kind": stage, "dtype": checklist.dtype, "shapes": shapes}
    report = check(Case(stage, "", settings, {}, *initial_statistics(shapes)), weights)
    checklist.right(stage)
    checklist.compared += report.compared
    for finding in report.findings:
        checklist.add(replace(finding, stage=stage, settle=[]))
