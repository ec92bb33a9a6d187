"""Judge a loss: each term's form, sign, weight and reduction, and then their sum."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from parity.stages import forms, terms, weighting
from parity.stages.checklist import SLIGHT, Checklist, shortest
from parity.stages.extremes import ALWAYS_TRIED, judge_range
from parity.stages.forms import DIVERGENCES, STAGE_OF_TERM, Form, Group
from parity.stages.terms import Fit, Series
from parity.stages.trials import POSTERIORS, Loss, Sizes
from parity.stages.unknown_terms import judge_unknown
from parity.stages.weighting import Weighting

FAINT = 0.1  # of a weight: a measurement that is less sure than this says nothing


@dataclass
class LossJudge:
    checklist: Checklist
    loss: Loss
    sizes: Sizes
    series: dict[Group, list[Series]] = field(default_factory=dict)
    fits: dict[Group, Fit | None] = field(default_factory=dict)
    repeatable: bool = True  # if it is not, differences of its values mean nothing

    def measure(self, groups: Iterable[Group]) -> None:
        baselines = [self.loss(self.sizes.baseline(rows)) for rows in self.sizes.batch_sizes]
        first = baselines[0].value
        self.repeatable = math.isnan(first) or self.loss(baselines[0].given).value == first
        for group in groups:
            series = [terms.vary(self.loss, group, each, self.sizes) for each in baselines]
            self.series[group] = series
            self.fits[group] = terms.identify(series, self.forms(group))

    def forms(self, group: Group) -> list[Form]:
        """Those that were declared come first."""
        declaration = self.checklist.declaration
        settings = ["sigma"] * (group is DIVERGENCES) + [group.setting] * bool(group.setting)
        return sorted(
            group.forms(self.series[group][0].trials[0].given),
            key=lambda form: [
                forms.setting_of(form, s) != getattr(declaration, s) for s in settings
            ],
        )

    def weightings(self, group: Group, fit: Fit) -> dict[str, Weighting | None]:
        declaration = self.checklist.declaration
        return {
            term: weighting.read(term, fit.measured(place), self.sizes, declaration)
            for place, term in enumerate(group.terms)
        }

    def weights(self, group: Group, fit: Fit, rows: int) -> list[list[float]]:
        """As they are read and, if the form is exact, as measured: either may be the nearer."""
        pairs = list(zip(self.weightings(group, fit).items(), fit.weights[rows], strict=True))
        read = [
            found.factor(term, rows, self.sizes) if found else measured.value
            for (term, found), measured in pairs
        ]
        unrounded = [weight and pair[1].value for weight, pair in zip(read, pairs, strict=True)]
        return [read, unrounded if fit.error <= self.checklist.tolerance else read]

    def elbo(self) -> dict[str, Weighting]:
        """Those of its two terms that are known to be in the loss."""
        known = [self.weightings(group, fit) for group, fit in self.fits.items() if fit]
        return {
            term: found
            for weightings in known
            for term, found in weightings.items()
            if term in ("kl", "reconstruction") and found and found.weight
        }

    def readings(self) -> dict[str, Form]:
        """How the divergences read the encoder's output, if that is known."""
        fit = self.fits.get(DIVERGENCES)
        if not fit or terms.absent(self.series[DIVERGENCES]):
            return {}
        return {STAGE_OF_TERM[self.expected_terms(DIVERGENCES)[0]]: fit.form}

    def expected_terms(self, group: Group) -> list[str]:
        declaration = self.checklist.declaration
        return [term for term in group.terms if declaration.weight(term)] or [group.terms[0]]

    def judge(self, group: Group, reach: tuple[float, float] = (1, 0)) -> None:
        """`reach` is a factor, with its uncertainty, that the gradient meets on its way back."""
        fit, checklist, series = self.fits[group], self.checklist, self.series[group]
        if fit is None:
            stages = [STAGE_OF_TERM[term] for term in self.expected_terms(group)]
            judge_unknown(checklist, stages, self.repeatable, series[0], self.forms(group)[0])
            return
        effective = fit.scaled(*reach)
        weightings = self.weightings(group, effective)
        present = [term for term, found in weightings.items() if not found or found.weight]
        stage = STAGE_OF_TERM[(present or self.expected_terms(group))[0]]
        if present:
            causes = forms.form_causes(fit.form, group.setting, checklist.declaration)
            checklist.named(stage, *causes, *[weighting.detached(present[0])] * fit.detached)
        elif (
            reach[0]
            and not terms.absent(series)
            and any(map(checklist.declaration.weight, group.terms))
        ):
            checklist.described(stage, "It is in the loss, with a weight too small to measure.")
            return
        for term in dict.fromkeys([*self.expected_terms(group), *present]):
            self.judge_weight(term, weightings[term], effective.measured(group.terms.index(term)))
        if fit.gradient_only and not self.repeatable:
            checklist.not_seen(stage, "its gradient is right, but the loss changes at each call")
        elif fit.gradient_only:
            checklist.described(stage, "Its gradient has the term's form, but its value has not.")
        elif present and not fit.detached:
            checklist.measured(fit.error, sum(len(each.trials) for each in series))
            judge_range(checklist, stage, self.errors(group, fit), fit.error)

    def judge_weight(
        self, term: str, found: Weighting | None, measured: dict[int, terms.Weight]
    ) -> None:
        checklist, stage = self.checklist, STAGE_OF_TERM[term]
        expected = checklist.declaration.weight(term)
        if checklist.drifting and (found is None or found.weight != expected):
            checklist.not_seen(stage, "a schedule moves the loss")
        elif found is None:
            seen = " and ".join(f"{w.value:.6g} for {rows} rows" for rows, w in measured.items())
            checklist.described(stage, f"It has the right form, but its weight is {seen}.")
        elif found.weight and any(w.uncertainty > FAINT * abs(w.value) for w in measured.values()):
            checklist.not_seen(stage, "too small beside the rest of the loss")
        else:
            if 0 < abs(found.weight - expected) <= SLIGHT * abs(expected):
                checklist.slightly_off(stage, abs(found.weight / expected - 1))
                found = found._replace(weight=expected)
            summed = {name: each.reduction == "sum" for name, each in self.elbo().items()}
            # At one batch size, the other term's weight may hold a sum as well.
            sure = len(self.sizes.batch_sizes) > 1 or all(
                each.weight == checklist.declaration.weight(name)
                for name, each in self.elbo().items()
            )
            alone = sure and summed.get(term, False) and not all(summed.values())
            checklist.named(stage, *weighting.causes(term, found, checklist.declaration, alone))

    def errors(self, group: Group, fit: Fit) -> Iterator[tuple[str, float]]:
        series, sizes, network = self.series[group][0], self.sizes, group.network
        baseline, weights = series.trials[0], self.weights(group, fit, series.rows)
        extremes = POSTERIORS if group is DIVERGENCES else sizes.logit_extremes(network)
        tried = self.checklist.declaration.extremes and not forms.ORDINARY_ONLY & set(fit.form)
        for extreme in (name for name in extremes if tried or name in ALWAYS_TRIED):
            if group is DIVERGENCES:
                outputs = sizes.posteriors(extreme, fit.form)
            else:
                outputs = sizes.logits(extreme, network)
            trials = [baseline, *(self.loss(baseline.given | {network: a}) for a in outputs)]
            far = replace(series, trials=trials)
            read, unrounded = (far.error(fit.form, each) for each in weights)
            yield extreme, min(read, unrounded) if unrounded <= self.checklist.tolerance else read

    def judge_sum(self, stage: str) -> None:
        """What is left of the loss when its terms are taken away."""
        checklist = self.checklist
        fits = {group: fit for group, fit in self.fits.items() if fit and not fit.gradient_only}
        if len(fits) < len(self.fits):
            checklist.not_seen(stage, "a term is unknown")
            return
        checklist.right(stage)
        exact = all(fit.error <= checklist.tolerance for fit in fits.values())
        share = checklist.tolerance if exact else SLIGHT
        for place, rows in enumerate(self.sizes.batch_sizes):
            series = {group: self.series[group][place] for group in fits}
            parts = np.array(
                [
                    self.weights(group, fit, rows) @ series[group].predictions(fit.form)[0][0]
                    for group, fit in fits.items()
                ]
            )
            scale = max(float(np.abs(parts[:, 0]).sum()), 1)
            remainders = next(iter(series.values())).trials[0].value - parts.sum(axis=0)
            remainder = float(min(remainders, key=abs))
            if abs(remainder) <= share * scale:
                checklist.measured(abs(remainder) / scale)
            elif not checklist.declaration.constant:
                checklist.named(stage, weighting.constant(shortest(remainder, share * scale), rows))
                return
