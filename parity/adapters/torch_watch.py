"""Run a user's PyTorch step on a case's numbers, note what it computes, and put all back."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim import optimizer as hooks
from torch.overrides import TorchFunctionMode

from parity.adapters.torch_layers import Layers, parameters
from parity.cases.files import Case
from parity.errors import ParityError
from parity.reference.networks import select
from parity.reference.operations import Array, Tensors

MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}
DRAWS = torch.randn, torch.randn_like, torch.normal, Tensor.normal_
Step = Callable[[Tensor, Tensor], Any]


def joined(parts: list[Tensor], axis: int = 0) -> Array:
    return np.concatenate([part.detach().cpu().numpy() for part in parts], axis)


class Watch(TorchFunctionMode):
    """Hands out the case's noise, and notes each turn when its optimiser steps."""

    def __init__(self, layers: Layers, undo: ExitStack) -> None:
        super().__init__()
        self.layers, self.parameters, self.undo = layers, parameters(layers), undo
        self.trace: Tensors = {}
        self.optimisers: list[Optimizer] = []
        for name, parts in layers.items():
            for part in parts:
                undo.enter_context(part.register_forward_hook(partial(self.note_layer, name)))
        undo.enter_context(hooks.register_optimizer_step_pre_hook(self.before_update))
        undo.enter_context(hooks.register_optimizer_step_post_hook(self.after_update))

    def begin(self, step: str, noise: Array) -> None:
        self.step, self.noise, self.draws = step, noise, 0
        self.outputs: dict[torch.nn.Module, Array] = {}
        self.activations: Tensors = {}
        self.losses: Tensors = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.backward:
            return self.backward(args[0], partial(func, *args, **kwargs))
        result = func(*args, **kwargs)
        if func not in DRAWS:
            return result
        moments = dict(zip(("mean", "std"), args[func is Tensor.normal_ :], strict=False))
        moments = (moments if func in DRAWS[2:] else {}) | kwargs
        with torch.no_grad():
            noise = result.new_tensor(self.next_noise(result.shape))
            result.copy_(moments.get("mean", 0) + moments.get("std", 1) * noise)
        return result

    def next_noise(self, shape: torch.Size) -> Array:
        self.draws += 1
        for noise in self.noise, self.noise[(self.draws - 1) % len(self.noise)]:
            if noise.size == shape.numel():
                return noise.reshape(shape)
        raise ParityError(
            f"the step draws noise of shape {tuple(shape)}, but (k, rows, latent) is "
            f"{self.noise.shape}; pass k if it takes several samples"
        )

    def backward(self, loss: Tensor, run: Callable[[], None]) -> None:
        """The main loss is the one that reaches the decoder."""
        reached: list[Tensor] = []
        with self.parameters["decoder/l1/b"][0].register_post_accumulate_grad_hook(reached.append):
            run()
        self.losses["main" if reached else "adversary"] = joined([loss.sum().reshape(1)])

    def note_layer(self, name: str, part: Any, given: tuple[Tensor, ...], output: Tensor) -> None:
        network, number = name.split("/l")
        before = f"{network}/h{int(number) - 1}" if number != "1" else f"{network}/input"
        self.activations[before] = joined([given[0].reshape(-1, part.in_features)])
        self.outputs[part] = joined([output.reshape(-1, part.out_features)])
        if all(each in self.outputs for each in self.layers[name]):
            self.activations[name] = np.hstack([self.outputs[each] for each in self.layers[name]])

    def moved_by(self, optimiser: Optimizer) -> Iterator[tuple[str, str, list[Tensor]]]:
        held = {id(p) for group in optimiser.param_groups for p in group["params"]}
        names = [name for name, parts in self.parameters.items() if id(parts[0]) in held]
        turn = "adversary" if all(name.startswith("adversary/") for name in names) else "main"
        return ((turn, name, self.parameters[name]) for name in names)

    def before_update(self, optimiser: Optimizer, *_: Any) -> None:
        if optimiser not in self.optimisers:  # it starts afresh, whatever it has done before
            self.optimisers.append(optimiser)
            self.undo.callback(setattr, optimiser, "state", optimiser.state)
            for group in optimiser.param_groups:
                self.undo.callback(group.update, dict(group))
            optimiser.state = defaultdict(dict)
        for turn, name, parts in self.moved_by(optimiser):
            seen = self.activations | ({"loss": self.losses[turn]} if turn in self.losses else {})
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in parts]
            for key, value in (seen | {f"grad/{name}": joined(grads)}).items():
                self.trace.setdefault(f"{self.step}/{turn}/{key}", value)

    def after_update(self, optimiser: Optimizer, *_: Any) -> None:
        for turn, name, parts in self.moved_by(optimiser):
            self.trace[f"{self.step}/{turn}/weight/{name}"] = joined(parts)
            for ours, theirs in MOMENTS.items():
                if all(theirs in optimiser.state.get(part, ()) for part in parts):
                    moments = [optimiser.state[part][theirs] for part in parts]
                    self.trace[f"{self.step}/{turn}/{ours}/{name}"] = joined(moments)


@contextmanager
def lent(model: torch.nn.Module, layers: Layers, case: Case) -> Iterator[ExitStack]:
    """The model with the case's weights and precision. Its parameters stay the same objects."""
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(getattr(torch, case.settings["dtype"]))
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.train()
        for name, parts in parameters(layers).items():
            pieces = torch.tensor(case.inputs[f"weight/{name}"]).split([len(p) for p in parts])
            for part, piece in zip(parts, pieces, strict=True):
                undo.callback(setattr, part, "grad", part.grad)
                undo.callback(setattr, part, "data", part.data)
                part.grad, part.data = None, piece.to(part.device, copy=True)
        yield undo


def watched(model: torch.nn.Module, layers: Layers, step: Step, case: Case) -> Tensors:
    device = layers["encoder/l1"][0].weight.device
    with lent(model, layers, case) as undo:
        watch = Watch(layers, undo)
        for number in range(1, case.settings["steps"] + 1):
            batch = select(case.inputs, f"step{number}/")
            x, s = (torch.tensor(a, device=device) for a in (batch["x"], batch["s"].argmax(1)))
            watch.begin(f"step{number}", batch["noise"])
            with watch:
                step(x, s)
            if not watch.optimisers:
                raise ParityError("the step must end with the step() of a torch.optim optimiser")
            if not watch.draws:
                raise ParityError(
                    "the step draws no noise that can be supplied: use torch.randn, randn_like, "
                    "normal, normal_ or distributions.Normal"
                )
        return watch.trace
