"""From the trials' candidates to one choice, and to its model on all the training rows."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from threadpoolctl import threadpool_limits

from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.aligning.choice import LEAST_ROWS
from chainer_acvae.auditing.adversaries import FEW
from chainer_acvae.auditing.quick import Judge, Standing
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.auditing.verdict import LITTLE_KEPT
from chainer_acvae.auditing.whole import bounded
from chainer_acvae.core import AcvaeError, Config
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model
from chainer_acvae.tuning import plan
from chainer_acvae.tuning.baselines import baselines
from chainer_acvae.tuning.trial import Candidate

MOST_CHECKS, MOST_STEPS = 6, 1_000_000
MARGIN = 2  # in standard errors


@dataclass(frozen=True)
class Outcome:
    max_leak: float
    candidates: list[Candidate]
    chosen: Candidate
    baselines: dict[str, Standing]
    kept_name: str
    guessing: float  # what is kept by codes that say nothing

    @property
    def met(self) -> bool:
        return self.chosen.standing.leak <= self.max_leak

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
        ours, limit = self.chosen.standing, f"--max-leak {self.max_leak:g}"
        if not self.met:
            yield f"Warning: nothing that was tried meets {limit}. The nearest has {ours.leak:.3f}."
        for name, other in self.baselines.items():
            if other.leak <= self.max_leak and (other.kept >= ours.kept or not self.met):
                yield (
                    f"Warning: a baseline wins, so you may need no model: {name}, with leak "
                    f"{other.leak:.3f} and {self.kept_name} {other.kept:.3f}."
                )
        possible = max(other.kept for other in self.baselines.values())
        if ours.kept - self.guessing < LITTLE_KEPT * (possible - self.guessing):
            yield (
                f"Warning: within {limit} the codes keep little: {self.kept_name} is "
                f"{ours.kept:.3f}, against {possible:.3f} without them."
            )


def check_options(max_leak: float, steps: int) -> None:
    if not (isinstance(max_leak, numbers.Real) and 0.5 <= max_leak <= 1):
        raise AcvaeError(f"--max-leak is an AUC, from 0.5 (guessing) to 1, not {max_leak!r}")
    if not (isinstance(steps, numbers.Integral) and 1 <= int(steps) <= MOST_STEPS):
        raise AcvaeError(f"--steps must be a whole number from 1 to {MOST_STEPS}, not {steps!r}")


def preferred(candidates: Sequence[Candidate], max_leak: float, missed: float = 0) -> Candidate:
    """Rows and seeds vary, so a margin below the limit is worth what chance could account for in
    the signal. `missed` is what the quick probes may have overlooked."""

    def leak(candidate: Candidate) -> float:
        return candidate.standing.leak + (0 if candidate.strict else missed)

    def safety(candidate: Candidate) -> tuple[float, float]:
        excess = leak(candidate) + MARGIN * candidate.standing.leak_error - max_leak
        return -max(excess, 0), candidate.standing.kept

    within = [candidate for candidate in candidates if leak(candidate) <= max_leak]
    if not within:
        return min(candidates, key=leak)
    best = max((candidate.standing for candidate in within), key=lambda it: it.kept)
    least = best.kept - MARGIN * best.kept_error
    return max((candidate for candidate in within if candidate.standing.kept >= least), key=safety)


class Search:
    """`dataset` holds out validation rows. A `blind` search gives a model that encodes without
    the nuisance."""

    def __init__(self, config: Config, dataset: Dataset, steps: int, blind: bool) -> None:
        if len(dataset.train) < LEAST_ROWS:
            raise AcvaeError(
                f"tuning needs {LEAST_ROWS} rows to train on beside those that it holds out, "
                f"not {len(dataset.train)}"
            )
        self.dataset, self._seed = bounded(dataset, config.seed), config.seed
        self._judge, self._blind = Judge(self.dataset, config.seed), blind
        self.trials = plan.trials(config, self.dataset, steps, blind)
        self.maps = plan.maps(self.dataset, blind)

    @threadpool_limits.wrap(1)
    def choose(
        self,
        candidates: Sequence[Candidate],
        model_of: Callable[[Config], Model],
        max_leak: float,
        note: Callable[[str], object],
    ) -> Outcome:
        """No candidate wins before the audit's own adversaries have tried it."""
        judge, candidates, missed = self._judge, list(candidates), 0.0
        for _ in range(MOST_CHECKS):
            if (best := preferred(candidates, max_leak, missed)).strict:
                break
            aligner = Aligner(model_of(best.config), self.dataset.train, self._seed)
            codes = aligner.codes(aligner.alignment(best.map, best.blur), judge.asked)
            checked = replace(best, standing=judge(codes, FEW), strict=True)
            note(f"Stronger adversaries on {best}: leak {checked.standing.leak:.3f}")
            missed = max(missed, checked.standing.leak - best.standing.leak)
            candidates[candidates.index(best)] = checked
        chosen = preferred([each for each in candidates if each.strict], max_leak)

        standings = {}
        for name, rows in baselines(self.dataset, self._seed, self._blind).items():
            standings[name] = judge(codes := Pair(rows.train, rows.test[judge.order]))
            if standings[name].leak <= max_leak:
                standings[name] = judge(codes, FEW)
        return Outcome(max_leak, candidates, chosen, standings, judge.kept_name, judge.guessing)

    def final_config(self, chosen: Candidate, rows: int) -> Config:
        """As many steps again, on all the training rows."""
        steps = chosen.config.epochs * plan.steps_per_epoch(len(self.dataset.train))
        epochs = math.ceil(steps / plan.steps_per_epoch(rows))
        return chosen.config.replace(validation=False, epochs=epochs)

    @threadpool_limits.wrap(1)
    def finished(self, chosen: Candidate, model: Model, dataset: Dataset) -> Model:
        aligner = Aligner(model, dataset.train, self._seed)
        return aligner.aligned_model(aligner.alignment(chosen.map, chosen.blur))
