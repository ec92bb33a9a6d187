"""A port in Keras 3, on JAX or on PyTorch."""

import importlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import keras
import numpy as np
from keras import layers as stock

from parity.comparing.program import (
    PRESUMED,
    Around,
    Layer,
    Program,
    Tensor,
    Weight,
    intercepting,
    kernel_last,
    kind_of,
    named,
)
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors

KINDS: dict[str, tuple[type, ...]] = {
    "linear": (stock.Dense,),
    "convolution": (stock.Conv1D, stock.Conv2D, stock.Conv3D),
    "deconvolution": (stock.Conv1DTranspose, stock.Conv2DTranspose, stock.Conv3DTranspose),
    "embedding": (stock.Embedding,),
    "batch normalisation": (stock.BatchNormalization,),
    "normalisation": (stock.LayerNormalization, stock.GroupNormalization),
    "LSTM": (stock.LSTMCell,),
    "GRU": (stock.GRUCell,),
    "RNN": (stock.SimpleRNNCell,),
}
ROLES = {"kernel": "W", "bias": "b", "embeddings": "W", "recurrent_kernel": "Wh"}
ROLES |= {"moving_mean": "avg_mean", "moving_variance": "avg_var", "gamma": "gamma", "beta": "beta"}


def weight(name: str, variable: Any, kind: str) -> Weight:
    role = ROLES[variable.name]
    if kind in ("LSTM", "GRU", "RNN") and role == "W":
        role = "Wx"
    if role == "b" and variable.ndim == 2:  # a GRU's, for x and for h
        role = "both"

    def arrange(array: Array) -> Array:
        array = kernel_last(array) if "kernel" in variable.name else array
        if kind == "GRU":  # its update gate comes first
            reset, update, candidate = np.split(array, 3, axis=-1)
            return np.concatenate([update, reset, candidate], axis=-1)
        return array

    return Weight(name, role, arrange)


class KerasProgram(Program):
    framework = "Keras"

    def __init__(self, model: Any, loss: Any, optimiser: Any) -> None:
        super().__init__(model, loss, optimiser)
        if (backend := keras.backend.backend()) not in ("jax", "torch"):
            raise ParityError(f"Keras runs on {backend}: set KERAS_BACKEND to jax or torch")
        self.backend = importlib.import_module(f"parity.comparing.frameworks.{backend}_backend")
        self.parts = [part for net in named(model).values() for part in net._flatten_layers()]
        self.draws = Counter[keras.random.SeedGenerator]()
        self.channels_last = all("first" not in getattr(p, "data_format", "") for p in self.parts)

    def prepare(self, batch: Sequence[Any]) -> None:
        self.dtype = self.parts[-1].dtype
        if not all(part.built for part in self.parts):
            self.call_losses(self.converted(list(batch)), training=False)
        self.variables: dict[str, Any] = {}
        self.layers = list(self.find_layers())
        self.start = {name: np.array(each.numpy()) for name, each in self.variables.items()}
        self.copies: dict[int, tuple[Any, list[Tensor]]] = {}

    def find_layers(self) -> Iterator[Layer]:
        parts = [part for net in named(self.model).values() for part in net._flatten_layers()]
        for part in dict.fromkeys(parts):
            kind, weights = kind_of(part, KINDS), []
            for variable in (*part._trainable_variables, *part._non_trainable_variables):
                if "float" not in variable.dtype:
                    continue
                name = variable.path
                while name in self.variables:
                    name = f"{name}'"
                self.variables[name] = variable
                if kind and variable.name in ROLES:
                    weights.append(weight(name, variable, kind))
                else:
                    yield Layer(name, "parameter", [Weight(name, "W")])
            known = {"eps": "epsilon", "decay": "momentum"}
            settings = {key: getattr(part, own) for key, own in known.items() if hasattr(part, own)}
            if kind and weights:
                yield Layer(weights[0].name.rpartition("/")[0], kind, weights, part, settings)

    def write(self, weights: Tensors) -> None:
        for name, array in weights.items():
            self.variables[name].assign(array)

    def evaluate(
        self, weights: dict[str, Tensor], batch: Sequence[Any], training: bool, around: Around
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        def activation_outside(layers: list[Layer], x: Tensor, call: Callable[..., Any]) -> Tensor:
            owner = layers[0].owner
            if layers[0].kind not in ("linear", "convolution", "deconvolution"):
                return around(layers, x, call)
            with mock.patch.dict(vars(owner), activation=None):
                output = around(layers, x, call)
            return owner.activation(output)

        def next_seed(generator: keras.random.SeedGenerator, ordered: bool = True) -> Tensor:
            """In a stateless scope, its own count would begin anew at each pass."""
            self.draws[generator] += 1
            return generator.state.value + self.draws[generator]

        state = [(self.variables[name], tensor) for name, tensor in weights.items()]
        classes = [each for classes in KINDS.values() for each in classes]
        with intercepting(classes, "call", self.owned_by, activation_outside):
            with keras.StatelessScope(state, collect_losses=True) as scope:
                with mock.patch.object(keras.random.SeedGenerator, "next", next_seed):
                    losses = self.call_losses(batch, training)
        return losses, {n: scope.get_current_value(self.variables[n]) for n in self.statistics()}

    def held(self, turn: int, presumed: set[str]) -> set[str]:
        optimiser = self.optimisers[turn]
        if optimiser.built:
            ids = set(map(id, optimiser._trainable_variables))
            presumed = {name for name, variable in self.variables.items() if id(variable) in ids}
        elif len(self.optimisers) == 1:
            presumed = set(self.variables)
        else:
            self.unjudged.append(PRESUMED)
        return {name for name in presumed if self.variables[name].trainable}

    def update(self, turn: int, weights: Tensors, gradients: Tensors) -> Tensors:
        if turn not in self.copies:
            given = self.optimisers[turn]
            twin = type(given).from_config(given.get_config())
            vars(twin).update({k: v for k, v in vars(given).items() if k.startswith("_exclude")})
            twin.build([self.variables[name] for name in gradients])
            self.copies[turn] = twin, [variable.value for variable in twin.variables]
        twin, state = self.copies[turn]
        before = self.converted([weights[name] for name in gradients])
        after, state = twin.stateless_apply(state, self.converted([*gradients.values()]), before)
        self.copies[turn] = twin, state
        return dict(zip(gradients, map(keras.ops.convert_to_numpy, after), strict=True))

    def options(self, turn: int) -> list[dict[str, Any]]:
        optimiser = self.optimisers[turn]
        own = not type(optimiser).update_step.__module__.startswith("keras.")
        return [optimiser.get_config() | {"class": type(optimiser).__name__, "own_step": own}]
