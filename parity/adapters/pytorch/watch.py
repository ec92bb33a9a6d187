"""Note a step's draws of noise and its backward passes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from parity.adapters.pytorch.outputs import Outputs, array, exchanged_halves
from parity.cases.suite import generator
from parity.reference.operations import Array, Tensors
from parity.stages.record import Backward, Call, Draw, Noise, Step

# A step may leave alone a part of the graph that an earlier turn has used up.
SPENT = "a second time|modified by an inplace operation"
WIDE = 4  # standard deviations
STANDARD = torch.randn, torch.randn_like
UNIFORM = torch.rand, torch.rand_like
# Where the mean and the deviation stand among the arguments.
NORMAL = {torch.normal: 0, Tensor.normal_: 1}
# What each calls the gradient that it starts from.
BACKWARD = {
    Tensor.backward: "gradient",
    torch.autograd.backward: "grad_tensors",
    torch.autograd.grad: "grad_outputs",
}


def gradients(
    losses: Sequence[Tensor], tensors: Mapping[Any, Tensor], seeds: Any = None
) -> dict[Any, Tensor]:
    """At those of the tensors that the losses reach. The graph is left for the step's own use."""
    tensors = {key: tensor for key, tensor in tensors.items() if tensor.requires_grad}
    if not tensors:
        return {}
    try:
        found = torch.autograd.grad(
            losses, list(tensors.values()), seeds, retain_graph=True, allow_unused=True
        )
    except RuntimeError as error:
        if not re.search(SPENT, str(error)):
            raise
        return {}
    return {
        key: gradient for key, gradient in zip(tensors, found, strict=True) if gradient is not None
    }


def weights_behind(loss: Tensor) -> set[Tensor]:
    nodes, seen = [loss.grad_fn], set()
    for node in nodes:
        if node is not None and node not in seen:
            seen.add(node)
            nodes.extend(earlier for earlier, _ in node.next_functions)
    leaves = (getattr(node, "variable", None) for node in seen)
    return {leaf for leaf in leaves if isinstance(leaf, torch.nn.Parameter)}


def moments_of(func: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The mean and the deviation that a draw asks for."""
    moments = {"mean": 0, "std": 1}
    if func in NORMAL:
        moments |= dict(zip(moments, args[NORMAL[func] :], strict=False)) | kwargs
    return moments["mean"], moments["std"]


class Watch(TorchFunctionMode):
    def __init__(
        self,
        step: Step,
        outputs: Outputs,
        parameters: Mapping[str, Tensor],
        clock: Iterator[int],
        noise: Noise,
        normalised: bool,
    ) -> None:
        """The gradients of the `parameters`, if there are any, are noted too."""
        super().__init__()
        self.step, self.outputs, self.parameters = step, outputs, parameters
        self.clock, self.noise, self.normalised = clock, noise, normalised
        self.reached: set[Tensor] = set()  # all the weights that a loss depends on
        self.draws_in_encoder = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.float:  # to whatever precision the step is being tried in
            return args[0].to(torch.get_default_dtype())
        if func is torch.nn.functional.batch_norm and not self.normalised:
            return args[0].clone()
        if func in BACKWARD and not kwargs.get("create_graph"):
            self.note_backward(tree_leaves(args[0]), tree_leaves(kwargs.get(BACKWARD[func])))
        result = func(*args, **kwargs)
        if func in (*STANDARD, *UNIFORM, *NORMAL):
            self.note_draw(func, args, kwargs, result)
        return result

    def note_draw(self, func: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        if self.outputs.running:
            self.draws_in_encoder += "encoder" in self.outputs.running and func not in UNIFORM
            return
        mean, deviation = moments_of(func, args, kwargs)
        with torch.no_grad():
            if self.noise == "own":
                noise = (result - mean) / deviation
            else:
                noise = result.new_tensor(self.numbers(result.shape, func in UNIFORM))
                result.copy_(mean + deviation * noise)
        self.step.draws.append(Draw(next(self.clock), array(noise), func in UNIFORM))

    def numbers(self, shape: Sequence[int], uniform: bool) -> Array:
        rng = generator(f"noise {len(self.step.draws) * (self.noise == 'distinct')}")
        drawn = rng.random_sample(shape) if uniform else rng.standard_normal(shape)
        return np.asarray(drawn) * {"zero": 0, "wide": WIDE}.get(self.noise, 1)

    def heads(self, *, encoder: bool) -> dict[tuple[Call, int], Tensor]:
        return {
            (call, head): tensor
            for call, tensors in self.outputs.tensors.items()
            for head, tensor in tensors.items()
            if (call.network == "encoder") == encoder
        }

    def note_backward(self, losses: list[Tensor], seeds: list[Tensor | None]) -> None:
        if len(seeds) == len(losses):
            losses = [
                a if seed is None else a * seed for a, seed in zip(losses, seeds, strict=True)
            ]
        loss = [torch.stack([each.sum() for each in losses]).sum()]
        self.outputs.blocked = True
        beyond = gradients(loss, self.heads(encoder=False))
        direct = gradients(loss, self.heads(encoder=True))
        penalised = [name for name, g in self.at_weights(loss).items() if g.any()]
        self.outputs.blocked = False
        if not (beyond or direct):
            return
        backward = Backward(next(self.clock), loss[0].item(), by_call(beyond | direct))
        self.step.backwards.append(backward)
        if self.parameters:
            self.reached |= weights_behind(loss[0])
            backward.penalised = [name for name in penalised if not name.startswith("model/")]
            backward.own_weights = [name for name in penalised if name.startswith("model/")]
            backward.at_weights = self.at_weights(loss)
            backward.through = self.through_networks(beyond)

    def at_weights(self, loss: list[Tensor]) -> Tensors:
        """The adversary's apart, since the graph behind its input may be spent."""
        own = {n: p for n, p in self.parameters.items() if n.startswith("adversary/")}
        found = gradients(loss, self.parameters) or gradients(loss, own)
        return {name: array(gradient) for name, gradient in found.items()}

    def through_networks(self, at_outputs: dict[tuple[Call, int], Tensor]) -> Tensors:
        through, heads = {}, self.heads(encoder=False)
        for network in {call.network for call, _ in at_outputs}:
            seeds = {key: g for key, g in at_outputs.items() if key[0].network == network}
            found = gradients(
                [heads[key] for key in seeds], self.heads(encoder=True), [*seeds.values()]
            )
            if found:
                through[network] = np.sum(list(by_call(found).values()), axis=0)
        return through


def by_call(by_head: Mapping[tuple[Call, int], Tensor]) -> dict[Call, Array]:
    """Each call's heads side by side, with zeros for one that has no gradient."""
    joined = {
        call: np.hstack(
            [
                array(by_head[call, head]).reshape(own.shape)
                if (call, head) in by_head
                else np.zeros_like(own)
                for head, own in sorted(call.outputs.items())
            ]
        )
        for call in dict.fromkeys(call for call, _ in by_head)
    }
    return {call: exchanged_halves(a) if call.mean_last else a for call, a in joined.items()}
