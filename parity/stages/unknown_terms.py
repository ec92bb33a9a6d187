"""What can be said of a term that has no known form."""

from dataclasses import replace

import numpy as np

from parity.stages import terms
from parity.stages.checklist import Checklist, relative_error
from parity.stages.forms import DIVERGENCES, Form
from parity.stages.terms import Series
from parity.stages.trials import Sizes
from parity.stages.weighting import Weighting


def hint(repeatable: bool, series: Series, form: Form, tolerance: float) -> str | None:
    observed = series.gradients()
    if not repeatable:
        return "The same outputs give another loss at each call. Hold any schedule still."
    if observed is None:
        return None
    alone = (replace(series, trials=[trial]) for trial in series.trials)
    if all(terms.solve(each, form, False, True)[1] <= tolerance for each in alone):
        return "Its gradient has the right form, but its weight depends on the term's size."
    predicted = series.predictions(form)[1][..., 0]
    halves = ["the mean", "the second head"] if series.group is DIVERGENCES else []
    for half, name in enumerate(halves):
        got, expected = (np.split(a, 2, axis=-1)[half] for a in (observed, predicted))
        weight = float((got * expected).sum() / (expected**2).sum())
        if weight and relative_error(got, weight * expected) <= tolerance:
            other = halves[1 - half]
            return f"Its gradient in {name} is the KL's times {weight:.6g}, so look at {other}."
    return None


def judge_unknown(
    checklist: Checklist,
    stages: list[str],
    repeatable: bool,
    series: Series,
    form: Form,
    sizes: Sizes,
) -> None:
    """Against the declared `form`. Terms of one network's output cannot be judged apart."""
    declaration, network = checklist.declaration, series.group.network
    weights = [
        Weighting(declaration.of("reduction", term), declaration.weight(term)).factor(
            term, series.rows, sizes
        )
        for term in series.group.terms
    ]
    values, gradients = (a @ weights for a in series.predictions(form))
    observed, advice = series.gradients(), hint(repeatable, series, form, checklist.tolerance)
    if stages[1:] and not advice:
        advice = f"It is judged together with the {stages[1]}, and either may be at fault."
    if observed is None or relative_error(observed, gradients) <= checklist.tolerance:
        what = f"how the loss changes with the {network}'s output"
        checklist.unnamed(stages[0], what, series.changes(), values[1:] - values[0], advice)
    else:
        what = f"the gradient at the {network}'s output"
        checklist.unnamed(stages[0], what, observed, gradients, advice)
    for stage in stages[1:]:
        checklist.not_seen(stage, f"judged with the {stages[0]}")
