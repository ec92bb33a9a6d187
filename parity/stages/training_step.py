"""Judge a whole training step, stage by stage."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from parity.checking.findings import Cause, cause
from parity.mistakes.adversary import GradientNotReversed
from parity.reference.operations import Tensors
from parity.stages import flow, forms, turns
from parity.stages.checklist import Checklist
from parity.stages.codes import Codes
from parity.stages.conditioning import judge_conditioning
from parity.stages.frozen import judge_frozen
from parity.stages.gradients import judge_gradients
from parity.stages.inputs import InputJudge
from parity.stages.losses import LossJudge
from parity.stages.networks import judge_networks
from parity.stages.optimisers import OptimiserJudge
from parity.stages.ranges import judge_ranges
from parity.stages.record import Port, Replay, Step, StepFailed
from parity.stages.sampling import judge_readings
from parity.stages.steadiness import judge_steadiness
from parity.stages.trials import Trial

STEPS, SUM = 3, "sum of the terms"
NO_TURN_OF_ITS_OWN = Cause(
    "adversary-minimises-main-loss",
    "The adversary learns from the main loss, which rewards it for guessing badly.",
    "Give it a turn of its own, on its cross-entropy of the detached z.",
    inconsistent=True,
)


def learned_loss(names: str) -> Cause:
    return Cause(
        "learned-loss",
        f"The loss depends on weights outside the networks, and is judged as they stand: {names}.",
        "Make them constants, or name the module that holds them as part of its network.",
        declaration={"learned_loss": True},
    )


@dataclass
class StepJudge:
    checklist: Checklist
    port: Port
    first: Step  # with the networks' own outputs

    def __post_init__(self) -> None:
        reader = "decoder" if "decoder" in self.port.sizes.outputs else "predictor"
        self.codes = Codes(self.checklist, self.port, reader)

    def loss(self, turn: str, given: Tensors) -> Trial:
        outputs = {network: given[network] for network in self.port.sizes.outputs}
        try:
            step = self.port.run(given)
        except StepFailed:
            return Trial(given, math.nan, {name: np.nan * a for name, a in outputs.items()})
        gradients = {name: np.zeros_like(a) for name, a in outputs.items()}
        for backward in step.losses_of(turn):
            for call, gradient in backward.at_outputs.items():
                if call.rows is not None:
                    gradients[call.network][call.rows] += gradient
        value = sum(backward.value for backward in step.losses_of(turn))
        return Trial(given | self.codes.noise(step, len(given["x"])), value, gradients)

    def visible(self, group: forms.Group, turn: str) -> bool:
        """Whether the term is of one output with the rows and columns that are expected."""
        sizes, stage = self.port.sizes, forms.STAGE_OF_TERM[group.terms[0]]
        if group.network not in sizes.outputs or group is forms.DIVERGENCES:
            return group.network in sizes.outputs
        rows = sum(len(call.outputs[0]) for call in self.first.calls_of(group.network, turn))
        per_pixel = sizes.outputs[group.network] / sizes.pixels
        if rows not in (0, sizes.k * sizes.batch_sizes[0]):
            self.checklist.not_seen(stage, f"the {group.network} does not run once on each code")
        elif group is forms.RECONSTRUCTION and per_pixel not in (1, 2):
            self.checklist.not_seen(stage, "the decoder's output has not the size of x")
        else:
            return True
        return False

    def judge(self, replay: Replay, parameters: Collection[str]) -> None:
        port, sizes = self.port, self.port.sizes
        if sizes.k > 1:
            self.codes.find_row_order()
        later = port.repeat(sizes.baseline(sizes.batch_sizes[0]))
        judge_steadiness(self.checklist, later)
        steps = port.train([self.codes.given(f"step {number}") for number in range(STEPS)])
        self.judge_codes(steps)
        self.judge_main_loss()
        self.judge_adversary()
        still = turns.judge_players(self.checklist, [*steps, *later.values()], parameters)
        judge_frozen(self.checklist, port, self.codes.given(), still)
        self.judge_learning(steps, replay)

    def judge_codes(self, steps: list[Step]) -> None:
        checklist, k = self.checklist, self.port.sizes.k
        judge_conditioning(checklist, self.port, self.codes.given())
        self.codes.judge_sampling()
        self.codes.judge_new_noise(steps)
        ordered = k == 1 or self.codes.sampler is not None
        InputJudge(checklist, self.port, self.codes.given(), ordered).judge()
        judge_networks(checklist, self.port, self.first, self.codes.given())
        if k != checklist.declaration.k:
            diagnosis = f"It draws k = {k} samples for each row."
            cure = f"Take {checklist.declaration.k}."
            checklist.named("sampling", Cause("samples", diagnosis, cure, declaration={"k": k}))

    def judge_main_loss(self) -> None:
        checklist, sampler = self.checklist, self.codes.sampler
        for rows in self.port.sizes.batch_sizes:  # only at extreme values is a failure a finding
            self.port.run(self.port.sizes.baseline(rows))
        judge = LossJudge(checklist, partial(self.loss, "main"), self.port.sizes)
        judge.measure([group for group in forms.MAIN_LOSS if self.visible(group, "main")])
        reach = flow.judge_flow(checklist, self.port, self.codes.given())
        fit = judge.fits.get(forms.CENSORING)
        added = fit and min(weights[0].value for weights in fit.weights.values()) > 0
        if self.first.one_loss and added and reach[0] > 0:
            checklist.named(flow.STAGE, cause(GradientNotReversed))
            reach = -reach[0], reach[1]
        for group in judge.fits:
            judge.judge(group, reach if group is forms.CENSORING else (1, 0))
        readings = ({"sampling": sampler.form} if sampler else {}) | judge.readings()
        judge_readings(checklist, readings)
        self.judge_sum(judge)
        fit = judge.fits.get(forms.RECONSTRUCTION)
        judge_ranges(checklist, self.first, readings.values(), fit.form if fit else None)

    def judge_sum(self, judge: LossJudge) -> None:
        checklist, losses = self.checklist, self.first.losses["main"]
        unseen = {group.network for group in forms.MAIN_LOSS if group not in judge.fits}
        if penalised := sorted({name for backward in losses for name in backward.penalised}):
            names = turns.listed(penalised, losses[0].at_weights)
            text = f"The loss has a further term, on the weights or hidden units of {names}."
            checklist.described(SUM, text)
        elif unseen & set(self.port.sizes.outputs):
            checklist.not_seen(SUM, "a term is not seen")
        else:
            judge.judge_sum(SUM)
        learned = sorted({name for backward in losses for name in backward.own_weights})
        if learned and not checklist.declaration.learned_loss:
            checklist.named(SUM, learned_loss(turns.listed(learned, losses[0].at_weights)))
        if not all(math.isfinite(backward.value) for backward in losses):
            text = "On the networks' own outputs the loss is NaN or infinite."
            checklist.described(SUM, f"{text} Does it take the logarithm of a negative number?")

    def judge_adversary(self) -> None:
        self.codes.judge_receivers()
        if "adversary" not in self.port.sizes.outputs:
            return
        if not self.first.calls_of("adversary", "adversary"):
            if "adversary" in self.checklist.declaration.turns:
                self.checklist.not_seen("adversary's loss", "the step has none")
        elif self.visible(forms.ADVERSARY, "adversary"):
            judge = LossJudge(self.checklist, partial(self.loss, "adversary"), self.port.sizes)
            judge.measure([forms.ADVERSARY])
            fit = judge.fits[forms.ADVERSARY]
            found = fit and judge.weightings(forms.ADVERSARY, fit)["adversary"]
            if self.first.one_loss and found and found.weight < 0:
                self.checklist.named("adversary's loss", NO_TURN_OF_ITS_OWN)
                return
            judge.judge(forms.ADVERSARY)
            if not self.first.one_loss and judge.fits[forms.ADVERSARY]:
                self.judge_adversarys_sum(judge)

    def judge_adversarys_sum(self, judge: LossJudge) -> None:
        reached = self.first.losses_of("adversary")[0].at_outputs.items()
        if others := {call.network for call, slope in reached if slope.any()} - {"adversary"}:
            text = f"It has a further term, on the output of the {min(others)}."
            self.checklist.described("adversary's loss", text)
        else:
            judge.judge_sum("adversary's loss")

    def judge_learning(self, steps: list[Step], replay: Replay) -> None:
        checklist, two_turns = self.checklist, "adversary" in self.port.sizes.outputs
        if two_turns:
            turns.judge_order(checklist, steps)
        far = self.with_huge_gradients()
        for turn in ("main", "adversary") if two_turns else ("main",):
            if judge_gradients(checklist, steps, turn) and far:
                judge_gradients(checklist, far, turn)
            OptimiserJudge(checklist, replay, turn, two_turns).judge(steps)

    def with_huge_gradients(self) -> list[Step]:
        """A step on which even lenient clipping acts."""
        if self.checklist.declaration.extremes:
            form = self.codes.sampler.form if self.codes.sampler else ()
            posterior = next(self.port.sizes.posteriors("wide", form))
            with suppress(StepFailed):
                return [self.port.run(self.codes.given() | {"encoder": posterior}, detailed=True)]
        return []
