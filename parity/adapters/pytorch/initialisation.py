"""Judge the networks' weights as they stand against the paper's way of drawing them."""

from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from parity.adapters.pytorch.networks import Network
from parity.adapters.pytorch.outputs import array
from parity.cases.files import Case
from parity.checking.checker import check
from parity.checking.tolerances import initial_statistics
from parity.stages.checklist import Checklist


def judge_initialisation(checklist: Checklist, networks: Mapping[str, Network]) -> None:
    """Of linear and convolutional layers, whose inputs are all that one output sees."""
    stage, weights = "initialisation", {}
    kinds = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
    for name, network in networks.items():
        layers = (each for each in dict.fromkeys(network.modules()) if isinstance(each, kinds))
        for number, layer in enumerate(layers, start=1):
            weights[f"{name}/l{number}/W"] = array(layer.weight).reshape(len(layer.weight), -1)
            if layer.bias is not None:
                weights[f"{name}/l{number}/b"] = array(layer.bias)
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
