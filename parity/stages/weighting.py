"""Read a term's measured weights as a sign, a weight and a reduction."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from parity.checking.declaration import Declaration
from parity.checking.findings import Cause, cause, unbalanced
from parity.mistakes import likelihoods, posterior
from parity.mistakes.adversary import AdversarySignFlipped, AdversaryTermDetached
from parity.mistakes.choices import reduction_factor
from parity.mistakes.constants import CensoringWeight, KlWeight
from parity.stages.checklist import shortest
from parity.stages.terms import Weight
from parity.stages.trials import Sizes

NOUNS = {
    "kl": "The KL",
    "pairwise_kl": "The pairwise KL",
    "reconstruction": "The reconstruction term",
    "censoring": "The adversary's cross-entropy in the main loss",
    "prediction": "The predictor's cross-entropy",
    "adversary": "The adversary's own loss",
}
REDUCED = {
    "batchmean": "is summed over its columns and averaged over the batch",
    "sum": "is summed over the batch",
    "mean": "is averaged over its columns",
}
NO_DIAGONAL = "without the diagonal"
CATALOGUED = {
    ("kl", "sum"): posterior.KlSummedOverRows,
    ("kl", "mean"): posterior.KlAveragedOverDimensions,
    ("reconstruction", "sum"): likelihoods.NllSummedOverRows,
    ("reconstruction", "mean"): likelihoods.NllAveragedOverPixels,
    ("pairwise_kl", NO_DIAGONAL): posterior.DiagonalExcluded,
}
ROUND_DIGITS = 3
SPARE = 100  # two digits


class Weighting(NamedTuple):
    reduction: str
    weight: float

    def factor(self, term: str, rows: int, sizes: Sizes) -> float:
        """What multiplies the term as the paper reduces it, in a batch of this size."""
        if self.reduction == NO_DIAGONAL:
            return self.weight * rows / (rows - 1)
        summands = {"kl": rows, "pairwise_kl": rows**2}.get(term, sizes.k * rows)
        return self.weight * reduction_factor(self.reduction, summands, sizes.columns(term))


def written(value: float, uncertainty: float) -> float:
    """A short number where that is no accident. Any other keeps digits to spare."""
    short = shortest(value, uncertainty)
    is_round = float(f"{short:.{ROUND_DIGITS}g}") == short
    if is_round or short == shortest(value, SPARE * uncertainty):
        return short
    return shortest(value, uncertainty / SPARE)


def read(
    term: str, measured: Mapping[int, Weight], sizes: Sizes, declaration: Declaration
) -> Weighting | None:
    """The reading nearest to what was declared. None if no reduction gives such weights."""
    expected, readings = declaration.weight(term), []
    reductions = [declaration.of("reduction", term), *REDUCED]
    for reduction in reductions + [NO_DIAGONAL] * (term == "pairwise_kl"):
        low, high = -math.inf, math.inf
        for rows, (weight, uncertainty) in measured.items():
            factor = Weighting(reduction, 1).factor(term, rows, sizes)
            low = max(low, (weight - uncertainty) / factor)
            high = min(high, (weight + uncertainty) / factor)
        for weight in expected, 0, -expected:
            if low <= weight <= high:
                return Weighting(reduction, weight)
        if low <= high:
            readings.append(Weighting(reduction, written((low + high) / 2, (high - low) / 2)))
    # Another reduction is named only where it explains the weight, or the batch sizes demand it.
    return next(iter(readings), None)


def reduction_cause(term: str, reduction: str) -> Cause:
    if (term, reduction) in CATALOGUED:
        return cause(CATALOGUED[term, reduction])
    return Cause(
        f"{term.replace('_', '-')}-reduction",
        f"{NOUNS[term]} {REDUCED[reduction]}.",
        "Sum it over its columns, and average it over the batch.",
        declaration={"reduction": {term: reduction}},
    )


def sign_cause(term: str, weight: float) -> Cause:
    if term == "censoring" and weight > 0:
        return cause(AdversarySignFlipped)
    if term == "kl" and weight < 0:
        return cause(posterior.KlSignFlipped)
    name = {"censoring": "adversary", "adversary": "adversary-loss"}.get(term, term)
    diagnosis = f"{NOUNS[term]} has the wrong sign: its weight is {weight:.10g}."
    return Cause(f"{name.replace('_', '-')}-sign-flipped", diagnosis, "Reverse the sign.", True)


def size_cause(term: str, weight: float, declaration: Declaration) -> Cause:
    expected, name = declaration.weight(term), term.replace("_", "-")
    if not weight:
        diagnosis = f"{NOUNS[term]} is missing."
        return Cause(f"{name}-missing", diagnosis, f"Add it, with weight {expected:.10g}.", True)
    cure = f"Give it weight {expected:.10g}."
    if term not in declaration.weights:
        if term == "kl" and declaration.method != "vib":
            return replace(cause(KlWeight.at(weight)), cure=cure, declaration={"gamma": weight})
        if term == "censoring" and declaration.method == "censored":
            found, cure = cause(CensoringWeight.at(-weight)), f"Set it to {0 - expected:.10g}."
            return replace(found, cure=cure, declaration={"lambda_": -weight})
        if (term, declaration.method, weight) == ("reconstruction", "invariant", 1):
            found = cause(likelihoods.ReconstructionUnweighted)
            return replace(found, declaration={"weights": {term: weight}})
    if declaration.method == "censored" and term in ("pairwise_kl", "prediction"):
        cure = 'For Moyer et al., pass method="invariant" or "vib", and lambda_.'
    diagnosis = f"{NOUNS[term]} has weight {weight:.10g}."
    return Cause(f"{name}-weight", diagnosis, cure, declaration={"weights": {term: weight}})


def causes(term: str, found: Weighting, declaration: Declaration, alone: bool) -> list[Cause]:
    """`alone` says that this term of the ELBO grows with the batch, and the other does not."""
    expected, weight, listed = declaration.weight(term), found.weight, []
    if weight and found.reduction != declaration.of("reduction", term):
        reduced = reduction_cause(term, found.reduction)
        listed.append(unbalanced(reduced) if alone else reduced)
    if weight * (expected or (-1 if term == "censoring" else 1)) < 0:
        listed.append(sign_cause(term, weight))
        weight = -weight
    return listed + ([size_cause(term, weight, declaration)] if weight != expected else [])


def detached(term: str) -> Cause:
    if term == "censoring":
        return cause(AdversaryTermDetached)
    diagnosis = f"{NOUNS[term]} is in the loss's value, but gives no gradient."
    cure = "Remove the detach, item or stop_gradient."
    return Cause(f"{term.replace('_', '-')}-detached", diagnosis, cure, inconsistent=True)


def constant(remainder: float, rows: int) -> Cause:
    return Cause(
        "constant-in-loss",
        f"On {rows} rows, {remainder:.6g} of the loss does not depend on the networks' outputs.",
        "Compare the terms' constants with the paper's, such as the KL's -1.",
        declaration={"constant": True},
    )
