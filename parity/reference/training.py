"""The alternating step: the main optimiser's turn, then the adversary's."""

from collections import Counter

from parity.reference.architecture import Settings, has_adversary, layer_shapes
from parity.reference.networks import select
from parity.reference.objectives import Objectives
from parity.reference.operations import Array, Tensors


class Training(Objectives):
    def __init__(self, settings: Settings, inputs: Tensors) -> None:
        super().__init__(settings, inputs)
        self.updates: Counter[str] = Counter()
        self.moments: dict[tuple[str, str], tuple[Array, Array]] = {}

    def parameters(self, optimiser: str) -> list[str]:
        """The weights that an optimiser moves, in the order of the backward pass."""
        names = [
            f"{layer}/{kind}" for layer in reversed(layer_shapes(self.settings)) for kind in "Wb"
        ]
        if self.settings["method"] == "xie":
            return names
        return [n for n in names if n.startswith("adversary/") == (optimiser == "adversary")]

    def earlier_updates(self) -> int:
        return self.settings["adam_t"]

    def earlier_moments(self, name: str) -> tuple[Array, Array]:
        zeros = self.zeros(name)
        return self.inputs.get(f"m/{name}", zeros), self.inputs.get(f"v/{name}", zeros)

    def clear_gradients(self, optimiser: str) -> None:
        self.gradients = {}

    def update(self, optimiser: str, names: list[str]) -> None:
        self.updates[optimiser] += 1
        t = self.earlier_updates() + self.updates[optimiser]
        for name in names:
            self.update_parameter(optimiser, name, t)

    def update_parameter(self, optimiser: str, name: str, t: int) -> None:
        m, v = self.moments.get((optimiser, name)) or self.earlier_moments(name)
        m, v, weight = self.adam(
            self.weights[name], self.gradients[name], m, v, t, self.settings["learning_rate"]
        )
        self.moments[optimiser, name] = self.keep(f"m/{name}", m), self.keep(f"v/{name}", v)
        self.weights[name] = self.keep(f"weight/{name}", weight)

    def descend(self, optimiser: str, loss: Array) -> None:
        self.keep("loss", loss)
        names = self.parameters(optimiser)
        for name in names:
            self.gradients[name] = self.keep(f"grad/{name}", self.gradients[name])
        self.update(optimiser, names)

    def main_turn(self, step: str, batch: Tensors) -> Array:
        self.scope = f"{step}/main/"
        self.clear_gradients("main")
        loss, z = getattr(self, self.settings["method"])(batch)
        self.descend("main", loss)
        return z

    def adversary_turn(self, step: str, batch: Tensors, z: Array) -> None:
        self.scope = f"{step}/adversary/"
        self.clear_gradients("adversary")
        loss, backward = self.guess(z, batch)
        backward(1)
        self.descend("adversary", loss)

    def alternate(self, step: str, batch: Tensors) -> None:
        self.adversary_turn(step, batch, self.main_turn(step, batch))

    def train(self) -> None:
        alternates = has_adversary(self.settings) and self.settings["method"] != "xie"
        take_step = self.alternate if alternates else self.main_turn
        for number in range(1, self.settings["steps"] + 1):
            take_step(f"step{number}", select(self.inputs, f"step{number}/"))
