"""Can each network give any value that its output is read as?"""

from collections.abc import Collection, Iterator

from parity.checking.findings import Cause
from parity.mistakes.choices import SIGMAS, ErrorLikelihood
from parity.mistakes.posterior import HalvesSwapped
from parity.stages.checklist import Checklist
from parity.stages.forms import Form, setting_of
from parity.stages.record import Step

STAGE = "networks' outputs"
POSITIVE_SIGMAS = "deviation", "variance"


def one_sided(name: str, operation: str, what: str, effect: str) -> Cause:
    return Cause(
        f"positive-{name}",
        f"{what} comes out of a {operation} function, so {effect}.",
        f"Remove that {operation}.",
        declaration={"positive_outputs": True},
    )


def of_the_encoder(step: Step, reading: Form) -> Iterator[Cause]:
    sigma, swapped = setting_of(reading, "sigma"), HalvesSwapped in reading
    for call in step.calls_of("encoder"):
        ends = [operation for _, operation in sorted(call.positive_by.items())]
        mean, second = (ends[-1], ends[0]) if swapped != call.mean_last else (ends[0], ends[-1])
        if mean:
            yield one_sided("mean", mean, "The encoder's mean", "it is never negative")
        if second and sigma not in POSITIVE_SIGMAS:
            what = f"The encoder's second head is read as {SIGMAS[sigma][0]}, but"
            yield one_sided("second-head", second, what, "the variance can never be small")


def of_the_decoder(step: Step, likelihood: Form) -> Iterator[Cause]:
    if all(issubclass(part, ErrorLikelihood) and part.squashed for part in likelihood):
        for call in step.calls_of("decoder"):
            if len(call.positive_by) == 1 and (operation := call.positive_by[0]):
                what, effect = "Each of the decoder's logits", "no probability is below 0.5"
                yield one_sided("logits", operation, what, effect)


def of_the_classifiers(step: Step) -> Iterator[Cause]:
    for call in step.calls:
        if call.network in ("adversary", "predictor") and call.positive_by[0] not in ("", "exp"):
            what = f"Each of the {call.network}'s logits"
            yield one_sided("logits", call.positive_by[0], what, "it is never negative")


def judge_ranges(
    checklist: Checklist, step: Step, readings: Collection[Form], likelihood: Form | None
) -> None:
    """The other stages put chosen numbers in place of the outputs, so they cannot see this."""
    if checklist.declaration.positive_outputs:
        return
    if len({(setting_of(form, "sigma"), HalvesSwapped in form) for form in readings}) == 1:
        checklist.named(STAGE, *of_the_encoder(step, next(iter(readings))))
    checklist.named(STAGE, *of_the_classifiers(step))
    if likelihood is not None:
        checklist.named(STAGE, *of_the_decoder(step, likelihood))
