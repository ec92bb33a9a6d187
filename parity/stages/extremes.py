"""Follow a formula that is known at ordinary values to the ends of its range."""

import math
from collections.abc import Iterable

from parity.checking.findings import Cause
from parity.stages.checklist import EXTREMES, SLIGHT, Checklist

CLAMP = "Look for a clamp, or a small constant."
LOGARITHM = "Look for a clamp or the logarithm of a probability, as in BCELoss. Work with logits."
# What each range holds, and what makes a formula differ there alone.
RANGES = {
    "ordinary": ("log-variances from -2 to 2", CLAMP),
    "prior": ("posteriors close to the prior", "Look for a floor on it, such as free bits."),
    "narrow": ("log-variances down to -40", CLAMP),
    "wide": ("log-variances up to 24 and means up to 300", CLAMP),
    "confident": ("logits up to 50", LOGARITHM),
    "large": ("logits that are all large", LOGARITHM),
    "huge": ("logits of 1000", LOGARITHM),
}
ALWAYS_TRIED = "ordinary", "prior"


def judge_range(
    checklist: Checklist, stage: str, errors: Iterable[tuple[str, float]], slight: float
) -> None:
    """`errors` are the formula's in each range, and `slight` is that at ordinary values."""
    for extreme, error in errors:
        ordinary, (where, advice) = extreme in ALWAYS_TRIED, RANGES[extreme]
        checklist.right(stage if ordinary else EXTREMES)
        slight = max(slight, error) if ordinary and error <= SLIGHT else slight
        if error <= (10 * slight if slight > checklist.tolerance else checklist.tolerance):
            checklist.measured(error)
            continue
        what = f"is off by {error:.0e} of its scale" if error < math.inf else "is NaN, or fails"
        text = f"At {where}, the {stage} {what}."
        if ordinary:
            checklist.described(stage, f"{text} {advice}")
        elif slight <= checklist.tolerance:  # or else it is the same difference
            accepted = {"extremes": False}
            checklist.named(EXTREMES, Cause("large-values", text, advice, declaration=accepted))
        if extreme in ("ordinary", "confident", "large"):
            break  # beyond which a formula that has failed shows nothing new
    if slight > checklist.tolerance:
        checklist.slightly_off(stage, slight)
