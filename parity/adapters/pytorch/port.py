"""A user's training step, as a port that can be run on chosen numbers."""

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from parity.adapters.pytorch.accelerations import scaling_by
from parity.adapters.pytorch.borrowing import Borrowed
from parity.adapters.pytorch.networks import Network
from parity.adapters.pytorch.outputs import NAME_THE_HEADS, Arrangement, Outputs
from parity.adapters.pytorch.updates import Updates
from parity.adapters.pytorch.watch import Watch
from parity.checking.declaration import Declaration
from parity.errors import ParityError
from parity.reference.operations import Tensors
from parity.stages.record import Noise, Step, StepFailed
from parity.stages.trials import Sizes

REPEATS, LAST_STEP = 12, 60_000  # the last is the paper's


class InParts(Exception):
    """The step takes its batch a part at a time."""


class TorchPort:
    def __init__(
        self,
        step: Callable[..., Any],
        networks: Mapping[str, Network],
        borrowed: Borrowed,
        shape: tuple[int, ...],
        dtype: str,
        batch_sizes: tuple[int, ...],
        declaration: Declaration,
    ) -> None:
        self.step, self.networks, self.borrowed, self.shape = step, networks, borrowed, shape
        self.sizes = Sizes({}, math.prod(shape), dtype, batch_sizes, binary_x=declaration.binary_x)
        self.mean_first = declaration.mean_first
        self.interleaved = False
        self.loss_scale, self.scaled = 1.0, False  # for a GradScaler, and whether there is one
        self.last_operations: dict[str, str] = {}
        self.takes = min(len(inspect.signature(step).parameters), 2 + ("predictor" in networks))
        self.device = next((p.device for p in borrowed.parameters.values()), "cpu")

    def run(
        self,
        given: Tensors,
        noise: Noise = "distinct",
        detailed: bool = False,
        normalised: bool = True,
    ) -> Step:
        self.borrowed.reset()
        return self.take_step(given, noise, detailed, undone=True, normalised=normalised)

    def repeat(self, given: Tensors) -> dict[int, Step]:
        steps = {1: self.run(given)}
        start = self.borrowed.counters()
        for number in (*range(2, REPEATS + 1), LAST_STEP):
            if number == LAST_STEP:
                now = self.borrowed.counters()
                counting = [key for key in start if now.get(key) == start[key] + REPEATS - 1]
                self.borrowed.skip_ahead(counting, LAST_STEP - REPEATS)
            self.borrowed.reset_weights()
            steps[number] = self.take_step(given, "distinct", detailed=False, undone=True)
        return steps

    def run_with_moved(self, parameters: Collection[str], given: Tensors) -> Step:
        self.borrowed.reset()
        for parameter in (self.borrowed.parameters[name] for name in parameters):
            if parameter.is_floating_point():  # unevenly, or a normalisation would undo it
                uneven = torch.arange(1, parameter.numel() + 1, device=parameter.device).cos()
                parameter.data *= 1 + uneven.reshape(parameter.shape) / 2
                parameter.data += 0.01
        return self.take_step(given, "distinct", detailed=False, undone=True)

    def train(self, batches: list[Tensors]) -> list[Step]:
        self.borrowed.reset()
        return [self.take_step(given, "own", detailed=True, undone=False) for given in batches]

    def take_step(
        self, given: Tensors, noise: Noise, detailed: bool, undone: bool, normalised: bool = True
    ) -> Step:
        step, clock = Step(), itertools.count(1)
        arrangement = Arrangement(
            self.sizes.k, self.interleaved, self.last_operations, self.mean_first
        )
        outputs = Outputs(self.networks, given, arrangement, step.calls, clock)
        parameters = self.borrowed.parameters if detailed else {}
        watch = Watch(step, outputs, parameters, clock, noise, normalised)
        x = torch.tensor(given["x"], dtype=self.borrowed.dtype).reshape(-1, *self.shape)
        batch = x, *(torch.tensor(given[labels].argmax(axis=1)) for labels in "sy")
        with ExitStack() as hooks:
            outputs.attach(hooks)
            scalers = hooks.enter_context(scaling_by(self.loss_scale))
            Updates(self.borrowed, step.updates, clock, detailed, undone).attach(hooks)
            try:
                with watch:
                    self.step(*(tensor.to(self.device) for tensor in batch[: self.takes]))
            except ParityError:
                raise
            except Exception as error:
                raise StepFailed from error
        self.scaled |= bool(scalers)
        step.strangers = len(watch.reached - self.borrowed.start.keys())
        if step.updates and not self.sizes.outputs:  # only the first step need call them all
            outputs.require_calls()
        if watch.draws_in_encoder and not step.draws:
            raise ParityError(f"the encoder must stop at the mean and ln_var; or {NAME_THE_HEADS}")
        return step

    def survey(self) -> Step:
        """Take a step on the networks' own outputs, and learn their sizes from it."""
        rows = self.sizes.batch_sizes[0]
        step = self.run(self.sizes.batch(rows), detailed=True)
        parts = [len(call.outputs[0]) for call in step.calls_of("encoder")]
        if parts[1:] and sum(parts) == rows:
            raise InParts
        require_one_main_turn(step)
        columns = {}
        for network in self.networks:
            calls = [call for call in step.calls if call.network == network]
            if not calls:
                raise ParityError(f"the step never calls the {network}'s modules in their order")
            columns[network] = sum(a.shape[1] for a in calls[0].outputs.values())
            if network != "encoder":
                self.last_operations[network] = max(call.last_operation for call in calls)
            elif any(call.rows is None for call in calls) or columns[network] % 2:
                raise ParityError(
                    f"for {rows} rows, the encoder must give a mean and an ln_var of {rows} rows; "
                    f"or {NAME_THE_HEADS}"
                )
        reader = "decoder" if "decoder" in columns else "predictor"
        calls = step.calls_of(reader) or [next(c for c in step.calls if c.network == reader)]
        k, spare = divmod(sum(len(call.outputs[0]) for call in calls), rows)
        if spare or not k:
            raise ParityError(f"the {reader} must run on each of the {rows} rows equally often")
        per_row = {draw.noise.size / rows for draw in step.draws if draw.noise.ndim > 1}
        latent = columns["encoder"] // 2
        if per_row and all(n.is_integer() and n not in (1, latent, k * latent) for n in per_row):
            raise ParityError(
                f"the encoder's {2 * latent} outputs are no mean and ln_var for noise of "
                f"{min(per_row):.0f} a row; {NAME_THE_HEADS}"
            )
        self.sizes = replace(self.sizes, outputs=columns, k=k)
        return self.run(self.sizes.batch(rows), detailed=True) if k > 1 else step


def require_one_main_turn(step: Step) -> None:
    if not step.updates:
        raise ParityError(
            "the step must end with the step() of a torch.optim optimiser; if it accumulates "
            "gradients over several batches, turn that off for the check"
        )
    if not step.losses["main"]:
        raise ParityError("the step calls backward on no loss that comes from the named networks")
    if sum(backward.reaches("decoder") for backward in step.backwards) > 1:
        raise ParityError("the step differentiates the reconstruction more than once; keep one")
