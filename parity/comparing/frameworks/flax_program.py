"""A port in Flax: an NNX module, or the variables of Linen modules. Both are trees of arrays."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np
from flax import linen, nnx
from flax.traverse_util import flatten_dict, unflatten_dict

from parity.comparing.frameworks import jax_backend
from parity.comparing.program import (
    PRESUMED,
    Around,
    Layer,
    Program,
    Tensor,
    Weight,
    intercepting,
    kernel_last,
    named,
)
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors

KINDS = {"Linear": "linear", "Dense": "linear", "Conv": "convolution", "Embed": "embedding"}
KINDS |= {"ConvTranspose": "deconvolution", "BatchNorm": "batch normalisation"}
KINDS |= {"LayerNorm": "normalisation", "GroupNorm": "normalisation"}
ROLES = {"kernel": "W", "bias": "b", "embedding": "W", "scale": "gamma"}
ROLES |= {"mean": "avg_mean", "var": "avg_var"}
COLLECTIONS = "params", "batch_stats"
# A cell has two layers for each gate, such as `if` and `hf`, or `dense_i` and `dense_h` for all.
GATES = {"LSTM": "ifgo", "GRU": "rzn"}
Parts = dict[tuple[str, ...], dict[str, str]]  # the names of each module's arrays, by its path


def name_of(path: Sequence[object]) -> str:
    return "/".join(map(str, path))


def uncut(layers: list[Layer], x: Tensor, call: Callable[[Tensor], Tensor]) -> Tensor:
    return call(x)


def kind_of(module: object) -> str | None:
    stock = (each for each in type(module).__mro__ if each.__module__.startswith("flax."))
    return next((KINDS[each.__name__] for each in stock if each.__name__ in KINDS), None)


def arrays_of(module: Any) -> list[Tensor]:
    if isinstance(module, linen.Module):
        return jax.tree.leaves(module.variables.get("params", {}))
    return [a.get_value() for a in vars(module).values() if isinstance(a, nnx.Param)]


def cell_weight(kind: str, name: str, part: str, key: str) -> Weight:
    gates, joined = GATES[kind], part.startswith("dense_")
    side = part[-1] if joined else part[0]

    def arrange(array: Array) -> Array:
        return (array if joined else np.split(array, len(gates))[gates.index(part[1])]).T

    if key == "kernel":
        return Weight(name, {"i": "Wx", "h": "Wh"}[side], arrange)
    if kind == "GRU":
        return Weight(name, {"i": "b_outer", "h": "bh"}[side], arrange)
    return Weight(name, "b", arrange)


def is_resting(module: object) -> bool:
    return any(getattr(module, flag, None) for flag in ("deterministic", "use_running_average"))


def is_injected(state: object) -> bool:
    return hasattr(state, "hyperparams")


def numbers_in(given: Any) -> dict[str, Any]:
    """Optax keeps its arguments only in the closures of its functions."""
    found: dict[str, Any] = {}
    if isinstance(given, tuple | list):
        for part in given:
            found |= numbers_in(part)
    elif inspect.isfunction(given) and given.__module__.startswith("optax"):
        for name, value in inspect.getclosurevars(given).nonlocals.items():
            found |= {name: value} if isinstance(value, float | int) else numbers_in(value)
    return found


class FlaxProgram(Program):
    framework, backend, channels_last = "Flax", jax_backend, True
    keeps_generators = False

    def prepare(self, batch: Sequence[Any]) -> None:
        self.linen = not isinstance(self.model, nnx.Module)
        if self.linen and not isinstance(next(iter(named(self.model).values())), Mapping):
            raise ParityError("a Flax model must be one nnx.Module, or a dict of Linen's variables")
        arrays = flatten_dict(self.model) if self.linen else self.variables(self.model)
        self.paths = {name_of(path): path for path in arrays}
        self.start = {name_of(path): np.array(array[...]) for path, array in arrays.items()}
        self.dtype = min(array.dtype.name for array in self.start.values())
        self.modules: dict[str, Any] = {}  # by the names of their arrays; a Linen pass finds them
        self.layers, self.states, self.steps = [], dict[int, Any](), dict[int, Any]()
        if self.linen:
            with jax.disable_jit():
                self.evaluate(self.leaves(self.start), self.converted(list(batch)), True, uncut)
        else:
            owners = dict(nnx.iter_modules(self.model))
            self.modules = {name: owners.get(path[:-1]) for name, path in self.paths.items()}
            self.resting = [name_of(path) for path, each in owners.items() if is_resting(each)]
        self.layers = list(self.find_layers(whole_cells=True))

    def spell_out_cells(self) -> None:
        self.layers = list(self.find_layers(whole_cells=False))

    def variables(self, model: Any) -> dict[tuple[Any, ...], Any]:
        kinds = nnx.Param, nnx.BatchStat
        return {path: node for path, node in nnx.iter_graph(model) if isinstance(node, kinds)}

    def cell_kind(self, owner: tuple[str, ...], parts: Parts) -> str | None:
        shape = np.shape(self.start.get(parts.get((*owner, "dense_h"), {}).get("kernel", ""), 0))
        for kind, gates in GATES.items():
            if all((*owner, f"h{gate}") in parts for gate in gates):
                return kind
            if shape and shape[1] == len(gates) * shape[0]:
                return kind
        return None

    def find_layers(self, whole_cells: bool) -> Iterator[Layer]:
        parts: Parts = defaultdict(dict)
        for name, (*owner, key) in self.paths.items():
            parts[tuple(str(step) for step in owner if step not in COLLECTIONS)][key] = name
        cells: dict[tuple[str, str], list[Weight]] = defaultdict(list)
        for path, names in parts.items():
            module = next(filter(None, map(self.modules.get, names.values())), None)
            kind = kind_of(module)
            if path and whole_cells and (cell := self.cell_kind(path[:-1], parts)):
                weights = [cell_weight(cell, n, path[-1], key) for key, n in names.items()]
                cells[name_of(path[:-1]), cell] += weights
            elif kind is None:
                yield from (Layer(n, "parameter", [Weight(n, "W")]) for n in names.values())
            else:
                yield self.layer(name_of(path) or "model", kind, module, names)
        yield from (Layer(name, kind, weights) for (name, kind), weights in cells.items())

    def layer(self, name: str, kind: str, module: Any, names: Mapping[str, str]) -> Layer:
        def arrange(kernel: Array) -> Array:
            if kind == "deconvolution" and not module.transpose_kernel:
                kernel = np.flip(kernel.swapaxes(0, 1), tuple(range(2, kernel.ndim)))
            return kernel_last(kernel)

        roles = ROLES | {"bias": "beta"} if "normalisation" in kind else ROLES
        weights = [
            Weight(names[key], role, arrange if key == "kernel" else np.asarray)
            for key, role in roles.items()
            if key in names
        ]
        known = {"eps": "epsilon", "decay": "momentum"}
        settings = {key: getattr(module, own) for key, own in known.items() if hasattr(module, own)}
        return Layer(name, kind, weights, module, settings)

    def write(self, weights: Tensors) -> None:
        for name, array in self.leaves(weights).items():
            owner, (*path, key) = self.model, self.paths[name]
            if self.linen:
                for step in path:
                    owner = owner[step]
                owner[key] = array
            else:
                self.variables(owner)[self.paths[name]].set_value(array)

    def evaluate(
        self, weights: dict[str, Tensor], batch: Sequence[Any], training: bool, around: Around
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Flax copies its modules freely, so they are known by the arrays that they hold."""
        names = {id(array): name for name, array in weights.items()}
        latest = dict(weights)

        def owned_by(module: Any) -> list[Layer]:
            own = [names[id(array)] for array in arrays_of(module) if id(array) in names]
            if not self.layers:
                self.modules |= dict.fromkeys(own, module)
            return [a for a in self.layers if any(w.name in own for w in a.weights)]

        def intercept(call: Callable[..., Tensor], args: Any, kwargs: Any, context: Any) -> Tensor:
            module = context.module
            stock = args and context.method_name == "__call__" and kind_of(module)
            if not (layers := owned_by(module) if stock else []):
                return call(*args, **kwargs)
            output = around(layers, args[0], lambda x: call(x, *args[1:], **kwargs))
            for key, value in module.variables.get("batch_stats", {}).items():
                latest.update({w.name: value for w in layers[0].weights if w.role == ROLES[key]})
            return output

        if self.linen:
            tree = unflatten_dict({self.paths[name]: array for name, array in weights.items()})
            with linen.intercept_methods(intercept):
                losses = self.call_losses([tree, *batch], training)
        else:
            model = nnx.clone(self.model)
            variables = self.variables(model)
            for name, array in weights.items():
                variables[self.paths[name]].set_value(array)
            (model.train if training else model.eval)()
            for path, module in nnx.iter_modules(model):
                if name_of(path) in self.resting:
                    module.eval()
            classes = [getattr(nnx, name) for name in KINDS if hasattr(nnx, name)]
            with intercepting(classes, "__call__", owned_by, around), self.drawing_through_jax():
                losses = self.call_losses([model, *batch], training)
            latest = {name_of(path): each.get_value() for path, each in variables.items()}
        return losses, {name: latest[name] for name in self.statistics()}

    def drawing_through_jax(self) -> ExitStack:
        """`rngs.normal` and its kin took hold of JAX's functions before those were patched."""
        patches = ExitStack()
        for owner in nnx.Rngs, nnx.RngStream:
            for name in "normal", "uniform", "bernoulli":
                draw = staticmethod(partial(getattr(jax.random, name), None))
                patches.enter_context(mock.patch.object(owner, name, draw))
        return patches

    def held(self, turn: int, presumed: set[str]) -> set[str]:
        if len(self.optimisers) == 1 and not self.linen and hasattr(self.optimisers[0], "wrt"):
            chosen = nnx.to_flat_state(nnx.state(self.model, self.optimisers[0].wrt))
            return {name_of(path) for path, _ in chosen}
        self.unjudged.append(PRESUMED)
        return presumed

    def update(self, turn: int, weights: Tensors, gradients: Tensors) -> Tensors:
        def tree(arrays: Tensors) -> Any:
            """As the user's step would hand it over, since a mask may go by its keys."""
            whole = unflatten_dict({self.paths[n]: self.converted(arrays[n]) for n in gradients})
            return whole.get("params", whole)

        if turn not in self.states:
            transformation = getattr(self.optimisers[turn], "tx", self.optimisers[turn])
            self.states[turn] = jax.jit(transformation.init)(tree(weights))
            self.steps[turn] = jax.jit(transformation.update)
        step = self.steps[turn]
        changes, self.states[turn] = step(tree(gradients), self.states[turn], tree(weights))
        by_path = flatten_dict(changes) | flatten_dict({"params": changes})
        return {name: weights[name] + np.asarray(by_path[self.paths[name]]) for name in gradients}

    def options(self, turn: int) -> list[dict[str, Any]]:
        options = numbers_in(getattr(self.optimisers[turn], "tx", self.optimisers[turn]))
        for node in filter(is_injected, jax.tree.leaves(self.states[turn], is_injected)):
            options |= {name: float(value) for name, value in node.hyperparams.items()}
        if "step_size" in options:
            options["learning_rate"] = -options.pop("step_size")
        return [options | {"class": "optax"}]
