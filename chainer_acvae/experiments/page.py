"""The reproduction page, as a function of runs.csv alone."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from chainer_acvae.experiments.claims import Claim, Measure, moyer_claims, wang_claims
from chainer_acvae.experiments.grid import PAPERS, read_grid
from chainer_acvae.experiments.published import MOYER_TABLE
from chainer_acvae.experiments.results import Result
from chainer_acvae.training.folder import run_name

SAME_NETWORKS: dict[str, dict[str, Any]] = {
    "Adversarial, full, λ = 20": {"lambda_": 20},
    "KL, full, γ = 8": {"gamma": 8},
    "None, partial": {"cond": "partial"},
    "Adversarial, partial, λ = 20": {"cond": "partial", "lambda_": 20},
    "KL, partial, γ = 8": {"cond": "partial", "gamma": 8},
    "Moyer's bound, partial, λ = 1": {
        "method": "invariant",
        "hidden": 500,
        "layers": 1,
        "epochs": 100,
    },
}

PAGE = """\
# Which of the papers' claims hold

{tally} {coverage}

`acvae report` writes this page from [runs.csv](runs.csv); do not edit it. A figure is the mean
over seeds, ± the standard deviation where there are several. All are on the test set, and on
sampled codes unless they say otherwise. Only full-length runs at the presets count.

## Wang et al.

{wang}

![Wang et al., Figure 2](wang-2.png)
![Wang et al., Figure 3](wang-3.png)
![Wang et al., Figure 4](wang-4.png)
![Wang et al., Figure 5](wang-5.png)

## Moyer et al.

The adversary here is the paper's: three hidden layers, trained afterwards on absolute error.

{moyer}

The same runs under the strict audit. Each strict figure is the best of six adversaries; an AUC of
0.5 is guessing. `xie` has a deterministic encoder, so its codes are its means.

{strict}

![Moyer et al., Figure 1](moyer-1.png)
![Moyer et al., Figure 2](moyer-2.png)
![Moyer et al., Figure 3](moyer-3.png)

## In neither paper: three kinds of censoring under one audit

MNIST, on Wang's networks, for 100 epochs. The majority share is about 11%. Only audited runs count
here, so that every figure in a row comes from the same weights.

{compared}

{understated}
{missing}"""


def render(results: Sequence[Result]) -> str:
    wang, moyer = list(wang_claims(results)), list(moyer_claims(results))
    counts = collections.Counter(claim.verdict for claim in wang + moyer)
    planned = [job for paper in PAPERS for job in read_grid(paper)]
    done = {(run_name(r.config), r.config.epochs) for r in results}
    missing = [job.name for job in planned if (job.name, job.config.epochs) not in done]
    audited = [result for result in results if "sampled_accuracy" in result.figures]
    return PAGE.format(
        tally=f"Of {counts.total()} checks, **{counts['holds']} hold, {counts['fails']} fail** "
        f"and {counts['not run']} are not run.",
        coverage=f"{len(planned) - len(missing)} of the {len(planned)} planned runs are in.",
        wang=_claims(wang),
        moyer=_claims(moyer),
        strict=_strict(results),
        compared=_compared(audited),
        understated=_understated(audited),
        missing="\n## Not run\n\n" + "".join(f"- `{name}`\n" for name in missing)
        if missing
        else "",
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _claims(claims: list[Claim]) -> str:
    rows = ([*claim[:4], f"**{claim.verdict}**"] for claim in claims)
    return _table(["Claim", "Holds if", "Paper", "Ours", "Verdict"], rows)


def _strict(results: Sequence[Result]) -> str:
    columns = {
        "Majority share": "majority_share",
        "Paper's adversary, AUC": "paper3_auc",
        "Strict, accuracy": "sampled_accuracy",
        "Strict, AUC": "sampled_auc",
        "Strict on means, accuracy": "mean_accuracy",
        "Strict on means, AUC": "mean_auc",
        "Raw features, AUC": "raw_auc",
        "Parity gap": "parity_gap",
    }
    rows = []
    for data, method in MOYER_TABLE:
        figures = [Measure(results, name, data=data, method=method) for name in columns.values()]
        absent = "as sampled" if any(figures) else "not run"
        cells = [
            f"{figure:.3f}".removesuffix(" ± 0.000") if figure else absent for figure in figures
        ]
        rows.append([f"{data.capitalize()}, `{method}`", *cells])
    return _table(["", *columns], rows)


def _compared(audited: Sequence[Result]) -> str:
    columns = {
        "ELBO": ("elbo", ".1f"),
        "Co-trained adversary": ("adversary_accuracy", ".1%"),
        "Strict audit, accuracy": ("sampled_accuracy", ".1%"),
        "Strict audit, AUC": ("sampled_auc", ".3f"),
        "On means, accuracy": ("mean_accuracy", ".1%"),
        "On means, AUC": ("mean_auc", ".3f"),
    }
    rows = (
        [
            label,
            *(f"{Measure(audited, name, **experiment):{form}}" for name, form in columns.values()),
        ]
        for label, experiment in SAME_NETWORKS.items()
    )
    return _table(["Censoring", *columns], rows)


def _understated(audited: Sequence[Result]) -> str:
    question = "Does the co-trained adversary understate the leak at Wang's full, λ = 20?"
    co_trained, strict = (
        Measure(audited, name, lambda_=20) for name in ("adversary_accuracy", "sampled_accuracy")
    )
    if not strict:
        return f"{question} Not run."
    answer = "Yes" if strict.mean > co_trained.mean + 0.01 else "Not by as much as a point"
    return (
        f"{question} **{answer}:** it scores {co_trained:.1%}, and an adversary trained afterwards "
        f"on the same kind of codes scores {strict:.1%}."
    )
