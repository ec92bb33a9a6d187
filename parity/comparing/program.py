"""A model, its loss and its optimisers, as the comparison sees them in any framework."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from unittest import mock

import numpy as np

from parity.comparing.noise import Noise
from parity.errors import ParityError, one_line
from parity.reference.operations import Array, Tensors

Tensor = Any  # of whichever framework
STATISTICS = "avg_mean", "avg_var"
PRESUMED = "which weights your step hands to an optimiser"


class Place(NamedTuple):
    """The input or the output of one call of a layer. A loss has its turn for a call."""

    layer: str
    call: int
    side: str


Key = Place | str  # a weight goes by its name
Pull = Callable[[Mapping[Key, Array]], dict[Key, Array]]  # gradients at outputs to those at leaves
Function = Callable[[dict[Key, Tensor]], dict[Key, Tensor]]


class Weight(NamedTuple):
    name: str  # in the program's own spelling
    role: str  # Chainer's name for it, such as W or gamma
    arrange: Callable[[Array], Array] = np.asarray  # from Chainer's layout


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    weights: list[Weight]
    owner: Any = None
    # By Chainer's names and conventions: eps and decay.
    settings: dict[str, float] = field(default_factory=dict)
    # Arguments that are set, and whose effect a batch may not show. By the port's names.
    extras: dict[str, float | None] = field(default_factory=dict)


Around = Callable[[list[Layer], Tensor, Callable[[Tensor], Tensor]], Tensor]


class Backend(Protocol):
    """Arrays, gradients and random numbers. Modules and classes both serve."""

    def tensor(self, array: Array) -> Tensor: ...
    def copy(self, tensor: Tensor) -> Tensor: ...
    def join(self, tensors: list[Tensor], axis: int) -> Tensor: ...
    def sharing(self, noise: Noise) -> AbstractContextManager[object]: ...
    def differentiate(
        self, function: Function, leaves: dict[Key, Tensor]
    ) -> tuple[dict[Key, Array], Pull]: ...


def listed(given: Any) -> list[Any]:
    return list(given) if type(given) in (list, tuple) else [given]


def named(model: Any) -> dict[str, Any]:
    """A model may be several networks, in a list or a dictionary."""
    if type(model) is dict:
        return model
    if type(model) in (list, tuple):
        return {str(number): network for number, network in enumerate(model)}
    return {"": model}


class Program(ExitStack):
    """While it is entered, the user's objects are borrowed. They are left as they were."""

    framework: str
    backend: Backend
    channels_last = False
    keeps_generators = True  # or is handed a key at each step
    dtype: str
    layers: list[Layer]
    start: Tensors  # the weights and running statistics, as the user gave them

    def __init__(self, model: Any, loss: Any, optimiser: Any) -> None:
        super().__init__()
        self.model, self.losses = model, listed(loss)
        self.unjudged: list[str] = []
        self.resting: list[str] = []  # the parts that were handed in in evaluation mode
        self.optimisers = [] if optimiser is None else listed(optimiser)
        if not all(map(callable, self.losses)):
            raise ParityError("a loss must be a function of the batch, and not its value")

    def prepare(self, batch: Sequence[Any]) -> None:
        """Build what is built lazily, and set `dtype`, `layers` and `start`."""
        raise NotImplementedError

    def spell_out_cells(self) -> None:
        """Where it can, a cell becomes its linear layers, for a partner that has those."""

    def leaves(self, weights: Tensors) -> dict[str, Tensor]:
        return {name: self.backend.tensor(array) for name, array in weights.items()}

    def evaluate(
        self, weights: dict[str, Tensor], batch: Sequence[Any], training: bool, around: Around
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The losses, and the running statistics after them. Layers are called by `around`."""
        raise NotImplementedError

    def held(self, turn: int, presumed: set[str]) -> set[str]:
        """What an optimiser trains. One that holds no weights is taken to train the `presumed`."""
        raise NotImplementedError

    def leave_gradients(self, gradients: Tensors) -> None:
        """Clear all but these, which other optimisers' weights hold: a hook may reach them."""

    def update(self, turn: int, weights: Tensors, gradients: Tensors) -> Tensors:
        """The weights that have `gradients`, after one more step of an optimiser that began new."""
        raise NotImplementedError

    def options(self, turn: int) -> list[dict[str, Any]]:
        """An optimiser's arguments and its `class`, for each group of weights."""
        raise NotImplementedError

    def write(self, weights: Tensors) -> None:
        """Into the user's own model."""
        raise NotImplementedError

    def statistics(self) -> list[str]:
        return [w.name for layer in self.layers for w in layer.weights if w.role in STATISTICS]

    def converted(self, given: Any) -> Any:
        """A batch, or a part of one, as this program's own tensors."""
        if type(given) in (list, tuple):
            return [self.converted(part) for part in given]
        if not isinstance(given, np.ndarray):
            return given
        floats = given.dtype.kind == "f"
        return self.backend.tensor(given.astype(self.dtype) if floats else given)

    def call_losses(self, arguments: Sequence[Any], training: bool) -> list[Tensor]:
        results = []
        for loss in self.losses:
            signature = inspect.signature(getattr(loss, "forward", loss))
            mode = dict.fromkeys(signature.parameters.keys() & {"train", "training"}, training)
            results += listed(loss(*arguments, **mode))
        return results

    def owned_by(self, owner: object) -> list[Layer]:
        return [layer for layer in self.layers if layer.owner is owner]


@contextmanager
def intercepting(
    classes: Iterable[type], method: str, owned_by: Callable[[Any], list[Layer]], around: Around
) -> Iterator[None]:
    """The framework's own classes are patched, so that what a subclass adds lies outside."""

    def replacement(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(original)
        def call(owner: Any, *args: Any, **kwargs: Any) -> Tensor:
            if not args or not (layers := owned_by(owner)):
                return original(owner, *args, **kwargs)
            return around(layers, args[0], lambda x: original(owner, x, *args[1:], **kwargs))

        return call

    with ExitStack() as patches:
        for kind, original in [(kind, getattr(kind, method)) for kind in classes]:
            patches.enter_context(mock.patch.object(kind, method, replacement(original)))
        yield


@contextmanager
def blaming(who: str) -> Iterator[None]:
    try:
        yield
    except ParityError:
        raise
    except Exception as error:
        raise ParityError(f"{who} fails with {one_line(error)}") from error


def kind_of(owner: object, kinds: Mapping[str, tuple[type, ...]]) -> str | None:
    return next((kind for kind, classes in kinds.items() if isinstance(owner, classes)), None)


def kernel_last(kernel: Array) -> Array:
    """From (a, b, *window) to (*window, b, a), as Keras and Flax keep it."""
    return np.moveaxis(kernel, (1, 0), (-2, -1))
