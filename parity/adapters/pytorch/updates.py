"""Note what each optimiser receives and does, and repeat it with the class that it derives from."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from parity.adapters.pytorch.borrowing import Borrowed
from parity.adapters.pytorch.outputs import array
from parity.errors import ParityError
from parity.reference.operations import Tensors
from parity.stages.record import Update

MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}


class Updates:
    def __init__(
        self,
        borrowed: Borrowed,
        updates: list[Update],
        clock: Iterator[int],
        detailed: bool,
        undone: bool,
    ) -> None:
        """With `undone`, each update is taken back at once."""
        self.borrowed, self.updates, self.clock = borrowed, updates, clock
        self.detailed, self.undone = detailed, undone
        self.names = {parameter: name for name, parameter in borrowed.parameters.items()}
        self.depth = 0  # a subclass's step may call its parent's
        self.received: dict[Tensor, Tensor] = {}
        self.before: dict[Tensor, Tensor] = {}

    def attach(self, hooks: ExitStack) -> None:
        hooks.enter_context(register_optimizer_step_pre_hook(self.begin))
        hooks.enter_context(register_optimizer_step_post_hook(self.end))

    def begin(self, optimiser: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        self.depth += 1
        self.borrowed.adopt(optimiser)
        if self.depth > 1:
            return None
        if any(group.get("maximize") for group in optimiser.param_groups):
            raise ParityError("an optimiser has maximize=True; let it minimise the negated loss")
        closure = args[1] if args[1:] else kwargs.get("closure")
        if not callable(closure):
            self.note_gradients(optimiser)
            return None
        return args[:1], kwargs | {"closure": self.watching(closure, optimiser)}

    def watching(self, closure: Callable[[], Any], optimiser: Optimizer) -> Callable[[], Any]:
        def watched() -> Any:
            self.depth -= 1
            loss = closure()
            self.depth += 1
            self.note_gradients(optimiser)
            return loss

        return watched

    def note_gradients(self, optimiser: Optimizer) -> None:
        held = (p for group in optimiser.param_groups for p in group["params"] if p in self.names)
        self.received = {p: p.grad.detach().clone() for p in held if p.grad is not None}
        self.before = {p: p.detach().clone() for p in self.received}

    def end(self, optimiser: Optimizer, args: Any, kwargs: Any) -> None:
        self.depth -= 1
        if self.depth:
            return
        update = Update(next(self.clock), optimiser)
        self.updates.append(update)
        groups = {p: group for group in optimiser.param_groups for p in group["params"]}
        for parameter, gradient in self.received.items():
            name, before = self.names[parameter], self.before[parameter]
            if gradient.any() or not torch.equal(parameter, before):
                update.moved.add(name)
            update.options[name] = {k: v for k, v in groups[parameter].items() if k != "params"}
            if self.detailed:
                update.gradients[name], update.before[name] = array(gradient), array(before)
                update.after[name] = array(parameter)
                state = optimiser.state.get(parameter, {})
                for ours in (ours for ours, theirs in MOMENTS.items() if theirs in state):
                    update.moments[f"{ours}/{name}"] = array(state[MOMENTS[ours]])
            if self.undone:
                parameter.data.copy_(before)


def replay(updates: list[Update], names: list[str]) -> tuple[str, list[Tensors]] | None:
    """The weights after each update by a fresh optimiser with the same options and gradients."""
    ancestors = type(updates[0].optimiser).__mro__
    stock = next(each for each in ancestors if each.__module__.startswith("torch.optim."))
    if stock is Optimizer:
        return None
    weights = {
        name: torch.tensor(updates[0].before[name], dtype=torch.get_default_dtype())
        for name in names
    }
    optimiser, results = stock([{"params": [weight]} for weight in weights.values()]), []
    for update in updates:
        for (name, weight), group in zip(weights.items(), optimiser.param_groups, strict=True):
            group.update(update.options[name] | {"fused": None, "capturable": False})
            weight.copy_(torch.from_numpy(update.before[name]))
            weight.grad = weight.new_tensor(update.gradients[name])
        optimiser.step()
        results.append({name: array(weight) for name, weight in weights.items()})
    return stock.__name__, results
