"""A Chainer model: the original, or a port that is in Chainer too."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from chainer_acvae.core.compat import F, L, chainer
from parity.comparing.noise import Noise
from parity.comparing.passes import Pass
from parity.comparing.program import (
    STATISTICS,
    Around,
    Function,
    Key,
    Layer,
    Program,
    Pull,
    Tensor,
    Weight,
    intercepting,
    kind_of,
    named,
)
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors

KINDS: dict[str, tuple[type, ...]] = {
    "linear": (L.Linear,),
    "convolution": (L.Convolution2D, L.DilatedConvolution2D, L.ConvolutionND),
    "deconvolution": (L.Deconvolution2D, L.DeconvolutionND),
    "embedding": (L.EmbedID,),
    "batch normalisation": (L.BatchNormalization,),
    "normalisation": (L.LayerNormalization, L.GroupNormalization),
    "LSTM": (L.LSTM, L.StatelessLSTM, L.NStepLSTM, L.NStepBiLSTM),
    "GRU": (L.NStepGRU, L.NStepBiGRU),
    "RNN": (L.NStepRNNTanh, L.NStepRNNReLU, L.NStepBiRNNTanh, L.NStepBiRNNReLU),
}
# What Chainer calls them where that is not what the others do.
RENAMED = {("Adam", "alpha"): "lr", ("RMSprop", "alpha"): "rho"}


class SharedDropout(chainer.FunctionHook):
    name = "SharedDropout"

    def __init__(self, noise: Noise) -> None:
        self.noise = noise

    def forward_preprocess(self, function: Any, inputs: tuple[Array, ...]) -> None:
        if type(function).__name__ == "Dropout" and function.mask is None:
            factors = self.noise.dropout(inputs[0].shape, function.dropout_ratio)
            function.mask = factors.astype(inputs[0].dtype)
            self.noise.note_numpy()


class Changing(chainer.FunctionHook):
    """Gives Chainer's functions other arguments, to see if that explains a port's numbers."""

    name = "Changing"

    def __init__(self, **arguments: object) -> None:
        self.arguments = arguments

    def forward_preprocess(self, function: Any, inputs: tuple[Array, ...]) -> None:
        if type(function).__name__ in ("LeakyReLU", "MaxPoolingND"):
            vars(function).update(self.arguments)


class ScalingExponents(chainer.FunctionHook):
    """Multiplies what is exponentiated, likewise."""

    name = "ScalingExponents"

    def __init__(self, factor: float) -> None:
        self.factor = factor

    def forward_preprocess(self, function: Any, inputs: tuple[Array, ...]) -> None:
        if type(function).__name__ in ("Exp", "Gaussian"):
            forward = function.forward
            function.forward = lambda given: forward((*given[:-1], self.factor * given[-1]))


class ChainerBackend:
    def tensor(self, array: Array) -> Tensor:
        return chainer.Variable(array)

    def copy(self, tensor: Tensor) -> Tensor:
        return F.identity(tensor)

    def join(self, tensors: list[Tensor], axis: int) -> Tensor:
        return F.concat(tensors, axis)

    def sharing(self, noise: Noise) -> AbstractContextManager[object]:
        return SharedDropout(noise)

    def differentiate(
        self, function: Function, leaves: dict[Key, Tensor]
    ) -> tuple[dict[Key, Array], Pull]:
        with chainer.force_backprop_mode():
            outputs = {key: chainer.as_variable(a) for key, a in function(leaves).items()}

        def pull(seeds: Mapping[Key, Array]) -> dict[Key, Array]:
            with chainer.force_backprop_mode():
                terms = [F.sum(outputs[key] * seed) for key, seed in seeds.items()]
            found = chainer.grad(terms, list(leaves.values()))
            return {
                key: np.zeros_like(leaf.array) if gradient is None else gradient.array
                for (key, leaf), gradient in zip(leaves.items(), found, strict=True)
            }

        return {key: output.array.copy() for key, output in outputs.items()}, pull


class Piece(NamedTuple):
    """What computes the value at a place."""

    sources: list[Key]
    functions: list[Any]


def pieces(done: Pass) -> dict[Key, Piece]:
    keys, found = {leaf.node: key for key, leaf in done.leaves.items()}, {}
    for place in done.places:
        nodes = [chainer.as_variable(done.noted[place]).node]
        functions: dict[Any, None] = {}
        for node in nodes:
            if node.creator_node is not None and node.creator_node not in functions:
                functions[node.creator_node] = None
                nodes.extend(node.creator_node.inputs)
        sources = [keys[node] for node in dict.fromkeys(nodes) if node in keys]
        found[place] = Piece(sources, sorted(functions, key=lambda function: function.rank))
    return dict(found.items())


def reduced_shapes(piece: Piece, leaf: Tensor) -> list[tuple[int, ...]]:
    """Of the arrays that are summed or averaged on the way from a leaf to the piece's value."""
    reached, shapes = {leaf.node}, []
    for function in piece.functions:
        if given := [node for node in function.inputs if node in reached]:
            outputs = [node for output in function.outputs if (node := output())]
            reached.update(outputs)
            if len(outputs[0].shape) < len(given[0].shape):
                shapes.append(given[0].shape)
    return shapes


class ChainerProgram(Program):
    framework, backend = "Chainer", ChainerBackend()

    def links(self) -> dict[str, Any]:
        links: dict[str, Any] = {}
        for prefix, network in named(self.model).items():
            if not isinstance(network, chainer.Link):
                raise ParityError(f"the original must be a chainer.Link, not {type(network)}")
            links |= {(prefix + path).strip("/"): link for path, link in network.namedlinks()}
        return links

    def converted(self, given: Any) -> Any:
        """Plain arrays, as an iterator's converter gives them."""
        converted = super().converted(given)
        return converted.array if isinstance(converted, chainer.Variable) else converted

    def prepare(self, batch: Sequence[Any]) -> None:
        links = self.links()
        if any(link.xp is not np for link in links.values()):
            raise ParityError("the comparison runs on the CPU: call to_cpu() on the Chainer model")
        arrays = [weight.array for link in links.values() for weight in link.params()]
        self.dtype = next((a.dtype for a in arrays if a is not None), chainer.get_dtype()).name
        for link in (link for link in links.values() if isinstance(link, L.LSTM)):
            self.callback(vars(link).update, h=link.h, c=link.c)
        if any(array is None for array in arrays):
            with chainer.using_config("train", False):
                self.call_losses(self.converted(list(batch)), training=False)
        self.parameters: dict[str, Any] = {}
        self.buffers: dict[str, Array] = {}
        self.layers = list(self.find_layers(whole_cells=True))
        self.start = {name: p.array.copy() for name, p in self.parameters.items()}
        self.start |= {name: array.copy() for name, array in self.buffers.items()}
        self.callback(self.write, self.start)
        for optimiser in self.optimisers:
            if getattr(optimiser, "target", None) not in links.values():
                raise ParityError("each Chainer optimiser must be set up on a part of the model")
        self.restart()

    def spell_out_cells(self) -> None:
        self.layers = list(self.find_layers(whole_cells=False))

    def find_layers(self, whole_cells: bool) -> Iterator[Layer]:
        def weight(name: str, role: str, parameter: Any) -> Weight:
            name = next((n for n, p in self.parameters.items() if p is parameter), name.strip("/"))
            self.parameters[name] = parameter
            return Weight(name, role)

        inner: set[object] = set()
        for name, link in self.links().items():
            kind = kind_of(link, KINDS)
            if link in inner or (kind and hasattr(link, "upward") and not whole_cells):
                continue
            own = {k[1:]: p for k, p in link.namedparams(include_uninit=False)}
            if kind is None:
                for key in (key for key in own if "/" not in key):
                    loose = weight(f"{name}/{key}", "W", own[key])
                    yield Layer(loose.name, "parameter", [loose])
                continue
            inner |= set(link.links())
            cells: dict[str, list[Weight]] = {}
            for key, parameter in own.items():
                cell, _, role = key.rpartition("/")
                if not cell.isdecimal() and cell:
                    cell, role = "", f"{role}_{cell}"
                role = role.replace("w", "W", 1) if cell else role
                cells.setdefault(cell, []).append(weight(f"{name}/{key}", role, parameter))
            for role in (role for role in STATISTICS if getattr(link, role, None) is not None):
                self.buffers[f"{name}/{role}"] = getattr(link, role)
                cells.setdefault("", []).append(Weight(f"{name}/{role}", role))
            settings = {key: getattr(link, key) for key in ("eps", "decay") if hasattr(link, key)}
            for cell, weights in cells.items():
                yield Layer(f"{name}/{cell}".strip("/") or "model", kind, weights, link, settings)

    def write(self, weights: Tensors) -> None:
        for name, array in weights.items():
            held = self.buffers[name] if name in self.buffers else self.parameters[name].array
            held[...] = array

    def leaves(self, weights: Tensors) -> dict[str, Tensor]:
        self.write(weights)
        return super().leaves(weights) | self.parameters

    def evaluate(
        self, weights: dict[str, Tensor], batch: Sequence[Any], training: bool, around: Around
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        def flattening(layers: list[Layer], x: Tensor, call: Callable[..., Tensor]) -> Tensor:
            """As a linear link does by itself."""
            if layers[0].kind == "linear" and x.ndim > 2:
                inputs = self.start[layers[0].weights[0].name].shape[1]
                x = F.reshape(x, (len(x), -1)) if x.shape[-1] != inputs else x
            return around(layers, x, call)

        classes = [each for classes in KINDS.values() for each in classes]
        with intercepting(classes, "forward", self.owned_by, flattening):
            with chainer.using_config("train", training):
                return self.call_losses(batch, training), self.buffers

    def initial(self, layers: list[Layer]) -> Tensors:
        """As the links would draw them anew. An LSTM draws its own, so they stay as they are."""
        drawn = dict(self.start)
        for layer in (layer for layer in layers if layer.kind != "LSTM"):
            for name in (w.name for w in layer.weights if w.name in self.parameters):
                if callable(initialiser := self.parameters[name].initializer):
                    drawn[name] = np.empty_like(drawn[name])
                    initialiser(drawn[name])
        return drawn

    def restart(self) -> None:
        """Copies stand in for the optimisers, and for the weights that they hold."""
        self.copies = []
        for optimiser in self.optimisers:
            memo: dict[int, Any] = {}
            twin = copy.deepcopy(optimiser, memo)
            twin.t = 0
            for rule in (parameter.update_rule for parameter in twin.target.params()):
                rule.t, rule._state = 0, None
            weights = {name: memo[id(p)] for name, p in self.parameters.items() if id(p) in memo}
            self.copies.append((twin, weights))

    def held(self, turn: int, presumed: set[str]) -> set[str]:
        weights = self.copies[turn][1].items()
        return {name for name, p in weights if p.update_rule.enabled and p.requires_grad}

    def update(self, turn: int, weights: Tensors, gradients: Tensors) -> Tensors:
        optimiser, parameters = self.copies[turn]
        for name, parameter in parameters.items():
            parameter.array[...] = weights[name]
            parameter.grad = np.array(gradients.get(name, 0 * weights[name]), parameter.dtype)
        optimiser.update()
        return {name: parameters[name].array.copy() for name in gradients}

    def options(self, turn: int) -> list[dict[str, Any]]:
        optimiser = self.copies[turn][0]
        family = next((kind for kind in ("Adam", "RMSprop") if kind in str(type(optimiser))), "")
        options = {"class": type(optimiser).__name__}
        for name, value in optimiser.hyperparam.get_dict().items():
            options[RENAMED.get((family, name), name)] = value
        owners = [optimiser, *(weight.update_rule for weight in optimiser.target.params())]
        for hook in (h for each in owners for h in each._hookable._pre_update_hooks.values()):
            if isinstance(hook, chainer.optimizer_hooks.WeightDecay):
                options["weight_decay"] = hook.rate
            if isinstance(hook, chainer.optimizer_hooks.GradientClipping):
                options["max_norm"] = hook.threshold
        return [options]
