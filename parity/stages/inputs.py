"""Does each network get what it should of the batch, and each row its own?

The posterior and the noise are held still, and two rows of x or s change places. That leaves the
batch's statistics as they were, so however the inputs are prepared, only those rows should change.
"""

from dataclasses import dataclass

import numpy as np

from parity.checking.tolerances import magnitude
from parity.reference.operations import Array, Tensors
from parity.stages.checklist import Checklist
from parity.stages.record import Call, Port, Step

STAGE = "networks' inputs"
MAY_SEE = {"x": ("encoder",), "s": ("encoder", "decoder")}
# Noise before a batch normalisation moves other rows a little: less than this share of one's own.
SPILL = 0.25


def differs(before: Array, after: Array, tolerance: float) -> bool:
    return before.shape != after.shape or magnitude(after - before) > tolerance * magnitude(before)


def any_differs(before: list[Array], after: list[Array], tolerance: float) -> bool:
    return any(differs(a, b, tolerance) for a, b in zip(before, after, strict=False))


def outputs(call: Call) -> list[Array]:
    return list(call.outputs.values())


def arguments(call: Call) -> list[Array]:
    return [*call.inputs, *call.labels]


def counted_calls(step: Step) -> dict[int, Call]:
    """By their places. A call that no loss uses, as for a log, may get anything."""
    reached = {call for backward in step.backwards for call in backward.at_outputs}
    return {place: call for place, call in enumerate(step.calls) if call in reached}


def changes_by_row(before: list[Array], after: list[Array], rows: int, tolerance: float) -> Array:
    """Of the tensors that have those rows first, on one axis or on two."""
    changes = np.zeros(rows)
    for a, b in zip(before, after, strict=False):
        if a.size and a.shape == b.shape and rows in np.cumprod(a.shape[:2]):
            change = np.abs(a - b).reshape(rows, -1).max(axis=1) / (magnitude(a) or 1)
            changes = np.maximum(changes, change * (change > tolerance))
    return changes


def exchanges(table: Array) -> list[list[int]]:
    """The first, middle and last rows, each with one that differs from it, and a neighbour last."""
    rows, pairs = len(table), []
    for row in sorted({0, rows // 2, rows - 1}):
        later = ((row + step) % rows for step in (*range(2, rows), 1))
        pairs += [[row, other] for other in later if (table[other] != table[row]).any()][:1]
    return pairs


@dataclass
class Response:
    """How much each row of a call changed at each exchange, and which rows were exchanged."""

    changes: Array
    own: Array

    def spills(self) -> bool:
        own, others = ((self.changes * rows).max(axis=1) for rows in (self.own, ~self.own))
        return bool((others > SPILL * own).any())

    def aligned(self) -> bool:
        return bool(self.changes.any()) and not self.spills()

    def misses(self) -> bool:
        return not self.changes[self.own].all()


class InputJudge:
    def __init__(self, checklist: Checklist, port: Port, given: Tensors, ordered: bool) -> None:
        """`ordered` says that it is known which row of the batch each sample belongs to."""
        self.checklist, self.port, self.given, self.ordered = checklist, port, given, ordered
        self.tolerance = checklist.tolerance
        self.first = port.run(given)
        self.calls = counted_calls(self.first)

    def calls_with(self, changed: Tensors) -> dict[int, Call]:
        """Those that stand where the first step's did."""
        later = dict(enumerate(self.port.run(self.given | changed).calls))
        return {
            place: later[place]
            for place, call in self.calls.items()
            if place in later and later[place].network == call.network
        }

    def changed(self, calls: dict[int, Call]) -> list[int]:
        return [
            place
            for place, call in calls.items()
            if any_differs(outputs(self.calls[place]), outputs(call), self.tolerance)
        ]

    def judge(self) -> None:
        self.checklist.right(STAGE)
        again = self.calls_with({})
        if len(again) < len(self.calls) or self.changed(again):
            self.checklist.not_seen(STAGE, "the same batch gives other outputs at each call")
            return
        other_x = self.port.sizes.batch(len(self.given["x"]), "other")["x"]
        for name, other in ("x", other_x), ("s", np.roll(self.given["s"], 1, axis=1)):
            calls = self.calls_with({name: other})
            seeing = self.changed(calls)
            if name == "x":
                self.judge_blindness(calls, seeing)
            for network in dict.fromkeys(self.calls[place].network for place in seeing):
                if network not in MAY_SEE[name]:
                    text = f"The {network} gets {name} by another way than through the encoder."
                    self.checklist.described(STAGE, text)
            self.judge_rows(name, [p for p in seeing if self.calls[p].network in MAY_SEE[name]])

    def judge_blindness(self, calls: dict[int, Call], seeing: list[int]) -> None:
        """The arguments count too, as dead units may hide them from the output."""
        fed = [
            place in seeing
            or any_differs(arguments(self.calls[place]), arguments(call), self.tolerance)
            for place, call in calls.items()
            if call.network == "encoder"
        ]
        if fed and not any(fed):
            text = "The encoder's input is the same for any x with values from 0 to 1."
            self.checklist.described(STAGE, text)

    def judge_rows(self, name: str, places: list[int]) -> None:
        table = self.given[name]
        pairs, runs = exchanges(table) if places else [], []
        for pair in pairs:
            exchanged = table.copy()
            exchanged[pair] = table[pair[::-1]]
            runs.append(self.calls_with({name: exchanged}))
        for place in places:
            call = self.calls[place]
            known = self.ordered or call.network == "encoder"
            if call.rows is None or not (known and runs and all(place in run for run in runs)):
                self.checklist.not_seen(STAGE, f"the order of the {call.network}'s rows is unknown")
                continue
            own = np.array([np.isin(call.rows % len(table), pair) for pair in pairs])
            self.judge_call(name, call, [run[place] for run in runs], own)

    def judge_call(self, name: str, call: Call, later: list[Call], own: Array) -> None:
        """The outputs speak for a call whose arguments are laid out in some other way."""
        rows, values = own.shape[1], np.sort(self.given[name], axis=None)
        at_input, at_output = (
            Response(
                np.array([changes_by_row(of(call), of(c), rows, self.tolerance) for c in later]),
                own,
            )
            for of in (arguments, outputs)
        )
        if at_input.aligned() or at_output.aligned():
            return
        shuffled = name == "x" and any(
            a.shape[:1] == (rows,) and np.array_equal(np.sort(a, axis=None), values)
            for a in call.inputs
        )
        if shuffled or (at_input if at_input.changes.any() else at_output).misses():
            self.checklist.described(
                STAGE,
                f"A row of the {call.network}'s input does not hold that row's own {name}. Look "
                "for a reshape, a permutation, or repeat beside repeat_interleave.",
            )
        else:
            self.checklist.not_seen(STAGE, f"the {call.network}'s rows of {name} are mixed")
