"""Find z and its noise in a port's step, and judge who receives them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from parity.checking.findings import Cause, cause
from parity.mistakes.adversary import AdversaryOnFreshCodes, AdversaryOnMeans
from parity.mistakes.posterior import NoiseShared
from parity.reference.operations import Array, Tensors
from parity.stages import forms
from parity.stages.checklist import SLIGHT, Checklist, relative_error
from parity.stages.record import Call, Port, Step, StepFailed
from parity.stages.sampling import NO_NOISE, Sample, Sampler, judge_sampling

NOISE_REPEATED = Cause(
    "noise-repeated",
    "Each step uses the same noise as the one before.",
    "Seed the generator once, before training, and draw anew at each step.",
    inconsistent=True,
)
NOISE_BROADCAST = Cause(
    "noise-broadcast",
    "Rows or dimensions of the codes share their noise.",
    "Draw one number for each element of z.",
    inconsistent=True,
)
NOISE_UNIFORM = Cause(
    "noise-uniform",
    "The noise is uniform, where the KL assumes a Gaussian.",
    "Use randn, not rand.",
    inconsistent=True,
)
NOISE_CLAMPED = Cause(
    "noise-clamped",
    "Noise from far out in the tails is clamped or cut off, where the KL assumes a Gaussian.",
    "Use it as it is drawn.",
    inconsistent=True,
)
OTHER_CODES = {
    "means": replace(cause(AdversaryOnMeans), declaration={"adversary_codes": "means"}),
    "fresh": replace(
        cause(AdversaryOnFreshCodes),
        diagnosis="The adversary trains on codes of its own, not on those of the main turn.",
        declaration={"adversary_codes": "fresh"},
    ),
}


def binary(a: Array) -> bool:
    return bool(np.isin(a, (0, 1)).all())


def windows(call: Call, latent: int) -> Iterator[tuple[Array, bool]]:
    """The columns of a call's inputs that may be z, and whether all else is a one-hot label."""
    rows = len(call.outputs[0])
    for table in (a.reshape(rows, -1) for a in call.inputs if a.size % rows == 0):
        spare = table.shape[1] - latent
        for start in sorted({0, spare}) if spare >= 0 else ():
            rest = np.delete(table, slice(start, start + latent), axis=1)
            yield table[:, start : start + latent], binary(rest)


@dataclass
class Codes:
    checklist: Checklist
    port: Port
    reader: str  # the network whose input shows z: the decoder, or else the predictor
    sampler: Sampler | None = None

    @property
    def latent(self) -> int:
        return self.port.sizes.columns("kl")

    def given(self, seed: str = "") -> Tensors:
        sizes = self.port.sizes
        batch = sizes.batch(sizes.batch_sizes[0], seed)
        return batch | {"encoder": sizes.ordinary("encoder", batch)}

    def reader_calls(self, step: Step) -> list[Call]:
        return step.calls_of(self.reader) or [c for c in step.calls if c.network == self.reader]

    def received(self, calls: list[Call]) -> list[Array]:
        """Each window, over all the calls, in the order of the tiled batch."""
        order = np.argsort(np.concatenate([call.rows for call in calls if call.rows is not None]))
        parts = zip(*([z for z, _ in windows(call, self.latent)] for call in calls), strict=False)
        return [np.vstack(each)[order] for each in parts]

    def noises(self, step: Step, rows: int) -> list[tuple[Array, list[Cause]]]:
        """The ways in which the draws may make noise of shape (k, B, d)."""
        shape = k, _, latent = self.port.sizes.k, rows, self.latent
        draws = [draw for draw in step.draws if draw.time < self.reader_calls(step)[-1].time]
        single = [d.noise.reshape(rows, latent) for d in draws if d.noise.size == rows * latent]
        found: list[tuple[Array, list[Cause]]] = []
        if 1 < k <= len(single):
            found.append((np.array(single[-k:]), []))
        for draw in reversed(draws):
            noise, causes = draw.noise, [NOISE_UNIFORM] * draw.uniform
            if noise.size == k * rows * latent:
                found.append((noise.reshape(shape), causes))
                found.append((noise.reshape(rows, k, latent).swapaxes(0, 1), causes))
            elif noise.size == rows * latent:
                causes.append(cause(NoiseShared))
                found.append((np.broadcast_to(noise.reshape(rows, latent), shape), causes))
            elif noise.size in (1, rows, latent):
                by_row = noise.ndim > 1 and len(noise) == rows
                spread = noise.reshape((-1, 1) if by_row or noise.size != latent else (1, -1))
                found.append((np.broadcast_to(spread, shape), [*causes, NOISE_BROADCAST]))
        return found

    def sample(self, step: Step, posterior: Array) -> Sample:
        calls = self.reader_calls(step)
        noises = [noise for noise, _ in self.noises(step, len(posterior))]
        plain = any(labels_beside for _, labels_beside in windows(calls[0], self.latent))
        return Sample(posterior, self.received(calls), noises, plain)

    def noise(self, step: Step, rows: int) -> Tensors:
        return {"noise": self.noises(step, rows)[self.sampler.noise][0]} if self.sampler else {}

    def find_row_order(self) -> None:
        """Without noise, the k samples of a row are equal."""
        call = self.reader_calls(self.port.run(self.given(), "zero"))[0]
        if len(call.outputs[0]) > self.port.sizes.batch_sizes[0]:
            neighbours = (z[:2] for z, _ in windows(call, self.latent) if not binary(z))
            self.port.interleaved = any((first == second).all() for first, second in neighbours)

    def judge_sampling(self) -> None:
        given = self.given()
        step = self.port.run(given)
        first = self.sample(step, given["encoder"])

        def draw(posterior: Array) -> Sample:
            try:
                return self.sample(self.port.run(given | {"encoder": posterior}), posterior)
            except StepFailed:
                return first._replace(posterior=posterior, codes=[np.nan * z for z in first.codes])

        self.sampler = judge_sampling(self.checklist, first, draw, self.port.sizes)
        if self.sampler:
            causes = self.noises(step, len(given["x"]))[self.sampler.noise][1]
            wide = self.sample(self.port.run(given, "wide"), given["encoder"])
            if self.sampler.error(wide) > SLIGHT:
                causes = [*causes, NOISE_CLAMPED]
            self.checklist.named("noise", *causes)

    def judge_new_noise(self, steps: list[Step]) -> None:
        """The steps had one posterior, so equal codes mean equal noise."""
        if any(NO_NOISE in finding.causes for finding in self.checklist.findings):
            return
        codes = [[z for z in self.received(self.reader_calls(s)) if not binary(z)] for s in steps]
        noises = [[d.noise for d in step.draws if not d.uniform] for step in steps]
        if not codes[0] and not noises[0]:
            self.checklist.not_seen("noise", f"the {self.reader}'s input does not show z")
            return
        repeated = any(
            a.shape == b.shape and (a == b).all()
            for before, after in pairwise(codes if codes[0] else noises)
            for a, b in zip(before, after, strict=False)
        )
        self.checklist.named("noise", *[NOISE_REPEATED] * repeated)

    def kind(self, network: str, turn: str, runs: dict[str, Step], posterior: Array) -> str | None:
        """Whether a network gets the same codes as the reader, fresh ones, or the means."""

        def gets(step: Step, candidates: list[Array]) -> bool:
            calls = step.calls_of(network, turn)
            return any(
                relative_error(z, other[call.rows]) <= self.checklist.tolerance
                for call in calls[:1]
                for (z, _), other in product(windows(call, self.latent), candidates)
                if not binary(z)
            )

        def latest_posterior(step: Step, call: Call) -> int:
            return sum(c.network == "encoder" and c.time < call.time for c in step.calls)

        step, same = runs["distinct"], runs["same"]
        if gets(step, self.received(self.reader_calls(step))):
            calls = step.calls_of(network, turn)[0], self.reader_calls(step)[0]
            one_posterior = len({latest_posterior(step, call) for call in calls}) == 1
            return "same" if one_posterior else "fresh"
        if gets(step, [np.tile(np.hsplit(posterior, 2)[0], (self.port.sizes.k, 1))]):
            return "means"
        return "fresh" if gets(same, self.received(self.reader_calls(same))) else None

    def judge_receivers(self) -> None:
        given, checklist = self.given(), self.checklist
        runs: dict[str, Step] = {"distinct": self.port.run(given)}
        runs["same"] = self.port.run(given, "same")
        declared, step = checklist.declaration.adversary_codes, runs["same"]
        plain = self.sample(step, given["encoder"]).plain
        for network, turn in (
            ("predictor", "main"),
            ("adversary", "main"),
            ("adversary", "adversary"),
        ):
            calls, stage = step.calls_of(network, turn), f"{network}'s codes"
            always = calls and runs["distinct"].calls_of(network, turn)
            if network == self.reader or not always or calls[0].rows is None:
                continue
            kind = self.kind(network, turn, runs, given["encoder"])
            if kind is None and plain and any(sure for _, sure in windows(calls[0], self.latent)):
                where = f"In the {turn} turn, the {network}"
                checklist.described(stage, f"{where} gets other codes than the {self.reader}.")
            elif kind is None:
                checklist.not_seen(stage, "a network's input does not show z")
            elif network == "predictor" and kind == "means":
                checklist.described(stage, "The predictor gets the posterior's means, not z.")
            elif network == "predictor" or kind == declared or (turn, kind) == ("main", "same"):
                checklist.right(stage)
            elif kind == "same":
                checklist.named(stage, forms.against_declaration("adversary_codes", kind, declared))
            elif turn == "main":
                diagnosis = (
                    f"The censoring term is taken on {kind.replace('fresh', 'fresh codes')}."
                )
                cure = "Take it on the z that the decoder gets."
                checklist.named(stage, replace(OTHER_CODES[kind], diagnosis=diagnosis, cure=cure))
            else:
                checklist.named(stage, OTHER_CODES[kind])
