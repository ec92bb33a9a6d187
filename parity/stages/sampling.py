"""Judge the codes on the posterior and the noise that the port drew them from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from parity.checking.findings import Cause, cause
from parity.mistakes import choices
from parity.mistakes.posterior import HalvesSwapped, MeanAndDeviationSwapped, VarianceAsDeviation
from parity.reference.operations import Array
from parity.stages import forms
from parity.stages.checklist import SLIGHT, Checklist, relative_error, relative_residual, shortest
from parity.stages.extremes import judge_range
from parity.stages.forms import Form
from parity.stages.trials import LOG_VARIANCES, Sizes

STAGE = "sampling"
NO_NOISE = Cause(
    "no-noise",
    "The codes are the posterior's means: nothing is sampled.",
    "z = mean + deviation * noise.",
    inconsistent=True,
)


class Sample(NamedTuple):
    """The lists hold what z, of shape (k B, d), and its noise, (k, B, d), may be."""

    posterior: Array
    codes: list[Array]
    noises: list[Array]
    plain: bool  # whether z must be among them, as nothing but labels lies beside it


class Sampler(NamedTuple):
    """How the port samples, with the places of its z and its noise in a `Sample`."""

    form: Form
    codes: int
    noise: int
    scale: float = 1

    def predict(self, sample: Sample) -> Array:
        model = forms.reference(self.form, {})
        mean, ln_var, _ = model.split(sample.posterior)
        return model.sample(mean, ln_var, self.scale * sample.noises[self.noise])[0]

    def error(self, sample: Sample) -> float:
        return relative_residual(sample.codes[self.codes], self.predict(sample))


def samplers(sample: Sample, declared: str) -> Iterator[Sampler]:
    heads = sorted(forms.heads(), key=lambda form: forms.setting_of(form, "sigma") != declared)
    places = list(product(range(len(sample.codes)), range(len(sample.noises))))
    for mistake, head, place in product([(), (MeanAndDeviationSwapped,)], heads, places):
        yield Sampler((*mistake, *head), *place)
    for head, place in product(heads, places):
        mean = Sampler(head, *place, 0).predict(sample)
        offset = Sampler(head, *place).predict(sample) - mean
        scale = ((sample.codes[place[0]] - mean) * offset).sum() / (offset**2).sum()
        if np.isfinite(scale) and abs(abs(scale) - 1) > 10 * SLIGHT:
            yield Sampler(head, *place, float(scale))


def identify(checklist: Checklist, sample: Sample) -> Sampler | None:
    errors = {each: each.error(sample) for each in samplers(sample, checklist.declaration.sigma)}
    exact = [each for each, error in errors.items() if error <= checklist.tolerance]
    near = [each for each, error in errors.items() if error <= SLIGHT and each.scale == 1]
    return exact[0] if exact else min(near, key=errors.__getitem__, default=None)


def noise_scaled(scale: float) -> Cause:
    diagnosis = f"The noise is multiplied by {scale:.6g}, which the KL does not allow for."
    return Cause("noise-scaled", diagnosis, "Use standard normal noise.", inconsistent=True)


def judge_sampling(
    checklist: Checklist, sample: Sample, draw: Callable[[Array], Sample], sizes: Sizes
) -> Sampler | None:
    """`draw` gives the port's sample of another posterior."""
    means = np.tile(np.hsplit(sample.posterior, 2)[0], (sizes.k, 1))
    if any(relative_error(z, means) <= checklist.tolerance for z in sample.codes):
        checklist.named(STAGE, NO_NOISE)
        return None
    sampler = identify(checklist, sample)
    if sampler is None:
        if not sample.noises:
            checklist.not_seen(STAGE, "no draw by torch.randn or its kin has the codes' shape")
        elif not sample.plain:
            checklist.not_seen(STAGE, "the decoder's input is not z: name its first module too")
        else:
            checklist.described(STAGE, "The decoder's input is not mean + deviation * noise.")
        return None
    checklist.right(STAGE)
    if MeanAndDeviationSwapped in sampler.form:
        checklist.named(STAGE, cause(MeanAndDeviationSwapped))
    if sampler.scale != 1:
        checklist.named(STAGE, noise_scaled(shortest(sampler.scale, SLIGHT**2)))
    checklist.measured(error := sampler.error(sample))
    tried = LOG_VARIANCES if checklist.declaration.extremes else ["ordinary"]
    samples = ((name, draw(next(sizes.posteriors(name, sampler.form)))) for name in tried)
    errors = ((name, sampler.error(sample)) for name, sample in samples)
    judge_range(checklist, STAGE, errors, error)
    return sampler


def other_order(readings: Mapping[str, Form], mean_first: bool) -> Cause:
    """Some stage takes the encoder's halves the other way round than was declared."""
    agreed = all(HalvesSwapped in form for form in readings.values())
    if not mean_first and agreed:
        return forms.against_declaration("mean_first", True, False)
    if not mean_first:
        diagnosis = "This stage takes the first half for the mean, and another takes the second."
        return Cause("halves-read-two-ways", diagnosis, "Read them in one way.", True)
    # A loss alone gets the halves by name, so there the order is no choice.
    accepted = {"mean_first": False} if agreed and STAGE in readings else {}
    return replace(cause(HalvesSwapped), inconsistent=not agreed, declaration=accepted)


def judge_readings(checklist: Checklist, readings: Mapping[str, Form]) -> None:
    """Every stage must read the encoder's output in the same way, and as declared."""
    sigmas = {stage: forms.setting_of(form, "sigma") for stage, form in readings.items()}
    declared = checklist.declaration.sigma
    for stage, form in readings.items():
        if HalvesSwapped in form:
            checklist.named(stage, other_order(readings, checklist.declaration.mean_first))
        if sigmas[stage] == declared:
            continue
        if list(sigmas.values()) == ["log_deviation", "log_variance"] and stage == "sampling":
            found = cause(VarianceAsDeviation)
        elif len(set(sigmas.values())) > 1:
            ways = (f"the {name} as {choices.SIGMAS[each][0]}" for name, each in sigmas.items())
            diagnosis = (
                f"The encoder's second head is read in two ways: by {', and by '.join(ways)}."
            )
            found = Cause("sigma-read-two-ways", diagnosis, "Read it in one way.", True)
        elif sigmas[stage] == forms.PAPER.sigma:
            found = forms.against_declaration("sigma", sigmas[stage], declared)
        else:
            found = cause(choices.sigma(sigmas[stage]))
        checklist.named(stage, found)
