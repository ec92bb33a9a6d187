"""The report on runs that are in neither paper: what each hides, against what it keeps."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from chainer_acvae.figures import plain
from chainer_acvae.reporting import curves
from chainer_acvae.reporting.claims import over_seeds
from chainer_acvae.reporting.page import table
from chainer_acvae.reporting.results import Result

TITLE = "# Your runs"
LEAKS = {
    "leak": "audit, highest AUC of a group",
    "sampled_auc": "audit, mean AUC",
    "sampled_r2": "audit, R2",
    "adversary_accuracy": "co-trained adversary, accuracy",
    "adversary_r2": "co-trained adversary, R2",
    "mutual_information": "mutual information estimate (nats)",
}
KEPT = {
    "kept_accuracy": "a new probe's accuracy",
    "kept_r2": "a new probe's R2",
    "elbo": "ELBO",
    "prediction_accuracy": "prediction accuracy",
    "prediction_r2": "prediction R2",
}
MOST_ROWS_OF_PANELS = 12
Experiments = dict[str, list[Result]]


def by_data(results: Sequence[Result]) -> dict[str, Experiments]:
    """Each data set's runs, under the settings that tell them apart; seeds go together."""
    groups = defaultdict(list)
    for result in results:
        groups[result.config.data, result.config.nuisance].append(result)
    found = {}
    for (data, nuisance), runs in groups.items():
        varied = curves.varied(runs) or ["method"]
        experiments: Experiments = defaultdict(list)
        for run in sorted(runs, key=lambda run: (run.config.method, run.config.lambda_)):
            label = curves.described(run, varied)
            if any(run.config.seed == other.config.seed for other in experiments[label]):
                label += f", again: {run.origin}"
            experiments[label].append(run)
        namesakes = {other for other, _ in groups if Path(other).name == Path(data).name}
        title = Path(data).name if len(namesakes) == 1 else data
        if nuisance:
            title += f", hiding {nuisance}"
        found[title] = dict(experiments)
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
    """As Wang's Figure 2, in a row for each data set and each measure of what is kept."""
    rows = [
        (title, experiments, kept)
        for title, experiments in by_data(results).items()
        for kept in present(experiments, KEPT)
    ][:MOST_ROWS_OF_PANELS]
    figure = Figure((12, 5.5 * max(1, len(rows))), layout="constrained")
    places = figure.subfigures(max(1, len(rows)), squeeze=False).flat
    for place, (title, experiments, kept) in zip(places, rows, strict=False):
        leaks = {name: LEAKS[name] for name in present(experiments, LEAKS)}
        if "leak" in leaks:
            leaks.pop("sampled_auc", None)
        runs = [run for runs in experiments.values() for run in runs]
        curves.draw(place, runs, leaks, kept, KEPT[kept])
        place.suptitle(plain(title))
    return figure
