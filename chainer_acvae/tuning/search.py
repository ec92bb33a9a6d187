"""From the trials' candidates to one choice, and to its model on all the training rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.auditing.adversaries import FEW, PATIENT_ON_SAMPLED, QUICK_ON_SAMPLED
from chainer_acvae.auditing.bound import obstacle, training_bound
from chainer_acvae.auditing.exposed import highest_chance
from chainer_acvae.auditing.quick import Judge, LeakAndKept, settled
from chainer_acvae.auditing.rows import nuisances_of
from chainer_acvae.auditing.verdict import LITTLE_KEPT
from chainer_acvae.core import AcvaeError, Config, flag, refuse_ambiguous, warning
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model
from chainer_acvae.training.recipe import LEAST_ROWS_TO_ALIGN
from chainer_acvae.tuning import plan
from chainer_acvae.tuning.baselines import baselines
from chainer_acvae.tuning.limit import MARGIN, Limit
from chainer_acvae.tuning.trial import BOUND_DRAWS, Candidate, rows_to_search, worst_bound

MOST_CHECKS, MOST_STEPS = 10, 1_000_000
STRONG = (*FEW, *PATIENT_ON_SAMPLED, *QUICK_ON_SAMPLED)
NEW_GROUPS = (
    "Held-out rows have new groups, so no model that is tried needs the nuisance to encode."
)


@dataclass(frozen=True)
class Outcome:
    max_leak: float
    candidates: list[Candidate]
    chosen: Candidate
    baselines: dict[str, LeakAndKept]
    kept_name: str
    guessing: float  # what is kept by codes that say nothing

    @property
    def met(self) -> bool:
        return self.chosen.scores.leak <= self.max_leak

    def to_json(self) -> dict[str, Any]:
        return {
            "max_leak": self.max_leak,
            "met": self.met,
            "kept_is": self.kept_name,
            "chosen": self.chosen.to_json(),
            "baselines": {name: each._asdict() for name, each in self.baselines.items()},
            "candidates": [each.to_json() for each in self.candidates],
        }

    def warnings(self) -> Iterator[str]:
        ours, limit = self.chosen.scores, flag("max_leak", self.max_leak)
        if not self.met:
            yield warning(f"nothing that was tried meets {limit}. The nearest has {ours.leak:.3f}.")
        for name, other in self.baselines.items():
            if other.leak <= self.max_leak and (other.kept >= ours.kept or not self.met):
                yield warning(
                    f"a baseline wins: {name}, with leak "
                    f"{other.leak:.3f} and {self.kept_name} {other.kept:.3f}."
                )
        possible = max(other.kept for other in self.baselines.values())
        if ours.kept - self.guessing < LITTLE_KEPT * (possible - self.guessing):
            yield warning(
                f"within {limit} the codes keep little: {self.kept_name} is "
                f"{ours.kept:.3f}, against {possible:.3f} without them."
            )


def preferred(
    candidates: Sequence[Candidate],
    max_leak: float,
    missed: float = 0,
    hides_all: Callable[[Candidate], bool] = lambda candidate: False,
    groups: int = 2,
    luck: float = 0.5,
) -> Candidate:
    """The one that keeps most within the limit, or a safer one that keeps about as much.

    `missed` is what the quick probes may have overlooked. A candidate that `hides_all` by its
    construction is safer than any that was only measured. The limit holds for each of the
    `groups`, and one group's score is less sure than their mean. Under `luck`, a group's own
    score cannot be seen, and the leak is that mean.
    """

    def leak(candidate: Candidate) -> float:
        return candidate.scores.leak + (0 if candidate.strict else missed)

    def safety(candidate: Candidate) -> tuple[float, float]:
        if hides_all(candidate):
            return 1, candidate.scores.kept
        error = candidate.scores.leak_error * math.sqrt(groups - 1)
        excess = leak(candidate) + MARGIN * error - max_leak
        return -max(excess, 0), candidate.scores.kept

    def most_exposed(candidate: Candidate) -> float:
        """A forecast. The more groups, the further one of them can lie above their mean."""
        if candidate.judge == "bound" or hides_all(candidate):
            return leak(candidate)
        mean = leak(candidate) - candidate.scores.leak_error - 0.5
        return min(luck, 0.5 + mean * math.sqrt(groups - 1))

    within = [candidate for candidate in candidates if leak(candidate) <= max_leak]
    if not within:
        return min(candidates, key=leak)
    within = [candidate for candidate in within if most_exposed(candidate) <= max_leak] or within
    best = max((candidate.scores for candidate in within), key=lambda it: it.kept)
    least = best.kept - MARGIN * best.kept_error
    return max((candidate for candidate in within if candidate.scores.kept >= least), key=safety)


class Search:
    """What `acvae tune` and `TunedEncoder` share. They differ in where models are trained.

    A `blind` search gives a model that encodes without the nuisance.
    """

    def __init__(
        self, config: Config, load: Callable[[Config], Dataset], steps: int, blind: bool
    ) -> None:
        if not (isinstance(steps, int | np.integer) and 1 <= steps <= MOST_STEPS):
            raise AcvaeError(
                f"{flag('steps')} must be a whole number from 1 to {MOST_STEPS}, not {steps!r}"
            )
        self.whole, dataset = load(config), load(config.replace(validation=True))
        refuse_ambiguous(self.whole.notes)
        if len(dataset.train) < LEAST_ROWS_TO_ALIGN:
            raise AcvaeError(
                f"tuning needs {LEAST_ROWS_TO_ALIGN} rows to train on beside those that it holds "
                f"out, not {len(dataset.train)}"
            )
        has_new_groups = self.whole.has_new_groups or dataset.has_new_groups
        self.notes = [NEW_GROUPS] if has_new_groups else []
        self._seed = config.seed
        self.complete, self.dataset = rows_to_search(dataset, config.seed)
        self._judge, self.blind = Judge(self.dataset, config.seed), blind or has_new_groups
        trials = plan.trials(config, self.complete, steps, self.blind)
        self.trials = {trial: plan.maps(trial, self.dataset, self.blind) for trial in trials}

    @threadpool_limits.wrap(1)
    def finish(
        self,
        candidates: Sequence[Candidate],
        model_of: Callable[[Config], Model],
        train: Callable[[Config], Model],
        limit: Limit,
        note: Callable[[str], object] = lambda note: None,
    ) -> tuple[Model, Outcome]:
        """The best candidate, trained for as many steps on all the training rows."""
        outcome = self._choose(candidates, model_of, limit, note)
        chosen, rows = outcome.chosen, self.whole.train
        note(f"Training {chosen} on all {len(rows):,} training rows.")
        steps = chosen.config.epochs * plan.steps_per_epoch(len(self.complete.train))
        final = chosen.config.replace(validation=False, epochs=plan.epochs_for(steps, len(rows)))
        aligner = Aligner(train(final), self.whole.for_fitting_maps().train, self._seed)
        alignment = aligner.alignment(chosen.map, chosen.blur, room=chosen.room)
        return aligner.aligned_model(alignment), outcome

    def _choose(
        self,
        candidates: Sequence[Candidate],
        model_of: Callable[[Config], Model],
        limit: Limit,
        note: Callable[[str], object],
    ) -> Outcome:
        """No candidate wins on the word of the quick probes."""
        max_leak, rows, held = limit.max_leak, len(self.dataset.train), len(self.dataset.test)
        candidates, missed = [limit.judged(each, held) for each in candidates], 0.0

        def checked(candidate: Candidate) -> Candidate:
            candidate = self._checked(candidate, model_of(candidate.config), limit)
            note(f"Checked {candidate}: leak {candidate.scores.leak:.3f} by the {candidate.judge}")
            return candidate

        column, c = max(nuisances_of(self.dataset), key=lambda each: len(each[0].categories))
        groups = max(2, len(column.categories))
        luck = highest_chance(c.test) if groups > 2 else 0.5

        def contenders() -> list[Candidate]:
            return [preferred(candidates, max_leak, missed, self._hides_all, groups, luck)]

        def check_in_place(before: Candidate) -> Candidate:
            nonlocal missed
            candidates[candidates.index(before)] = after = checked(before)
            if not before.strict:
                missed = max(missed, after.scores.leak - before.scores.leak)
            return after

        # A trial's bound is for new rows alone, so whatever wins is checked.
        done = settled(contenders, check_in_place, MOST_CHECKS)
        chosen = preferred(done, max_leak, 0, self._hides_all, groups, luck)
        if self._hides_all(chosen) and (room := limit.room(chosen, rows, held)):
            candidates.append(roomy := checked(replace(chosen, room=room)))
            if roomy.scores.leak <= max_leak and roomy.scores.kept > chosen.scores.kept:
                chosen = roomy

        judge, scores = self._judge, {}
        for name, codes in baselines(self.dataset, self._seed, self.blind).items():
            scores[name] = judge(codes)
            if scores[name].leak <= max_leak:
                scores[name] = judge(codes, STRONG)
        return Outcome(max_leak, candidates, chosen, scores, judge.kept_name, judge.guessing)

    def _hides_all(self, candidate: Candidate) -> bool:
        """One number has the same quantiles in every group of one nuisance."""
        layout = self.dataset.schema.layouts.s
        one_nuisance = layout.columns == 1 and layout.is_groups
        return one_nuisance and (candidate.map, candidate.config.latent) == ("quantile", 1)

    def _checked(self, candidate: Candidate, model: Model, limit: Limit) -> Candidate:
        """By its bound if that settles it, and otherwise by the audit's own adversaries."""
        aligner, held = Aligner(model, self.dataset.train, self._seed), self.dataset.test
        alignment = aligner.alignment(candidate.map, candidate.blur, room=candidate.room)
        rows = aligner.posteriors(alignment, held)
        proven = worst_bound(rows.test, self.dataset, self._seed)
        again = replace(candidate, scores=self._judge(rows), bound=proven, judge="probes")
        again = limit.judged(again, len(held))
        groups = [c.train for _, c in nuisances_of(self.dataset)]
        if again.strict and proven and not any(obstacle(rows.train, c) for c in groups):
            learnt = max(training_bound(rows.train, c, self._seed, BOUND_DRAWS) for c in groups)
            leak = max(again.scores.leak, learnt.auc if limit.certified else learnt.estimate)
            again = replace(again, scores=again.scores._replace(leak=leak))
        if again.strict:
            return again
        return replace(again, scores=self._judge(rows, STRONG), judge="adversaries")
