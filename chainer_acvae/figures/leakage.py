"""An audit's pictures, from what it found: Moyer Fig. 1 and 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainer_acvae.auditing.bound import SAYS_NOTHING
from chainer_acvae.auditing.table import HEADINGS
from chainer_acvae.data import Column
from chainer_acvae.figures import plain

Audit = Mapping[str, Any]

PROTOCOLS = {
    "paper": ("paper: absolute error", "tab:blue", -0.07),
    "strict": ("strict protocol", "tab:orange", 0.07),
}
BESIDE_THE_DEPTHS = {
    "wide": "2 × 256",
    "trees": "trees",
    "extra": "extra",
    "patient": "patient",
    "held_out": "held-out",
    "copula": "copula",
    "sequential": "sequential",
    "mixture": "mixture",
    "offsets": "offsets",
    "clusters": "clusters",
    "densities": "densities",
}
# Red is the largest category, as in the paper. Those beyond this list share grey.
COLOURS = [colormaps["tab10"](number) for number in (3, 0, 2, 1, 4, 5, 6, 8, 9)] + ["black"]
LABEL_LENGTH = 30


def draw_depth(axes: Axes, audit: Audit, codes: str = "sampled", score: str = "accuracy") -> None:
    """A score against the adversary's depth, with 95% intervals. Labelled for `axes.legend()`."""
    results = [result for result in audit["results"] if result["codes"] == codes]
    # One mark for each adversary, where it was scored on held-out rows.
    results = [r for r in results if r.get("among", "all") == "all" or r["adversary"] == "held_out"]
    others = [
        kind for kind in BESIDE_THE_DEPTHS if any(r["adversary"] == kind for r in audit["results"])
    ]
    beside = {kind: place for place, kind in enumerate(others, 4)}
    for protocol, (label, colour, shift) in PROTOCOLS.items():
        own = [result for result in results if result["protocol"] == protocol]
        places = np.array([beside.get(r["adversary"], r["depth"]) for r in own]) + shift
        values = [result[score] for result in own]
        axes.vlines(places, *np.transpose([r[f"{score}_interval"] for r in own]), color=colour)
        axes.plot(places[:4], values[:4], "o-", color=colour, markersize=4, label=label)
        axes.plot(places[4:], values[4:], "s", color=colour, markersize=4)
    if score == "auc" and "leak" in audit:
        worst = max(r["leak"] for r in audit["results"] if r["codes"] == codes)
        if worst > 0.5:
            axes.axhline(worst, color="tab:purple", lw=1, label="the highest leak beyond chance")
    if raw := [result[score] for result in audit["results"] if result["codes"] == "raw"]:
        axes.axhline(
            max(raw), color="grey", linestyle=":", label=f"best on {audit['codes']['raw']}"
        )
    if floor := audit.get("floor"):
        axes.axhline(floor[score], color="tab:green", linestyle=":", label="from the target alone")
    if score == "accuracy":
        axes.axhline(audit["majority_share"], color="black", ls="--", lw=1, label="majority share")
    elif (chance := {"auc": 0.5, "r2": 0.0}.get(score)) is not None:
        axes.axhline(chance, color="black", ls="-.", lw=1, label="guessing")
    bound = audit.get("bound")
    if (score, codes) == ("auc", "sampled") and bound and bound["auc"] < SAYS_NOTHING:
        axes.axhline(bound["auc"], color="tab:red", lw=1, label="95% bound on any adversary")
    names = [*"0123", *map(BESIDE_THE_DEPTHS.__getitem__, others)]
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_xlabel("hidden layers of 64, then the other adversaries")
    axes.set_ylabel(f"adversary's {HEADINGS[score]}")
    axes.set_title(audit["codes"][codes].capitalize(), fontsize=10)
    axes.grid(alpha=0.3)


def draw_tsne(axes: Axes, points: np.ndarray, column: Column, c: np.ndarray, legend: bool) -> None:
    (x, y), name = points.T, _short(column.name)
    axes.set(xticks=[], yticks=[])
    if column.continuous:
        dots = axes.scatter(x, y, c=c, s=8, linewidths=0)
        if legend:
            axes.figure.colorbar(dots, ax=axes, label=f"{name} (standardised)")
        return
    values, counts = np.unique(c, return_counts=True)
    colours = dict(zip(values[np.argsort(-counts, kind="stable")], COLOURS, strict=False))
    # One call, in the rows' order, so that no category is painted over another.
    axes.scatter(x, y, c=[colours.get(value, "lightgrey") for value in c], s=8, linewidths=0)
    if legend:
        known = dict(enumerate(column.categories))
        entries = [(known.get(v, "a new group"), colours[v]) for v in sorted(colours)]
        if len(values) > len(colours):
            entries.append((f"{len(values) - len(colours)} others", "lightgrey"))
        handles = [axes.scatter([], [], color=colour, s=16) for _, colour in entries]
        box = axes.legend(
            handles, ["-"] * len(handles), title=name, loc="upper left", bbox_to_anchor=(1, 1)
        )
        # Set afterwards, since Matplotlib may drop a label that starts with an underscore.
        for text, (label, _) in zip(box.get_texts(), entries, strict=True):
            text.set_text(_short(label))


def depth_figure(audit: Audit) -> Figure:
    """A column per kind of code. Accuracy has AUC under it, which sees leaks that it misses."""
    kinds = [codes for codes in audit["codes"] if codes != "raw"]
    scores = ["r2"] if audit["nuisance"]["continuous"] else ["accuracy", "auc"]
    figure = Figure((2.4 + 3.6 * len(kinds), 1 + 2.8 * len(scores)), layout="constrained")
    grid = figure.subplots(len(scores), len(kinds), sharex=True, sharey="row", squeeze=False)
    entries = {}
    for (row, column), axes in np.ndenumerate(grid):
        draw_depth(axes, audit, kinds[column], scores[row])
        axes.label_outer()
        entries.update(
            {label: h for h, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        )
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=3, fontsize=8)
    name, rows = _short(audit["nuisance"]["name"]), audit["rows"]["test"]
    figure.suptitle(
        f"Recovering {name} on {rows:,} {audit['held_out']} rows, with 95% intervals", fontsize=10
    )
    return figure


def tsne_figure(audit: Audit) -> Figure:
    """Raw features beside codes, coloured in turn by each nuisance and by the target."""
    tsne = audit["tsne"]
    panels = {audit["codes"][kind]: points for kind, points in tsne["points"].items()}
    columns = tsne["colours"]
    figure = Figure((1.8 + 4 * len(panels), 0.6 + 3.7 * len(columns)), layout="constrained")
    for row, (column, c) in zip(
        figure.subplots(len(columns), len(panels), squeeze=False), columns, strict=True
    ):
        for axes, (title, points) in zip(row, panels.items(), strict=True):
            draw_tsne(axes, points, column, c, legend=axes is row[-1])
            axes.set_title(f"t-SNE of {title}", fontsize=10)
    figure.supxlabel(
        f"The first {len(c):,} {audit['held_out']} rows. "
        "Colours can look well mixed while the codes leak.",
        fontsize=9,
    )
    return figure


def _short(text: str) -> str:
    return plain(text if len(text) <= LABEL_LENGTH else text[: LABEL_LENGTH - 1] + "…")
