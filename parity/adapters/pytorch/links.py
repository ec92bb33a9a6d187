"""Does the gradient pass from each named module of a network back to the one before?"""

from contextlib import ExitStack
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from parity.adapters.pytorch.networks import Layer
from parity.adapters.pytorch.outputs import array
from parity.adapters.pytorch.port import TorchPort
from parity.checking.findings import Cause
from parity.reference.operations import Array
from parity.stages.checklist import Checklist
from parity.stages.inputs import any_differs
from parity.stages.turns import PLAYERS


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class Link:
    """Notes what a module gets while the layer before it is in the graph."""

    def __init__(self, before: Layer, module: nn.Module) -> None:
        self.before, self.module = before, module
        self.live = self.attached = False
        self.received: list[Array] = []

    def attach(self, hooks: ExitStack) -> None:
        for module in self.before:
            hooks.enter_context(module.register_forward_hook(self.leave))
        hooks.enter_context(self.module.register_forward_pre_hook(self.enter, with_kwargs=True))

    def leave(self, module: Any, args: Any, output: Any) -> None:
        self.live = any(tensor.requires_grad for tensor in tensors_in(output))

    def enter(self, module: Any, args: Any, kwargs: Any) -> None:
        if self.live:
            tensors = tensors_in((args, kwargs))
            self.attached |= any(tensor.requires_grad for tensor in tensors)
            self.received += map(array, tensors)


def shift(module: Any, args: Any, output: Any) -> Any:
    return tree_map_only(Tensor, lambda a: 1 - a if a.is_floating_point() else a, output)


def watch(port: TorchPort, links: list[Link], shifted: Layer) -> None:
    with ExitStack() as hooks:
        for link in links:
            link.attach(hooks)
        for module in shifted:
            hooks.enter_context(module.register_forward_hook(shift))
        port.run(port.sizes.baseline(port.sizes.batch_sizes[0]))


def judge_links(checklist: Checklist, port: TorchPort) -> None:
    links = {
        Link(before, module): network.labels[module]
        for network in port.networks.values()
        for before, layer in pairwise(network.layers)
        for module in layer
    }
    if not links or checklist.declaration.frozen:
        return
    watch(port, list(links), [])
    for link in (link for link in links if link.received and not link.attached):
        again = Link(link.before, link.module)  # a module may get its input from elsewhere
        watch(port, [again], link.before)
        if any_differs(link.received, again.received, checklist.tolerance):
            diagnosis = f"No gradient passes from {links[link]} back to the module before it."
            cure, accepted = "Do not detach its input.", {"frozen": True}
            checklist.named(PLAYERS, Cause("module-detached", diagnosis, cure, False, accepted))
