"""Put back what a step changes beside weights: counters, cached tensors and schedulers."""

import copy
import gc
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler


def restorer(owner: object) -> Callable[[], None]:
    """For the owner's attributes, and the contents of those that are tensors or containers."""
    attributes = dict(vars(owner))
    containers = [(a, copy.copy(a)) for a in attributes.values() if type(a) in (list, dict, set)]
    tensors = [
        (a, a.clone())
        for a in attributes.values()
        if type(a) is torch.Tensor and not a.requires_grad and a.layout == torch.strided
    ]

    def restore() -> None:
        vars(owner).clear()
        vars(owner).update(attributes)
        for container, contents in containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for tensor, values in tensors:
            if not torch.equal(tensor, values):
                tensor.data.copy_(values)

    return restore


def family(kind: type[LRScheduler]) -> Iterator[type[LRScheduler]]:
    yield kind
    for child in kind.__subclasses__():
        yield from family(child)


def schedulers_of(parameters: Collection[torch.Tensor]) -> list[Any]:
    """Nothing leads from an optimiser to its schedulers, so the garbage collector is asked."""
    kinds, ours = set(family(LRScheduler)), set(parameters)
    return [
        each
        for each in gc.get_referrers(*kinds)
        if type(each) in kinds and hasattr(each, "optimizer")
        if any(p in ours for group in each.optimizer.param_groups for p in group["params"])
    ]
