"""Leak against signal, from the content of tune.json."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from matplotlib.figure import Figure

from chainer_acvae.figures import plain

MARKERS = {"none": "o", "linear": "s", "flow": "^", "sparing": "D", "quantile": "v"}


def tradeoff_figure(record: Mapping[str, Any]) -> Figure:
    figure = Figure((8.4, 4.8), layout="constrained")
    axes, colours, marked = figure.subplots(), dict[str, str](), set[str]()
    for (method, kind), rows in groupby(record["candidates"], itemgetter("method", "map")):
        colour = colours.setdefault(method, f"C{len(colours)}")
        x, y = zip(*map(itemgetter("leak", "kept"), rows), strict=True)
        axes.scatter(x, y, s=18, marker=MARKERS[kind], color=colour, alpha=0.6, linewidths=0)
        marked.add(kind)
    for method, colour in colours.items():
        axes.plot([], [], color=colour, linewidth=5, label=method)
    for kind in (kind for kind in MARKERS if kind in marked):
        axes.scatter([], [], s=18, marker=MARKERS[kind], color="grey", label=f"map {kind}")
    for (name, row), marker in zip(record["baselines"].items(), "XP1+", strict=False):
        axes.scatter(row["leak"], row["kept"], s=70, marker=marker, color="black", label=name)
    chosen = record["chosen"]
    axes.errorbar(
        *(chosen[name] for name in ("leak", "kept", "kept_error", "leak_error")),
        marker="*",
        markersize=14,
        color="tab:red",
        label="chosen, with standard errors",
    )
    axes.axvline(record["max_leak"], color="black", linestyle="--", linewidth=1, label="the limit")
    axes.set(xlabel="leak: AUC for the nuisance (guessing gives 0.5)")
    axes.set_ylabel(f"kept: {plain(record['kept_is'])}")
    axes.set_title("Each model, map and amount of noise, on the validation rows", fontsize=10)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize=8)
    return figure
