"""What can be said of a term that has no known form."""

from collections.abc import Callable, Mapping

import numpy as np

from parity.checking.tolerances import RELATIVE
from parity.mistakes.mistake import Mistake
from parity.mistakes.terms import UniformCensoring
from parity.reference.operations import Array, Term, row_mean
from parity.stages.checklist import Checklist, relative_error
from parity.stages.forms import DIVERGENCES, RECONSTRUCTION, Form
from parity.stages.terms import Series


def kl_part(part: Callable[[Array, Array], tuple[Array, Array]]) -> Form:
    """Only its gradients, at the mean and at the log-variance."""

    def kl(_: Mistake, mean: Array, ln_var: Array) -> Term:
        return row_mean(mean, *part(mean, ln_var))

    return (type("Part", (Mistake,), {"kl": kl}),)


KL_PARTS = {
    "the squared mean": kl_part(lambda mean, ln_var: (mean, 0 * ln_var)),
    "the variance": kl_part(lambda mean, ln_var: (0 * mean, np.exp(ln_var) / 2)),
    "the log-variance": kl_part(lambda mean, ln_var: (0 * mean, 0 * ln_var - 0.5)),
}
LABEL_PARTS: dict[str, Form] = {"labels": (), "uniform": (UniformCensoring,)}


def weights_of_parts(series: Series, form: Form, parts: Mapping[str, Form]) -> Array | None:
    """If the term's gradient is a weighted sum of theirs."""
    observed = np.ravel(np.asarray(series.gradients()))
    columns = [series.predictions((*form, *part))[1][..., 0].ravel() for part in parts.values()]
    if not np.isfinite([observed, *columns]).all():
        return None
    weights = np.linalg.lstsq(np.transpose(columns), observed)[0]
    return (
        weights if relative_error(observed, weights @ columns) <= RELATIVE[series.dtype] else None
    )


def hint(repeatable: bool, series: Series, form: Form) -> str:
    if not repeatable:
        return "The same outputs give another loss at each call. Hold any schedule still."
    if series.gradients() is None or series.group is RECONSTRUCTION:
        return ""
    parts = KL_PARTS if series.group is DIVERGENCES else LABEL_PARTS
    if (weights := weights_of_parts(series, form, parts)) is None:
        return ""
    if parts is LABEL_PARTS:
        return f"It has label smoothing of {weights[1] / (weights[1] - weights[0]):.4g}."
    told = (f"{name} {round(weight, 4):g}" for name, weight in zip(parts, weights, strict=True))
    return f"The KL's parts should have one weight, but have these: {', '.join(told)}."


def judge_unknown(
    checklist: Checklist, stages: list[str], repeatable: bool, series: Series, form: Form
) -> None:
    """`form` is the declared one. Terms of one network's output cannot be judged apart."""
    text = f"No known formula gives how the loss changes with the {series.group.network}'s output."
    if advice := hint(repeatable, series, form):
        text += f" Hint: {advice}"
    checklist.described(stages[0], text)
    for stage in stages[1:]:
        checklist.not_seen(stage, f"judged with the {stages[0]}")
