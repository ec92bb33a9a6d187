"""What happened in one training step of a port, and to whose turn each part belongs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from parity.reference.operations import Array, Tensors
from parity.stages.trials import Sizes

# Each draw gets numbers of its own, the same numbers, zeros, numbers from far out in the tails,
# or those of the port's generator.
Noise = Literal["distinct", "same", "zero", "wide", "own"]


@dataclass(eq=False)
class Call:
    """One forward pass of a network."""

    time: int
    network: str
    inputs: list[Array]
    attached: bool  # whether a gradient can leave through the inputs
    rows: Array | None = None  # its place among the k B rows, in which the batch is tiled
    outputs: dict[int, Array] = field(default_factory=dict)  # the network's own, for each head
    last_operation: str = ""  # "sigmoid", "softmax" or "log_softmax", if it ends in one
    labels: list[Array] = field(default_factory=list)  # the inputs that are whole numbers
    # For each head, the function, such as "ReLU", that keeps it or its logits positive, or "".
    positive_by: dict[int, str] = field(default_factory=dict)
    mean_last: bool = False  # in `outputs`; chosen outputs and gradients always have it first


@dataclass(eq=False)
class Draw:
    time: int
    noise: Array
    uniform: bool


@dataclass(eq=False)
class Backward:
    """A loss that the port differentiated, and that loss's true gradients."""

    time: int
    value: float
    at_outputs: dict[Call, Array]  # with the other networks' outputs held constant
    through: Tensors = field(default_factory=dict)  # at the posterior, by way of each network
    at_weights: Tensors = field(default_factory=dict)
    penalised: list[str] = field(default_factory=list)  # weights that it reaches past the outputs
    own_weights: list[str] = field(default_factory=list)  # likewise, of no network

    def reaches(self, *networks: str) -> bool:
        return any(call.network in networks for call in self.at_outputs)


@dataclass(eq=False)
class Update:
    time: int
    optimiser: Any
    moved: set[str] = field(default_factory=set)
    gradients: Tensors = field(default_factory=dict)
    before: Tensors = field(default_factory=dict)
    after: Tensors = field(default_factory=dict)
    moments: Tensors = field(default_factory=dict)  # Adam's, as m/NAME and v/NAME
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each parameter

    @property
    def players(self) -> set[str]:
        return set(map(player_of, self.moved))


def network_of(parameter: str) -> str:
    return parameter.partition("/")[0]


def player_of(parameter: str) -> str:
    return "adversary" if network_of(parameter) == "adversary" else "main"


@dataclass
class Step:
    calls: list[Call] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    backwards: list[Backward] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    strangers: int = 0  # weights that a loss reaches, and that are in no module and no optimiser

    def adversary_alone(self) -> list[Backward]:
        others = "decoder", "predictor"
        return [b for b in self.backwards if b.reaches("adversary") and not b.reaches(*others)]

    def turns_of(self, update: Update) -> set[str]:
        """An update that moves both players is the turn that no other update takes."""
        others = [other.players for other in self.updates if other is not update and other.moved]
        if len(update.players) < 2 or not others:
            return update.players
        for taken in {"main"}, {"adversary"}:
            if taken in others:
                return update.players - taken
        latest = [backward for backward in self.backwards if backward.time < update.time][-1:]
        return {"adversary" if set(latest) & set(self.adversary_alone()) else "main"}

    def updates_in(self, turn: str) -> list[Update]:
        return [update for update in self.updates if turn in self.turns_of(update)]

    @cached_property
    def losses(self) -> dict[str, list[Backward]]:
        """By turn. A port may differentiate the censoring term apart from the rest."""
        alone, start = self.adversary_alone(), 0
        own: list[Backward] = []
        for update in self.updates_in("adversary"):
            since = [backward for backward in alone if start < backward.time < update.time]
            since.sort(key=lambda b: not any(call.attached for call in b.at_outputs))
            own, start = own + since[-1:], update.time
        own = own or alone
        return {"main": [b for b in self.backwards if b not in own], "adversary": own}

    @property
    def one_loss(self) -> bool:
        """Whether the adversary learns from the main loss, as with gradient reversal."""
        return not self.losses["adversary"] and bool(self.updates_in("adversary"))

    def losses_of(self, turn: str) -> list[Backward]:
        """Those of the adversary's first turn, if it has several."""
        return self.losses["main"] if turn == "main" or self.one_loss else self.losses[turn][:1]

    def calls_of(self, network: str, turn: str = "main") -> list[Call]:
        """Those that the turn's loss has a gradient at."""
        reached = {call for backward in self.losses_of(turn) for call in backward.at_outputs}
        return [call for call in self.calls if call.network == network and call in reached]


class Port(Protocol):
    """A training step that can be run on chosen numbers."""

    sizes: Sizes
    interleaved: bool  # whether the k samples of a row are neighbours

    def run(
        self,
        given: Tensors,
        noise: Noise = "distinct",
        detailed: bool = False,
        normalised: bool = True,
    ) -> Step:
        """A first step that changes no weight. `given` has the batch and, under the name of any
        network, what to use for its output. Only if `detailed` are the weights' gradients kept.
        Unless `normalised`, batch normalisation passes its input on."""

    def repeat(self, given: Tensors) -> dict[int, Step]:
        """As `run`, by the step's number, while counters and schedules run on."""

    def run_with_moved(self, parameters: Collection[str], given: Tensors) -> Step:
        """As `run`, with other values in those parameters."""

    def train(self, batches: list[Tensors]) -> list[Step]:
        """Detailed steps in a row, with the port's own noise and fresh optimisers."""


Replay = Callable[[list[Update], list[str]], tuple[str, list[Tensors]] | None]


class StepFailed(Exception):
    """The port's own code raised the exception that is the cause of this one."""
