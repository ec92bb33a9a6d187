"""The report on runs that are in neither paper: what each hides, against what it keeps."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from chainer_acvae.core import SETTINGS
from chainer_acvae.experiments.claims import over_seeds
from chainer_acvae.experiments.page import table
from chainer_acvae.experiments.results import Result
from chainer_acvae.figures import plain

TITLE = "# Your runs"
# In order of preference: a figure shows the first that its runs have.
LEAKS = {
    "sampled_auc": "audit, AUC",
    "sampled_r2": "audit, R2",
    "adversary_accuracy": "co-trained adversary, accuracy",
    "adversary_r2": "co-trained adversary, R2",
}
KEPT = {
    "kept_accuracy": "a new probe's accuracy",
    "kept_r2": "a new probe's R2",
    "elbo": "ELBO",
    "prediction_accuracy": "prediction accuracy",
    "prediction_r2": "prediction R2",
}
NOT_SHOWN = ("seed", "device", "threads", "engine")
MOST_LABELLED = 30
Experiments = dict[str, list[Result]]


def by_data(results: Sequence[Result]) -> dict[str, Experiments]:
    """Each data set's runs, under the settings that tell them apart; seeds go together."""
    groups = defaultdict(list)
    for result in results:
        groups[result.config.data, result.config.nuisance].append(result)
    found = {}
    for (data, nuisance), runs in groups.items():
        varied = {
            key: name
            for key, name in SETTINGS.items()
            if name not in NOT_SHOWN and len({getattr(run.config, name) for run in runs}) > 1
        } or {"method": "method"}
        experiments = defaultdict(list)
        for run in sorted(runs, key=lambda run: (run.config.method, run.config.lambda_)):
            words = (f"{key}={getattr(run.config, name)}" for key, name in varied.items())
            experiments[", ".join(word.removesuffix(".0") for word in words)].append(run)
        namesakes = {other for other, _ in groups if Path(other).name == Path(data).name}
        title = Path(data).name if len(namesakes) == 1 else data
        found[title + f", hiding {nuisance}" * bool(nuisance)] = dict(experiments)
    return found


def values(runs: list[Result], name: str) -> list[float]:
    return [run.figures[name] for run in runs if name in run.figures]


def present(experiments: Experiments, names: dict[str, str]) -> list[str]:
    return [name for name in names if any(values(runs, name) for runs in experiments.values())]


def render(results: Sequence[Result]) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\`*_<>\[\]|&!#$~]", r"\\\g<0>", " ".join(words.split()))

    parts = [
        TITLE,
        "Means over seeds, ± the standard deviation, from [runs.csv](runs.csv). The co-trained "
        "adversary understates the leak; `audit = true` in a grid measures it.",
        "![The leak against what is kept](runs.png)",
    ]
    for title, experiments in by_data(results).items():
        names = present(experiments, KEPT | LEAKS)
        rows = [
            [
                text(label),
                str(len(runs)),
                *(over_seeds(values(runs, name), ".3f") for name in names),
            ]
            for label, runs in experiments.items()
        ]
        parts += [
            f"## {text(title)}",
            table(["", "Runs", *map((KEPT | LEAKS).__getitem__, names)], rows),
        ]
    return "\n\n".join(parts) + "\n"


def draw(results: Sequence[Result]) -> Figure:
    panels = []
    for title, experiments in by_data(results).items():
        leaks = present(experiments, LEAKS)
        # The audit, if every experiment has one; otherwise what all do have.
        leak = max(
            leaks, key=lambda n: sum(bool(values(r, n)) for r in experiments.values()), default=""
        )
        panels += [(title, experiments, leak, kept) for kept in present(experiments, KEPT)]
    panels = panels[:12]
    figure = Figure((8, 4.2 * max(1, len(panels))), layout="constrained")
    for number, (title, experiments, leak, kept) in enumerate(panels, start=1):
        axes = figure.add_subplot(len(panels), 1, number)
        for place, (label, runs) in enumerate(experiments.items()):
            if both := [run for run in runs if {leak, kept} <= run.figures.keys()]:
                marker = "os^"[place // 10 % 3]
                axes.plot(values(both, leak), values(both, kept), marker, label=plain(label))
        axes.set(
            title=plain(title), xlabel=f"leak: {LEAKS.get(leak, 'undefined')}", ylabel=KEPT[kept]
        )
        axes.grid(alpha=0.3)
        if 0 < len(axes.lines) <= MOST_LABELLED:
            axes.legend(
                title="a point per seed", fontsize=7, loc="upper left", bbox_to_anchor=(1, 1)
            )
    return figure
