"""Where the learning curves of a right port lie, and whether a port's do."""

import csv
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from parity.errors import ParityError
from parity.reference.operations import Array, Tensors
from parity.whole_run.judgement import Judgement

RUNS = Path(__file__).with_name("curves.csv")
LAMBDAS, EPOCHS = (0, 20), 100
METRICS = ("elbo", "kl", "adversary_accuracy")
# Epochs are judged in spans, whose means jitter less and give fewer chances of a false alarm.
BLOCKS = ((1, 1), (2, 3), (4, 10), (11, 20), (21, 40), (41, 70), (71, 100))
# By the number of seeds: Student's t that is exceeded, either way, once in a thousand.
STUDENT = {
    2: 636.6,
    3: 31.60,
    4: 12.92,
    5: 8.610,
    6: 6.869,
    7: 5.959,
    8: 5.408,
    9: 5.041,
    10: 4.781,
}
MOST_BYTES = 10_000_000


def published(lambda_: float) -> Tensors:
    """Each metric as (seeds, epochs)."""
    table = np.genfromtxt(RUNS, delimiter=",", names=True)
    rows = np.sort(table[table["lambda"] == lambda_], order=["seed", "epoch"])
    return {metric: rows[metric].reshape(-1, EPOCHS) for metric in METRICS}


def band(runs: Array) -> tuple[Array, Array]:
    """Student's prediction interval for one more seed."""
    centre, seeds = runs.mean(axis=0), len(runs)
    reach = STUDENT[seeds] * runs.std(axis=0, ddof=1) * math.sqrt(1 + 1 / seeds)
    return centre - reach, centre + reach


def table(lambda_: float) -> Iterator[str]:
    edges = [edge for runs in published(lambda_).values() for edge in band(runs)]
    yield ",".join(["epoch", *(f"{name}_{end}" for name in METRICS for end in ("low", "high"))])
    for epoch, row in enumerate(np.transpose(edges), start=1):
        yield ",".join([str(epoch), *(f"{value:.4f}" for value in row)])


def records(path: Path) -> list[dict[str, Any]]:
    if path.stat().st_size > MOST_BYTES:
        raise ParityError(f"{path} is over {MOST_BYTES:,} bytes; it needs one row for each epoch")
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        if path.suffix == ".jsonl":
            return [dict(json.loads(line)) for line in lines]
        dialect = csv.Sniffer().sniff("".join(lines[:1]), delimiters=",;\t")
        rows = list(csv.DictReader(lines, delimiter=dialect.delimiter, skipinitialspace=True))
    except (ValueError, TypeError, csv.Error) as error:
        raise ParityError(f"cannot read {path} as UTF-8 CSV or JSON lines: {error}") from error
    if any(None in row for row in rows):
        raise ParityError(f"a row of {path} has more cells than its header")
    return [{name.strip().lower(): cell for name, cell in row.items()} for row in rows]


def read_curves(path: Path) -> tuple[Array, Tensors]:
    rows = records(path)
    names = [name for name in ("epoch", *METRICS) if rows and name in rows[0]]
    if names[:1] != ["epoch"] or not names[1:]:
        raise ParityError(f"{path} needs rows with epoch and one or more of {', '.join(METRICS)}")
    columns = {}
    for name in names:
        try:
            columns[name] = np.array([float(row[name]) for row in rows])
        except (KeyError, TypeError, ValueError) as error:
            raise ParityError(f"{path} lacks a number for {name}: {error}") from error
    epochs = columns.pop("epoch")
    if len(set(epochs)) < len(epochs) or not (epochs >= 1).all() or (epochs % 1).any():
        raise ParityError(f"{path} must number its epochs from 1, each once: 1 is after one pass")
    if (epochs > EPOCHS).all():
        raise ParityError(f"{path} has no epoch from 1 to {EPOCHS}")
    if (columns.get("elbo", -epochs) > 0).all():
        raise ParityError(f"the elbo in {path} is positive: give minus the loss")
    if (columns.get("adversary_accuracy", 0 * epochs) > 1).any():
        raise ParityError(f"the adversary_accuracy in {path} is above 1: give a share, not percent")
    return epochs.astype(int), columns


def departures(epochs: Array, curves: Tensors, runs: Tensors) -> Iterator[str]:
    for metric, curve in curves.items():
        outside = []
        for first, last in BLOCKS:
            if (inside := (first <= epochs) & (epochs <= last)).any():
                low, high = band(runs[metric][:, epochs[inside] - 1].mean(axis=1))
                if not low <= (mean := curve[inside].mean()) <= high:
                    span = " to ".join(map(str, sorted({min(epochs[inside]), max(epochs[inside])})))
                    outside.append(f"{mean:.5g} in epoch {span}, outside {low:.5g} to {high:.5g}")
        if outside:
            later = f"; likewise in {len(outside) - 1} later spans" if outside[1:] else ""
            yield f"{metric} is {outside[0]}{later}"


def check_curves(path: Path, lambda_: float) -> Judgement:
    epochs, curves = read_curves(path)
    runs = published(lambda_)
    against = f"against {len(runs['elbo'])} seeds at lambda {lambda_:g}"
    checked = f"{', '.join(curves)} in {(epochs <= EPOCHS).sum()} epochs, {against}"
    unjudged = "differences that move the curves less than a seed does"
    return Judgement("curves", checked, list(departures(epochs, curves, runs)), unjudged)
