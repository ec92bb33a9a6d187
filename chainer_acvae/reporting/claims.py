"""The papers' claims, each with the rule that judges it. The rules were fixed before the runs."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from chainer_acvae.reporting.published import MOYER_TABLE, WANG_BASELINES
from chainer_acvae.reporting.results import Result, matching

BASELINE_MARGIN, NEAR_CHANCE = 0.03, 0.20
MOYER_MARGINS = {"adult": 0.02, "german": 0.05}
MOYER_EXPERIMENTS = [{"data": data, "method": method} for data, method in MOYER_TABLE]
# Planned after two German cells had failed, so not in the tally.
GERMAN_BY_SEX = [e | {"nuisance": "sex"} for e in MOYER_EXPERIMENTS if e["data"] == "german"]


class Claim(NamedTuple):
    claim: str
    rule: str
    paper: str
    ours: str
    holds: bool | None  # None if a run that it needs is missing

    @property
    def verdict(self) -> str:
        return {True: "holds", False: "fails", None: "not run"}[self.holds]


def over_seeds(values: Sequence[float], form: str) -> str:
    """Mean ± sample standard deviation; nothing if there are no values."""
    spread = f" ± {statistics.stdev(values):{form}}" if values[1:] else ""
    return f"{statistics.fmean(values):{form}}{spread}" if values else ""


class Measure:
    """One figure of one experiment, over its seeds."""

    def __init__(self, results: Sequence[Result], name: str, **experiment: Any) -> None:
        runs = matching(results, **experiment)
        self.values = [run.figures[name] for run in runs if name in run.figures]

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    def __format__(self, form: str) -> str:
        return over_seeds(self.values, form) or "not run"

    def with_seeds(self, form: str) -> str:
        count = len(self.values)
        return f"{self:{form}} ({count} seed{'s' * (count > 1)})" if self else "not run"

    def within(self, margin: float, of: float) -> bool | None:
        return round(abs(self.mean - of), 12) <= margin if self else None


def wang_claims(results: Sequence[Result]) -> Iterator[Claim]:
    def accuracy(**experiment: Any) -> Measure:
        return Measure(results, "adversary_accuracy", **experiment)

    def elbo(**experiment: Any) -> Measure:
        return Measure(results, "elbo", **experiment)

    baselines = {cond: accuracy(cond=cond) for cond in WANG_BASELINES}
    for cond, ours in baselines.items():
        paper = WANG_BASELINES[cond]
        holds = ours.within(BASELINE_MARGIN, of=paper)
        claim = f"Baseline adversary accuracy, {cond}"
        yield Claim(claim, "within 3 points", f"{paper:.1%}", ours.with_seeds(".1%"), holds)
    basic, partial, full = baselines.values()
    yield Claim(
        "Conditioning lowers the baseline's leak",
        "basic > partial > full",
        "in that order",
        ", ".join(f"{cond} {ours.mean:.1%}" for cond, ours in baselines.items() if ours)
        or "not run",
        basic.mean > partial.mean > full.mean if basic and partial and full else None,
    )

    for cond in ("full", "partial"):
        for label, weight in (("λ = 20", {"lambda_": 20}), ("γ = 8", {"gamma": 8})):
            ours = accuracy(cond=cond, **weight)
            yield Claim(
                f"Censoring approaches chance: {cond}, {label}",
                "co-trained adversary under 20%",
                "near 10%",
                ours.with_seeds(".1%"),
                ours.mean < NEAR_CHANCE if ours else None,
            )

    for cond in ("full", "partial"):
        adversarial, by_kl = elbo(cond=cond, lambda_=20), elbo(cond=cond, gamma=8)
        yield Claim(
            f"Adversarial censoring costs less ELBO than KL censoring: {cond}",
            "ELBO higher at λ = 20 than at γ = 8",
            "plotted only",
            f"{adversarial.with_seeds('.1f')} against {by_kl.with_seeds('.1f')}"
            if adversarial and by_kl
            else "not run",
            adversarial.mean > by_kl.mean if adversarial and by_kl else None,
        )

    elbos = [elbo(cond="basic"), elbo(cond="basic", lambda_=100), elbo(), elbo(lambda_=20)]
    shown, holds = "not run", None
    if all(elbos):
        by_basic, by_full = elbos[0].mean - elbos[1].mean, elbos[2].mean - elbos[3].mean
        shown, holds = f"{by_basic:.1f} nats against {by_full:.1f}", by_basic > 2 * by_full
    yield Claim(
        "Censoring an unconditioned VAE costs far more",
        "basic at λ = 100 loses over twice the ELBO that full loses at λ = 20",
        "plotted only",
        shown,
        holds,
    )


def moyer_claims(
    results: Sequence[Result], experiments: Sequence[dict[str, str]] = MOYER_EXPERIMENTS
) -> Iterator[Claim]:
    cells = {"prediction_accuracy": "prediction", "paper3_accuracy": "adversary"}
    for experiment in experiments:
        stated = MOYER_TABLE[experiment["data"], experiment["method"]]
        margin = MOYER_MARGINS[experiment["data"]]
        for (name, label), paper in zip(cells.items(), stated, strict=True):
            ours = Measure(results, name, **experiment)
            yield Claim(
                f"{moyer_label(experiment)}: {label} accuracy",
                f"within {margin}",
                f"{paper:.3f}",
                ours.with_seeds(".3f"),
                ours.within(margin, of=paper),
            )


def moyer_label(experiment: dict[str, str]) -> str:
    protected = f" by {experiment['nuisance']}" if "nuisance" in experiment else ""
    return f"{experiment['data'].capitalize()}{protected}, `{experiment['method']}`"
