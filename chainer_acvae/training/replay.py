"""Records the kernels' calls in one step, and makes them again for the later steps.

There is a recording for each kind of step: of a whole or a short batch, with or without its losses.
"""

import warnings
from operator import is_

import numpy as np

from chainer_acvae.core import Array, chainer, to_host
from chainer_acvae.engines.kernels import numpy_exp
from chainer_acvae.engines.tape import FusedRecordingTape, Tape
from chainer_acvae.methods import Method
from chainer_acvae.nn import Variable
from chainer_acvae.training.batches import DeviceSplit, Steps

FIRST_FUSED_STEPS = 10  # are taken singly, so that each has its digest in steps.h5
MOST_STEPS = 20  # in one call
MOST_WORK = 2 * 10**9  # weights × codes in one call, for which Ctrl-C has to wait

Figures = dict[str, Array]  # what a step reported


def figures(reported: dict[str, Variable]) -> Figures:
    """A loss is computed only here."""
    return {name: getattr(loss, "array", loss) for name, loss in reported.items()}


class _Player:
    """An optimiser, with the parameters that it moves."""

    def __init__(self, optimizer: chainer.Optimizer) -> None:
        self.optimizer, self.parameters = optimizer, list(optimizer.target.params())

    def arrays(self) -> list[Array]:
        """The weights, and then their moments."""
        arrays = [parameter.raw_array for parameter in self.parameters]
        for parameter in self.parameters:
            arrays += (parameter.update_rule.state or {}).values()
        return arrays

    def set_count(self, t: int) -> None:
        self.optimizer.t = t
        for parameter in self.parameters:
            parameter.update_rule.t = t


class _Recorded:
    """A step that takes its rows and noise from the line of a table, and then moves to the next."""

    def __init__(
        self,
        method: Method,
        tape: Tape,
        split: DeviceSplit,
        like: Steps,
        most: int,
        with_losses: bool,
    ) -> None:
        kernels, xp, size = tape.kernels, method.device.xp, like.rows.shape[1]
        self._rows, self._line = xp.zeros((most, size), "int64"), xp.zeros((), "int64")
        self._noise = xp.zeros((most * size, like.noise.shape[1]), "float32")
        in_order = xp.arange(most * size, dtype="int64").reshape(most, size)
        before = {each: each.t for each in method.optimizers.values()}

        def take(array: Array, table: Array = self._rows) -> Array:
            return kernels.Formula.of(array).rows(table, self._line)

        with kernels.recording() as self._recording:
            noise = take(self._noise, in_order) if self._noise.size else like.noise[:size]
            reported = method.step(split.batch(take, noise), tape)
            self._losses = reported if with_losses else {}
            if tape.name == "portable":  # whose kernels compute them too
                self._losses = {name: each.value for name, each in figures(self._losses).items()}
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
        return {name: array.copy() for name, array in figures(self._losses).items()}


def _fused_replays(method: Method) -> bool:
    """NumPy has other routines, with other bits, for a product with a side of 1."""
    if (method.config.engine, method.config.dtype, method.device.xp) != ("fused", "float32", np):
        return False
    return not any(1 in parameter.shape for parameter in method.networks.params())


class Replay:
    """Takes a method's steps. If a recording does not do as the tape would, it says so once."""

    def __init__(self, method: Method, split: DeviceSplit) -> None:
        self._method, self._split, config = method, split, method.config
        self._players = [_Player(optimizer) for optimizer in method.optimizers.values()]
        self._recorded: dict[tuple[int, bool], _Recorded | None] = {}
        self._recorded_arrays: list[Array] = []
        self._stopped = config.engine != "portable" and not _fused_replays(method)
        self._single_steps = FIRST_FUSED_STEPS if config.engine == "fused" else 0
        work = method.networks.count_params() * config.batch_size * config.k
        self._most = max(1, min(MOST_STEPS, MOST_WORK // work))

    def stride(self) -> int:
        """How many steps may pass before any other code runs. To be asked after such code."""
        if self._method.engine.name == "stock" or not numpy_exp.is_numpys_own():
            self._stopped, self._recorded = True, {}
        if self._stopped or self._single_steps:
            return 1
        if self._recorded_arrays and not all(map(is_, self._arrays(), self._recorded_arrays)):
            self._recorded, self._recorded_arrays = {}, []  # recordings hold their addresses
        return self._most

    def __call__(self, steps: Steps, with_losses: bool) -> Figures:
        """The first step of each kind runs on the tape, and the second is recorded."""
        kind, found = (steps.rows.shape[1], with_losses), Figures()
        while len(steps.rows):
            if recorded := self._recorded.get(kind):
                return recorded(steps)
            step, steps = steps.split(1)
            if kind in self._recorded:
                found = self._record(step, with_losses)
            else:
                found = self._on_the_tape(step, with_losses)
                if self._single_steps:
                    self._single_steps -= 1
                elif not self._stopped and (kind[0] > 1 or self._method.engine.name != "fused"):
                    self._recorded[kind] = None
        return found

    def _on_the_tape(self, step: Steps, with_losses: bool) -> Figures:
        reported = self._method.step(self._split.first_batch(step))
        return figures(reported) if with_losses else {}

    def _tape(self) -> Tape:
        engine = self._method.engine
        assert isinstance(engine, Tape)
        if engine.name == "portable":
            return engine
        from chainer_acvae.engines.kernels.fused_recorder import FusedRecorder  # slow to load

        return FusedRecordingTape(FusedRecorder())

    def _arrays(self) -> list[Array]:
        return [array for player in self._players for array in player.arrays()]

    def _record(self, step: Steps, with_losses: bool) -> Figures:
        """The step is taken both ways from the same state, and the tape's result stands."""
        method, counts = self._method, [player.optimizer.t for player in self._players]
        before = self._state({})
        try:
            recorded = _Recorded(method, self._tape(), self._split, step, self._most, with_losses)
            replayed, problem = self._state(recorded(step)), ""
        except Exception as error:  # CuPy's errors share no base class
            problem = " ".join(f"recording failed ({type(error).__name__}: {error})".split())
        for array, old in zip(self._arrays(), before, strict=True):
            array[...] = method.device.send(old)
        for player, t in zip(self._players, counts, strict=True):
            player.set_count(t)
        found = self._on_the_tape(step, with_losses)
        if problem or not all(map(_same_bits, replayed, self._state(found))):
            self._stop(problem or "a recorded step did not give the tape's bits")
        else:
            self._recorded[step.rows.shape[1], with_losses] = recorded
            self._recorded_arrays = self._arrays()
        return found

    def _state(self, reported: Figures) -> list[np.ndarray]:
        return [to_host(each).copy("K") for each in (*self._arrays(), *reported.values())]

    def _stop(self, reason: str) -> None:
        self._stopped, self._recorded = True, {}
        warnings.warn(f"Steps are not replayed, so they take longer: {reason}.", stacklevel=1)


def _same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    """Those of a NaN are not specified."""
    equal = (first == second) & (np.signbit(first) == np.signbit(second))
    both_nan = np.isnan(first) & np.isnan(second)
    return first.dtype == second.dtype and (equal | both_nan).all()
