"""The limit on the leak, and what a candidate's bound says of it."""

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from chainer_acvae.auditing import bound
from chainer_acvae.auditing.rows import check_nuisance, nuisances_of, subjects_of
from chainer_acvae.core import AcvaeError, flag
from chainer_acvae.data import Dataset
from chainer_acvae.tuning.trial import Candidate

MARGIN = 2  # in standard errors
INFORMATIVE = 2 / 3  # the most of the allowed leak that shuffled groups may seem to have
CAUTION = 0.8  # the share of the room that is used


@dataclass(frozen=True)
class Limit:
    max_leak: float
    certified: bool = False
    # Of the final audit, if there is one. They depend on its rows' number and groups alone.
    test_rows: int = 0
    test_margin: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.max_leak, numbers.Real) and 0.5 <= self.max_leak <= 1):
            raise AcvaeError(
                f"{flag('max_leak')} is an AUC, from 0.5 (guessing) to 1, not {self.max_leak!r}"
            )

    def for_audit_of(self, dataset: Dataset) -> "Limit":
        """Refuses now an audit that would be refused, and a bound that no codes could have."""
        test, margins, certified = dataset.test, [], flag("certified", True)
        draws = bound.draws_a_row(len(test))
        for column, values in nuisances_of(dataset):
            check_nuisance(values, column.continuous, column.name)
            c = values.test
            if self.certified and column.continuous:
                raise AcvaeError(f"{certified} needs groups, and {column.name} is continuous")
            groups = np.unique(c > np.median(c) if column.continuous else c, return_inverse=True)[1]
            if groups.any():
                margins.append(bound.margin(groups, subjects_of(dataset), draws).max())
        margin = float(max(margins, default=0.5))
        if self.certified and 0.5 + margin > self.max_leak:
            units = "test rows" if test.subjects is None else "held-out subjects"
            raise AcvaeError(
                f"with so few {units}, {certified} can prove no AUC under "
                f"{min(1, 0.5 + margin):.3f}: raise {flag('max_leak')}, or give more with "
                f"{flag('test_data')}"
            )
        return replace(self, test_rows=len(test), test_margin=margin)

    def judged(self, candidate: Candidate, validation_rows: int) -> Candidate:
        """With the leak that its bound shows, if that settles whether it is within the limit."""
        found, leak = candidate.bound, None
        if self.certified:
            leak = self._final_bound(found, validation_rows) if found else 1.0
        elif found and (
            found.estimate <= self.max_leak
            or found.shuffled - 0.5 <= INFORMATIVE * (self.max_leak - 0.5)
        ):
            leak = found.estimate
        if leak is None:
            return candidate
        return replace(candidate, scores=candidate.scores._replace(leak=leak), judge="bound")

    def room(self, candidate: Candidate, rows: int, validation_rows: int) -> float:
        """The AUC above ½ that a map which hides all, fitted to `rows`, may leave on purpose.

        Faint leaks from separate causes add up as their squares do.
        """
        if not (found := candidate.bound) or found.shuffled >= bound.SAYS_NOTHING:
            return 0.0
        # Two samples of one population differ by this much, and the map takes that for real.
        by_chance = max(0, found.shuffled - 0.5) ** 2 * validation_rows
        allowed = self.max_leak - 0.5
        # The margin is √(½ ln(1/risk) Σc²), and AUC's standard error at chance is √(Σc²/12).
        error = self.test_margin / math.sqrt(-6 * math.log(bound.RISK))
        audited = max(0, allowed - MARGIN * error)
        if self.certified:
            allowed = max(0, audited - self.test_margin)
            by_chance *= 1 + rows / self.test_rows
        return min(audited, CAUTION * math.sqrt(max(0, allowed**2 - by_chance / rows)))

    def _final_bound(self, found: bound.Bound, validation_rows: int) -> float:
        """To be expected on the test rows. The estimate's bias falls as the root of the rows."""
        if found.estimate >= bound.SAYS_NOTHING:
            return 1.0
        seen, bias = np.square(ndtri(np.clip([found.estimate, found.shuffled], 0.5, 1 - 1e-9)))
        squared = max(0, seen - bias) + bias * validation_rows / self.test_rows
        return min(1.0, float(ndtr(squared**0.5)) + self.test_margin)
