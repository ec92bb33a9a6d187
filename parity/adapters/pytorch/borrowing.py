"""Use a model and its optimisers, and give them back as they were."""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from parity.adapters.pytorch.attributes import restorer, schedulers_of


class Borrowed(ExitStack):
    """Parameters stay the same objects, in the chosen precision, so optimisers still hold them."""

    def __init__(
        self, modules: Iterable[nn.Module], parameters: Mapping[str, torch.Tensor], dtype: str
    ) -> None:
        super().__init__()
        self.modules, self.parameters = list(dict.fromkeys(modules)), parameters
        self.dtype: torch.dtype = getattr(torch, dtype)
        self.gpus = {p.device.index for p in parameters.values() if p.is_cuda}
        self.optimisers: dict[Optimizer, list[dict]] = {}
        self.start: dict[torch.Tensor, torch.Tensor] = {}
        self.buffers: list[tuple[nn.Module, str, torch.Tensor]] = []

    def __enter__(self) -> "Borrowed":
        self.enter_context(torch.random.fork_rng(devices=self.gpus))
        self.callback(np.random.set_state, np.random.get_state())
        self.callback(random.setstate, random.getstate())
        self.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(self.dtype)
        self.enter_context(torch.enable_grad())
        for module in self.modules:
            self.callback(restorer(module))
            module.training = True
            for name, buffer in module.named_buffers(recurse=False):
                self.keep(module, name)
                setattr(module, name, self.copy(buffer))
                self.buffers.append((module, name, self.copy(buffer)))
        self.seed()
        for name, parameter in self.parameters.items():
            self.keep(parameter, "requires_grad", "grad", "data")
            self.callback(setattr, parameter, "grad", None)  # it must match the data's precision
            start = self.copy(parameter.data)
            # A layer of zeros would hide what its input depends on. A loss's own scale would not.
            kept = start.any() or (start.numel() == 1 and name.startswith("model/"))
            self.start[parameter] = start if kept else 0.05 * torch.randn_like(start)
        self.schedulers = schedulers_of(self.parameters.values())
        for scheduler in self.schedulers:
            self.callback(restorer(scheduler))
            self.adopt(scheduler.optimizer)
        self.rewinders = [restorer(owner) for owner in (*self.modules, *self.schedulers)]
        self.reset()
        return self

    def seed(self) -> None:
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in self.gpus),
        ):
            generator.manual_seed(0)
        np.random.seed(0)
        random.seed(0)

    def keep(self, owner: object, *attributes: str) -> None:
        for attribute in attributes:
            self.callback(setattr, owner, attribute, getattr(owner, attribute))

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.dtype if tensor.is_floating_point() else None, copy=True)

    def adopt(self, optimiser: Optimizer) -> None:
        """It starts afresh, whatever it has done before."""
        if optimiser in self.optimisers:
            return
        self.optimisers[optimiser] = [dict(group) for group in optimiser.param_groups]
        self.keep(optimiser, "state")
        optimiser.state = defaultdict(dict)
        for group in optimiser.param_groups:
            self.callback(group.update, dict(group))
            for stranger in (p for p in group["params"] if p not in self.start):
                self.keep(stranger, "data")
                self.start[stranger], stranger.data = stranger.data.clone(), stranger.data.clone()

    def reset(self) -> None:
        """To the first step."""
        for rewind in self.rewinders:
            rewind()
        for module, name, start in self.buffers:
            setattr(module, name, start.clone())
        for optimiser, groups in self.optimisers.items():
            optimiser.state = defaultdict(dict)
            for group, options in zip(optimiser.param_groups, groups, strict=True):
                group.update(options)
        self.reset_weights()

    def reset_weights(self) -> None:
        """Counters and schedules run on."""
        for parameter, start in self.start.items():
            parameter.grad, parameter.data = None, start.clone()
        for module, name, start in (each for each in self.buffers if each[2].numel() > 1):
            setattr(module, name, start.clone())
        self.seed()

    def counters(self) -> dict[tuple[object, str], float]:
        """Whatever may be one."""
        return {
            (owner, name): float(value)
            for owner in (*self.modules, *self.schedulers)
            for name, value in (vars(owner) | getattr(owner, "_buffers", {})).items()
            if type(value) in (int, float) or (torch.is_tensor(value) and value.numel() == 1)
        }

    def skip_ahead(self, counters: Iterable[tuple[object, str]], steps: int) -> None:
        """A scheduler is stepped until it acts, since it may do so at certain steps alone."""
        for owner, name in counters:
            if owner in self.modules:
                setattr(owner, name, getattr(owner, name) + steps)
            elif isinstance(owner, LRScheduler) and name == "last_epoch":
                start = owner.get_last_lr()
                with suppress(TypeError, ValueError):  # it needs a metric, or has come to its end
                    while owner.last_epoch < steps and owner.get_last_lr() == start:
                        owner.step()
