"""Find the form and the weight of a loss's terms, by varying one network's output at a time.

The other terms stay as they were, so they cancel in a difference of values, however wrong.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from parity.checking.tolerances import RELATIVE, magnitude
from parity.reference.operations import Array
from parity.stages.checklist import SLIGHT, relative_residual
from parity.stages.forms import Form, Group
from parity.stages.trials import SPREADS, Loss, Sizes, Trial

ROUNDINGS_OF_THE_SUM = 16  # machine epsilons, by which adding the other terms may move a value


class Weight(NamedTuple):
    value: float
    uncertainty: float


@dataclass(frozen=True)
class Series:
    """Trials of one batch size that differ from the first in one network's output."""

    group: Group
    trials: Sequence[Trial]
    dtype: str

    @property
    def rows(self) -> int:
        return len(self.trials[0].given["x"])

    def changes(self) -> Array:
        return np.array([trial.value for trial in self.trials[1:]]) - self.trials[0].value

    def gradients(self) -> Array | None:
        if self.group.network not in self.trials[0].gradients:
            return None
        return np.array([trial.gradients[self.group.network] for trial in self.trials])

    def predictions(self, form: Form) -> tuple[Array, Array]:
        """Values and gradients, with an axis for the trials first and one for the terms last."""
        results = [self.group.evaluate(form, trial.given) for trial in self.trials]
        values = np.array([[value for value, _ in terms] for terms in results])
        return values, np.array([np.stack([g for _, g in terms], -1) for terms in results])

    def rounding(self) -> float:
        """The scale of which the tolerance is what the other terms add to a value's error."""
        largest = max(abs(trial.value) for trial in self.trials)
        return ROUNDINGS_OF_THE_SUM * np.finfo(self.dtype).eps / RELATIVE[self.dtype] * largest

    def error(self, form: Form, weights: Sequence[float]) -> float:
        """Of the trials after the first, which is at ordinary values and gives the least scales."""
        present = np.flatnonzero(weights)
        values, slopes = (
            a[..., present] @ np.take(weights, present) for a in self.predictions(form)
        )
        usual = replace(self, trials=self.trials[:1]).rounding() + abs(values[0])
        parts = [
            (*pair, usual) for pair in zip(self.changes(), values[1:] - values[0], strict=True)
        ]
        if (gradients := self.gradients()) is not None:
            pairs = zip(gradients[1:], slopes[1:], strict=True)
            parts += [(*pair, magnitude(gradients[0])) for pair in pairs]
        return max(relative_residual(*part) for part in parts)


def vary(loss: Loss, group: Group, baseline: Trial, sizes: Sizes) -> Series:
    given = baseline.given
    outputs = (sizes.ordinary(group.network, given, n) for n in range(1, len(SPREADS)))
    trials = [baseline, *(loss(given | {group.network: output}) for output in outputs)]
    return Series(group, trials, sizes.dtype)


@dataclass(frozen=True)
class Fit:
    form: Form
    weights: dict[int, list[Weight]]  # of each term, by batch size
    error: float  # as a share of the scale
    detached: bool = False  # the terms are in the value, and give no gradient
    gradient_only: bool = False  # the gradients fit, and the values do not

    def measured(self, place: int) -> dict[int, Weight]:
        return {rows: weights[place] for rows, weights in self.weights.items()}

    def scaled(self, factor: float, uncertainty: float) -> "Fit":
        weights = {
            rows: [Weight(w * factor, abs(u * factor) + abs(w) * uncertainty) for w, u in terms]
            for rows, terms in self.weights.items()
        }
        return replace(self, weights=weights)


def solve(series: Series, form: Form, values: bool, gradients: bool) -> tuple[list[Weight], float]:
    """Least squares, with each equation divided by its scale."""
    predicted_values, predicted_gradients = series.predictions(form)
    blocks = []
    if values:
        changes = series.changes()
        for predicted, got in zip(predicted_values[1:] - predicted_values[0], changes, strict=True):
            scale = max(abs(got), np.median(abs(changes))) + series.rounding()
            blocks.append((predicted[None], got[None], scale))
    if gradients and (observed := series.gradients()) is not None:
        for predicted, got in zip(predicted_gradients, observed, strict=True):
            # Near a minimum a gradient is a small difference of ordinary numbers.
            scale = max(magnitude(got), magnitude(observed[0]))
            blocks.append((predicted.reshape(got.size, -1), got.ravel(), scale))
    left = np.vstack([predicted / (scale or 1) for predicted, _, scale in blocks])
    right = np.concatenate([got / (scale or 1) for _, got, scale in blocks])
    if not (np.isfinite(left).all() and np.isfinite(right).all()):
        return [], math.inf
    inverse = np.linalg.pinv(left.T @ left) @ left.T
    weights = inverse @ right
    error = magnitude(left @ weights - right)
    # The weights may have absorbed most of a slight difference of form.
    tolerance = RELATIVE[series.dtype]
    uncertainties = np.abs(inverse).sum(axis=1) * (tolerance if error <= tolerance else SLIGHT)
    return [Weight(*pair) for pair in np.c_[weights, uncertainties].tolist()], error


def fit_form(all_series: Sequence[Series], form: Form, values: bool, gradients: bool) -> Fit:
    solutions = {series.rows: solve(series, form, values, gradients) for series in all_series}
    weights = {rows: weights for rows, (weights, _) in solutions.items()}
    return Fit(form, weights, max(error for _, error in solutions.values()))


def absent(all_series: Sequence[Series]) -> bool:
    return not any(s.changes().any() or np.any(s.gradients()) for s in all_series)


def identify(all_series: Sequence[Series], forms: Sequence[Form]) -> Fit | None:
    """The first form that fits, or else the one that is only slightly off."""
    first = all_series[0]
    if absent(all_series):
        nothing = [Weight(0, 0)] * len(first.group.terms)
        return Fit(forms[0], {series.rows: nothing for series in all_series}, 0)

    def best(values: bool, gradients: bool) -> Fit | None:
        fits = []
        for form in forms:
            fits.append(fit_form(all_series, form, values, gradients))
            if fits[-1].error <= RELATIVE[first.dtype]:
                break
        return min(
            (fit for fit in fits if fit.error <= SLIGHT), key=lambda f: f.error, default=None
        )

    gradients = first.gradients()
    if gradients is not None and not gradients.any():
        fit = best(values=True, gradients=False)
        return fit and replace(fit, detached=True)
    if (fit := best(values=True, gradients=True)) or gradients is None:
        return fit
    fit = best(values=False, gradients=True)
    return fit and replace(fit, gradient_only=True)
