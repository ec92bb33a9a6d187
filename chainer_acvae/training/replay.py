"""Records the portable kernels' calls in one step, and makes them again for the later steps.

There is a recording for each kind of step: of a whole or a short batch, with or without its losses.
"""

import operator
import warnings
from typing import Any

import numpy as np

from chainer_acvae.core import Array, to_host
from chainer_acvae.engines.tape import is_plain_adam
from chainer_acvae.methods import Method
from chainer_acvae.methods.steadiness import Unsteady, dependencies
from chainer_acvae.training.batches import DeviceSplit, Steps

MOST_STEPS = 20  # in one call
MOST_WORK = 2 * 10**9  # weights × codes in one call, for which Ctrl-C has to wait

Figures = dict[str, Any]  # what a step reported


def figures(reported: dict[str, Any]) -> Figures:
    """A loss is computed only here."""
    return {name: getattr(loss, "array", loss) for name, loss in reported.items()}


class _Player:
    """An optimiser, with the parameters that it moves."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer, self.parameters = optimizer, list(optimizer.target.params())

    def arrays(self) -> list[Array]:
        moments = (each.update_rule.state or {} for each in self.parameters)
        return [p.raw_array for p in self.parameters] + [a for m in moments for a in m.values()]

    def set_count(self, t: int) -> None:
        self.optimizer.t = t
        for parameter in self.parameters:
            parameter.update_rule.t = t


class _Recorded:
    """A step that takes its rows and noise from the line of a table, and then moves to the next."""

    def __init__(
        self, method: Method, split: DeviceSplit, like: Steps, most: int, with_losses: bool
    ) -> None:
        kernels, xp, size = method.engine.kernels, method.device.xp, like.rows.shape[1]
        self._rows, self._line = xp.zeros((most, size), "int64"), xp.zeros((), "int64")
        self._noise = xp.zeros((most * size, like.noise.shape[1]), "float32")
        in_order = xp.arange(most * size, dtype="int64").reshape(most, size)
        before = {each: each.t for each in method.optimizers.values()}

        def take(array: Array, table: Array = self._rows) -> Any:
            return kernels.Formula.of(array).rows(table, self._line)

        with kernels.recording() as self._recording:
            noise = take(self._noise, in_order) if self._noise.size else like.noise[:size]
            reported = method.step(split.batch(take, noise))
            wanted = figures(reported) if with_losses else {}
            self._figures: Figures = {
                name: getattr(each, "value", each) for name, each in wanted.items()
            }
            kernels.count_step(self._line, 0.0, 0.0, 0.0)
        self._turns = [(_Player(each), each.t - t) for each, t in before.items() if each.t != t]
        for player, turns in self._turns:
            player.set_count(player.optimizer.t - turns)
        self._play = kernels.player(self._recording)

    def __call__(self, steps: Steps) -> Figures:
        self._rows[: len(steps.rows)], self._noise[: len(steps.noise)] = steps
        self._line.fill(0)
        for player, turns in self._turns:
            self._recording.counts[player.optimizer].fill(player.optimizer.t)
            player.set_count(player.optimizer.t + turns * len(steps.rows))
        self._play(len(steps.rows))
        return {name: a.copy() if hasattr(a, "copy") else a for name, a in self._figures.items()}


class Replay:
    """Takes a method's steps. If a recording might not do as the tape would, it says so once."""

    def __init__(self, method: Method, split: DeviceSplit) -> None:
        self._method, self._split, config = method, split, method.config
        self._recorded: dict[tuple[int, bool], _Recorded | None] = {}
        self._basis: list[Any] = []
        self._stopped = config.engine != "portable"
        work = method.networks.count_params() * config.batch_size * config.k
        self._most = max(1, min(MOST_STEPS, MOST_WORK // work))

    def stride(self) -> int:
        """How many steps may pass before any other code runs. To be asked after such code."""
        if self._stopped or not self._basis:
            return 1
        now = self._present_basis()
        if len(now) != len(self._basis) or not all(map(operator.is_, now, self._basis)):
            self._stop("the method, its networks or its optimisers were changed between steps")
            return 1
        return self._most

    def __call__(self, steps: Steps, with_losses: bool) -> Figures:
        """The first step of each kind runs on the tape, and the second is recorded."""
        kind, found = (steps.rows.shape[1], with_losses), Figures()
        while len(steps.rows) and not (recorded := self._recorded.get(kind)):
            step, steps = steps.split(1)
            if kind in self._recorded:
                found = self._record(step, with_losses)
                continue
            found = self._on_the_tape(step, with_losses)
            if not (self._stopped or self._basis):
                self._begin()
            if not self._stopped:
                self._recorded[kind] = None
        return recorded(steps) if len(steps.rows) and recorded else found

    def _on_the_tape(self, step: Steps, with_losses: bool) -> Figures:
        reported = self._method.step(self._split.first_batch(step))
        return figures(reported) if with_losses else {}

    def _begin(self) -> None:
        try:
            self._names = dependencies(self._method)
        except Unsteady as reason:
            return self._stop(str(reason))
        self._players = list(map(_Player, self._method.optimizers.values()))
        self._basis = self._present_basis()

    def _present_basis(self) -> list[Any]:
        """The objects that a recording rests on."""
        basis = [space.get(name) for space, name in self._names]
        basis += [*self._method.nets.values(), *self._method.optimizers.values()]
        for player in self._players:
            basis += [*vars(player.optimizer.hyperparam).values(), *player.arrays()]
            basis.append(is_plain_adam(player.optimizer, player.parameters))
        return basis

    def _record(self, step: Steps, with_losses: bool) -> Figures:
        """The step is taken both ways from the same state, and the tape's result stands."""
        method, counts = self._method, [player.optimizer.t for player in self._players]
        before = self._state({})
        try:
            recorded = _Recorded(method, self._split, step, self._most, with_losses)
            replayed, problem = self._state(recorded(step)), ""
        except Exception as error:  # CuPy's errors share no base class
            problem = " ".join(f"recording failed ({type(error).__name__}: {error})".split())
        arrays = (array for player in self._players for array in player.arrays())
        for array, old in zip(arrays, before, strict=True):
            array[...] = method.device.send(old)
        for player, t in zip(self._players, counts, strict=True):
            player.set_count(t)
        found = self._on_the_tape(step, with_losses)
        if problem or not _same_bits(replayed, self._state(found)):
            self._stop(problem or "a recorded step did not give the tape's bits")
        else:
            self._recorded[step.rows.shape[1], with_losses] = recorded
        return found

    def _state(self, reported: Figures) -> list[np.ndarray]:
        arrays = [array for player in self._players for array in player.arrays()]
        return [to_host(each).copy("K") for each in (*arrays, *reported.values())]

    def _stop(self, reason: str) -> None:
        self._stopped, self._recorded = True, {}
        warnings.warn(f"Steps are not replayed, so they take longer: {reason}.", stacklevel=1)


def _same_bits(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    """Those of a NaN are not specified."""
    return len(first) == len(second) and all(
        a.dtype == b.dtype
        and ((a == b) & (np.signbit(a) == np.signbit(b)) | (a != a) & (b != b)).all()
        for a, b in zip(first, second, strict=True)
    )
