"""One pass of a program through its loss, cut into pieces at its layers.

At each cut the program's own value is noted and a given one goes on in its place. A piece, which
is a layer or what lies between layers, therefore starts from the same numbers in both programs.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from parity.comparing.noise import Noise
from parity.comparing.program import Key, Layer, Place, Program, Tensor, blaming
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors

# Frameworks step through a sequence each in its own way, so only the weights of these are paired.
NEVER_CUT = "LSTM", "GRU", "RNN"


@dataclass
class Pass:
    program: Program
    who: str
    batch: Sequence[Any] = field(kw_only=True)
    weights: Tensors
    noise: Noise
    training: bool = True
    given: Mapping[Place, Array] = field(default_factory=dict)
    joined: bool = False  # what is given is added to the program's own, and the graph stays whole
    names: Mapping[Layer, str] = field(default_factory=dict)  # the original's, for a port's layers
    skipped: Collection[Layer] = ()
    # A layer that stands for several side by side is cut as those: each with its share of outputs.
    shares: Mapping[Layer, Mapping[Layer, slice]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        program = self.program
        self.calls = Counter[Layer]()  # in the order of their first calls
        self.noted: dict[Key, Tensor] = {}
        self.leaves: dict[Key, Tensor] = {
            place: program.backend.tensor(array.astype(program.dtype))
            for place, array in self.given.items()
        }
        own = {name: a.astype(program.start[name].dtype) for name, a in self.weights.items()}
        self.leaves |= program.leaves(own).items()
        with blaming(self.who):
            self.values, self.pull = program.backend.differentiate(self.evaluate, self.leaves)
        self.places = [key for key in self.noted if isinstance(key, Place)]
        self.losses = [place for place in self.places if place.side == "loss"]

    def evaluate(self, leaves: dict[Key, Tensor]) -> dict[Key, Tensor]:
        self.leaves, program = leaves, self.program
        weights = {name: leaves[name] for name in self.weights}
        batch = program.converted(list(self.batch))
        with self.noise.in_numpy(), program.backend.sharing(self.noise):
            losses, statistics = program.evaluate(weights, batch, self.training, self.around)
        for turn, loss in enumerate(losses):
            if getattr(loss, "shape", None) not in ((), (1,)):
                found = getattr(loss, "shape", type(loss).__name__)
                raise ParityError(
                    f"{self.who}'s loss must give one number for each optimiser, "
                    f"as a tensor, but gave {found}"
                )
            self.noted[Place("", turn, "loss")] = loss.reshape(())
        self.noted |= statistics.items()
        return self.noted

    def around(self, layers: list[Layer], x: Tensor, call: Callable[[Tensor], Tensor]) -> Tensor:
        layer = layers[0]
        if layer in self.shares:
            return self.in_shares(layer, x, call)
        name, number = self.names.get(layer, layer.name), self.calls[layer]
        self.calls.update(layers)
        if layer.kind in NEVER_CUT:
            return call(x)
        if layer.kind != "embedding":
            x = self.cut(Place(name, number, "input"), x)
        output, self.noise.after = Place(name, number, "output"), name
        if layer in self.skipped and output in self.leaves:
            return self.program.backend.copy(self.leaves[output])
        return self.cut(output, call(x))

    def in_shares(self, layer: Layer, x: Tensor, call: Callable[[Tensor], Tensor]) -> Tensor:
        last = layer.kind == "linear" or self.program.channels_last

        def share(columns: slice, x: Tensor) -> Tensor:
            return call(x)[..., columns] if last else call(x)[:, columns]

        parts = self.shares[layer].items()
        outputs = [self.around([part], x, partial(share, columns)) for part, columns in parts]
        return self.program.backend.join(outputs, -1 if last else 1)

    def cut(self, place: Place, value: Tensor) -> Tensor:
        copy = self.program.backend.copy  # since the program may go on to change it in place
        self.noted[place] = copy(value)
        if place not in self.leaves:
            return value
        return value + self.leaves[place] if self.joined else copy(self.leaves[place])
