"""The reproduction page, as a function of runs.csv alone."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from chainer_acvae.methods import METHODS
from chainer_acvae.reporting import claims
from chainer_acvae.reporting.claims import Claim, Measure
from chainer_acvae.reporting.results import Result, matching
from chainer_acvae.sweeps.grid import PAPERS, read_grid
from chainer_acvae.training.folder import run_name

WANGS_NETWORKS = {"hidden": 500, "layers": 1, "epochs": 100}
SAME_NETWORKS: dict[str, dict[str, Any]] = {
    **{f"Adversarial, full, λ = {weight}": {"lambda_": weight} for weight in (2, 5, 20)},
    **{f"KL, full, γ = {weight}": {"gamma": weight} for weight in (2, 4, 8)},
    "None, partial": {"cond": "partial"},
    "Adversarial, partial, λ = 20": {"cond": "partial", "lambda_": 20},
    "KL, partial, γ = 8": {"cond": "partial", "gamma": 8},
    "Moyer's bound, partial, λ = 1": {"method": "invariant", **WANGS_NETWORKS},
}
ADVERSARIES = {7: "quick, and extra trees", 8: "patient"}  # by how many strict ones there were

TITLE = "# Which of the papers' claims hold"
PAGE = """\
{title}

{tally} {coverage}

`acvae sweep wang` and `acvae sweep moyer` train the runs, and `acvae report` writes this page from
[runs.csv](runs.csv); do not edit it. A figure is the mean over seeds, ± the standard deviation
where there are several. All are on the test set, and on sampled codes unless they say otherwise.
Only full-length runs at the presets count. The manual's `findings.md` looks into the failures.

## Wang et al.

{wang}

{understated}

**Figure 2.** What censoring costs. Up is a better model, and left is a smaller leak to the
co-trained adversary. Each conditioning has a curve for λ, adversarial censoring, and one for γ,
KL censoring. Both start at its uncensored run, in black.

![Wang et al., Figure 2](wang-2.png)

**Figure 3.** Style transfer. The top row holds test images, and each later row decodes their codes
under one digit. Every picture of images or codes comes from the lowest seed.

![Wang et al., Figure 3](wang-3.png)

**Figure 4.** Samples from the prior: a column per code, and a row per digit.

![Wang et al., Figure 4](wang-4.png)

**Figure 5.** Samples from unconditioned VAEs, whose decoders are not given the digit.

![Wang et al., Figure 5](wang-5.png)

## Moyer et al.

The adversary here is the paper's: three hidden layers, trained afterwards on absolute error.

{moyer}

### German, with sex as the nuisance

The paper says that it protects age, as the runs above do, but the majority share in its table,
0.725, is that of sex. These runs protect sex, with the same presets and the same rule. They were
planned after two German checks had failed, so they are not counted among the checks.

{by_sex}

### The strict audit

The same models, under our own adversaries, which we call strict. An AUC of 0.5 is guessing. `xie`
has a deterministic encoder, so its codes are its means. German's raw features give sex away, as it
is part of the column `personal-status`.

Each strict figure is the best of the adversaries that its row names. **Quick** ones are networks of
at most 2,500 steps and boosted trees. They can miss much of a leak, so their figures may be too
low. **Patient** means that an adversary which trains until it stops gaining was among them.

{strict}

**Figure 1.** The leak by the adversary's depth, with the strict audit beside it. German is by age.

![Moyer et al., Figure 1](moyer-1.png)

**Figure 2.** t-SNE of the sampled codes of Adult's first 1,000 test rows.

![Moyer et al., Figure 2](moyer-2.png)

**Figure 3.** Style transfer without an adversary.

![Moyer et al., Figure 3](moyer-3.png)

## In neither paper: three kinds of censoring under one audit

MNIST, on Wang's networks, for 100 epochs. The majority share is about 11%. Only audited runs count
here, so that every figure in a row comes from the same weights. A row without ± has one seed.
Compare only rows that have the same adversaries.

{compared}
{missing}"""


def render(results: Sequence[Result]) -> str:
    wang, moyer = list(claims.wang_claims(results)), list(claims.moyer_claims(results))
    counts = collections.Counter(claim.verdict for claim in wang + moyer)
    planned = [job for paper in PAPERS for job in read_grid(paper)]
    done = {(run_name(r.config), r.config.epochs) for r in results}
    missing = [job.name for job in planned if (job.name, job.config.epochs) not in done]
    audited = [result for result in results if "sampled_accuracy" in result.figures]
    return PAGE.format(
        title=TITLE,
        tally=f"Of {counts.total()} checks, **{counts['holds']} hold, {counts['fails']} fail** "
        f"and {counts['not run']} are not run.",
        coverage=f"{len(planned) - len(missing)} of the {len(planned)} planned runs are in.",
        wang=_claims(wang),
        moyer=_claims(moyer),
        by_sex=_claims(claims.moyer_claims(results, claims.GERMAN_BY_SEX)),
        strict=_strict(results),
        compared=_compared(audited),
        understated=_understated(audited),
        missing="\n## Not run\n\n" + "".join(f"- `{name}`\n" for name in missing)
        if missing
        else "",
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _claims(judged: Iterable[Claim]) -> str:
    rows = ([*claim[:4], f"**{claim.verdict}**"] for claim in judged)
    return table(["Claim", "Holds if", "Paper", "Ours", "Verdict"], rows)


def _adversaries(results: Sequence[Result], experiment: dict[str, Any]) -> str:
    runs = (run for run in matching(results, **experiment) if "sampled_accuracy" in run.figures)
    counts = sorted({min(8, int(run.figures.get("adversaries", 6))) for run in runs})
    return "; or ".join(ADVERSARIES.get(count, "quick") for count in counts) or "not run"


def _strict(results: Sequence[Result]) -> str:
    columns = {
        "Majority share": "majority_share",
        "Paper's adversary, AUC": "paper3_auc",
        "Paper's adversary on means, accuracy": "paper3_mean_accuracy",
        "Strict, accuracy": "sampled_accuracy",
        "Strict, AUC": "sampled_auc",
        "Strict on means, accuracy": "mean_accuracy",
        "Strict on means, AUC": "mean_auc",
        "Raw features, AUC": "raw_auc",
        "Parity gap": "parity_gap",
    }
    rows = []
    for experiment in claims.MOYER_EXPERIMENTS + claims.GERMAN_BY_SEX:
        figures = [Measure(results, name, **experiment) for name in columns.values()]
        deterministic = not METHODS[experiment["method"]].noise_draws
        absent = "as sampled" if deterministic and any(figures) else "not run"
        cells = [f"{each:.3f}".removesuffix(" ± 0.000") if each else absent for each in figures]
        rows.append([claims.moyer_label(experiment), *cells, _adversaries(results, experiment)])
    return table(["", *columns, "Adversaries"], rows)


def _compared(audited: Sequence[Result]) -> str:
    columns = {
        "ELBO": ("elbo", ".1f"),
        "Co-trained adversary": ("adversary_accuracy", ".1%"),
        "Strict audit, accuracy": ("sampled_accuracy", ".1%"),
        "Strict audit, AUC": ("sampled_auc", ".3f"),
        "On means, accuracy": ("mean_accuracy", ".1%"),
        "On means, AUC": ("mean_auc", ".3f"),
    }
    rows = []
    for label, run in SAME_NETWORKS.items():
        cells = (f"{Measure(audited, name, **run):{form}}" for name, form in columns.values())
        rows.append([label, *cells, _adversaries(audited, run)])
    return table(["Censoring", *columns, "Adversaries"], rows)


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
