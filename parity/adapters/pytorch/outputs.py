"""Hooks that note each network's inputs and outputs, and put chosen outputs in their place."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Independent, Normal
from torch.utils._pytree import tree_flatten, tree_is_leaf, tree_leaves, tree_unflatten

from parity.adapters.pytorch.networks import Network
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors
from parity.stages.record import Call

LAST_OPERATIONS = {"Sigmoid": "sigmoid", "Softmax": "softmax", "LogSoftmax": "log_softmax"}
RESHAPINGS = "View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Clone", "Clamp", "Slice"
POSITIVE = {"Relu": "ReLU"} | {n: n.lower() for n in ("Softplus", "Exp", "Abs", "Sigmoid")}
NAME_THE_HEADS = 'name the layers that give them, as in "encoder": [encoder, (mean, ln_var)]'


def array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float64, copy=True).numpy()


def exchanged_halves(a: Array) -> Array:
    return np.roll(a, a.shape[1] // 2, axis=1)


@dataclass(frozen=True)
class Arrangement:
    """How a step lays out its rows, and what its networks end in."""

    k: int = 1
    interleaved: bool = False
    last_operations: Mapping[str, str] | None = None
    mean_first: bool = True


class Substitute(torch.autograd.Function):
    """Gives chosen values, and passes their gradient on to the network unless it is `blocked`."""

    @staticmethod
    def forward(context: Any, output: Tensor, values: Tensor, outputs: "Outputs") -> Tensor:
        context.outputs = outputs
        return values.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        return None if context.outputs.blocked else gradient, None, None


def operations(output: Tensor, skipped: Collection[str] = RESHAPINGS) -> Iterator[str]:
    """Those that made it, from the last backwards."""
    node = output.grad_fn
    while node:
        if (name := node.name().partition("Backward")[0]) not in skipped:
            yield name
        node = node.next_functions[0][0] if node.next_functions else None


def last_operation(output: Tensor) -> str:
    return LAST_OPERATIONS.get(next(operations(output), ""), "")


def positive_by(network: str, output: Tensor) -> str:
    """Logits are what goes into a last sigmoid or softmax, if there is one."""
    made_by = operations(output, (*RESHAPINGS, "Split", "SplitWithSizes"))
    last = next(made_by, "")
    squashed = network != "encoder" and last in LAST_OPERATIONS
    return POSITIVE.get(next(made_by, "") if squashed else last, "")


def refilled(mapping: dict[Any, Tensor], values: dict[Any, Tensor]) -> dict[Any, Tensor]:
    twin = copy.copy(mapping)
    twin.update(values)
    return twin


def unpacked(network: str, output: Any) -> tuple[list[Tensor], Callable[[list[Tensor]], Any]]:
    """The tensors of an output, and how to make such an output of others."""
    if isinstance(output, Independent):
        tensors, pack = unpacked(network, output.base_dist)
        return tensors, lambda new: Independent(pack(new), output.reinterpreted_batch_ndims)
    if isinstance(output, Normal) and network == "encoder":
        return [output.loc, output.scale], lambda new: Normal(*new)
    if isinstance(output, dict) and tree_is_leaf(output):  # a subclass that PyTorch cannot open
        tensors, pack = unpacked(network, dict(output))
        return tensors, lambda new: refilled(output, pack(new))
    leaves, structure = tree_flatten(output)
    alike = all(isinstance(leaf, Tensor) and leaf.shape == leaves[0].shape for leaf in leaves)
    if alike and len(leaves) in (1, 2):
        return leaves, lambda new: tree_unflatten(new, structure)
    if network == "encoder":
        raise ParityError(f"the encoder must return just the mean and ln_var; or {NAME_THE_HEADS}")
    raise ParityError(
        f"the {network} must return a tensor; or list it with its last layer after it"
    )


class Outputs:
    def __init__(
        self,
        networks: Mapping[str, Network],
        given: Tensors,
        arrangement: Arrangement,
        calls: list[Call],
        clock: Iterator[int],
    ) -> None:
        self.networks, self.given, self.arrangement = networks, given, arrangement
        self.calls, self.clock = calls, clock
        self.running: dict[str, Call] = {}
        self.tensors: dict[Call, dict[int, Tensor]] = {}  # at which gradients are taken, by head
        self.blocked = False
        self.called: set[Any] = set()  # of the first and last modules

    def attach(self, hooks: ExitStack) -> None:
        for name, network in self.networks.items():
            for module in network.layers[0]:
                begin = partial(self.begin, name)
                hooks.enter_context(module.register_forward_pre_hook(begin, with_kwargs=True))
            for place, module in enumerate(network.layers[-1]):
                hooks.enter_context(module.register_forward_hook(partial(self.end, name, place)))

    def begin(self, network: str, module: Any, args: Any, kwargs: Any) -> None:
        self.called.add(module)
        if network not in self.running:
            tensors = [a for a in tree_leaves((args, kwargs)) if isinstance(a, Tensor)]
            inputs = [array(tensor) for tensor in tensors if tensor.is_floating_point()]
            attached = any(tensor.requires_grad for tensor in tensors)
            call = self.running[network] = Call(next(self.clock), network, inputs, attached)
            call.labels = [
                array(a) for a in tensors if not (a.is_floating_point() or a.is_complex())
            ]
            call.mean_last = network == "encoder" and not self.arrangement.mean_first

    def end(self, network: str, place: int, module: Any, args: Any, output: Any) -> Any:
        self.called.add(module)
        if network not in self.running:  # a last layer that is also used elsewhere
            return None
        call, (tensors, pack) = self.running[network], unpacked(network, output)
        heads = len(tensors) * len(self.networks[network].layers[-1])
        if not call.outputs:
            call.rows = self.place_among_rows(call, rows_of(call, tensors[0]))
            call.last_operation = last_operation(tensors[0]) if heads == 1 else ""
        numbered = enumerate(tensors, start=place * len(tensors))
        results = [self.substitute(call, head, heads, tensor) for head, tensor in numbered]
        if len(call.outputs) == heads:
            if len({a.shape for a in call.outputs.values()}) > 1:
                raise ParityError(
                    f"the {network}'s two heads differ in size; a tuple names heads, and a list "
                    "names modules that follow each other"
                )
            self.calls.append(self.running.pop(network))
        return pack(results)

    def require_calls(self) -> None:
        for name, network in self.networks.items():
            first, last = network.layers[0], network.layers[-1]
            needed = last if self.called.intersection(first) else first
            for module in (module for module in needed if module not in self.called):
                raise ParityError(
                    f"the step never calls {network.labels[module]}, named in the {name}; if it "
                    "calls module.forward(x), which the oracle cannot see, write module(x)"
                )

    def place_among_rows(self, call: Call, count: int) -> Array | None:
        rows, k = len(self.given["x"]), 1 if call.network == "encoder" else self.arrangement.k
        if count == k * rows:
            tiled = np.arange(count)
            return tiled.reshape(k, rows).T.ravel() if self.arrangement.interleaved else tiled
        earlier = sum(other.network == call.network for other in self.calls)
        return np.arange(rows) + earlier % k * rows if count == rows else None

    def substitute(self, call: Call, head: int, heads: int, output: Tensor) -> Tensor:
        call.outputs[head] = array(output).reshape(rows_of(call, output), -1)
        call.positive_by[head] = positive_by(call.network, output)
        chosen = call.network in self.given and call.rows is not None
        values = output.detach()
        if chosen:
            whole = self.given[call.network][call.rows]
            part = np.hsplit(exchanged_halves(whole) if call.mean_last else whole, heads)[head]
            values = output.new_tensor(part).reshape(output.shape)
        result = Substitute.apply(output, values, self)
        self.tensors.setdefault(call, {})[head] = result
        operation = (self.arrangement.last_operations or {}).get(call.network)
        if not (chosen and operation):
            return result.clone()  # which the step may change in place
        return result.sigmoid() if operation == "sigmoid" else getattr(result, operation)(-1)


def rows_of(call: Call, output: Tensor) -> int:
    """Samples may have an axis of their own, as in (k, B, d)."""
    stacked = output.ndim > 2 and any(
        a.ndim == 3 and a.shape[:2] == output.shape[:2] for a in call.inputs
    )
    return math.prod(output.shape[: 2 if stacked and call.network != "encoder" else 1])
