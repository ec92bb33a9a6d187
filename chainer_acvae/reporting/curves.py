"""Wang's Figure 2 for any runs: what is kept against the leak, along each loss weight."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from chainer_acvae.core import SETTINGS
from chainer_acvae.figures import plain
from chainer_acvae.reporting.results import Result, one_per_seed


class Style(NamedTuple):
    symbol: str
    colour: str
    line: str
    offset: tuple[int, int]  # of a label, in points; curves lie close, so each has its own side


WEIGHTS = {
    "lambda_": Style("λ", "tab:red", "-", (-7, 6)),
    "gamma": Style("γ", "tab:blue", "--", (5, -10)),
    "beta": Style("β", "tab:green", "-.", (5, -10)),
    "alpha": Style("α", "tab:purple", ":", (5, -10)),
}
PAPERS_MARKERS = {"cond=full": "o", "cond=partial": "^", "cond=basic": "s"}
MARKERS, REPEAT = "o^sDvP*X<>ph", "+"
NOT_SHOWN = ("seed", "device", "threads", "engine")
MOST_LABELLED = 30


def varied(runs: Sequence[Result]) -> list[str]:
    names = (name for name in SETTINGS.values() if name not in NOT_SHOWN)
    return [name for name in names if len({getattr(run.config, name) for run in runs}) > 1]


def described(run: Result, names: Sequence[str]) -> str:
    words = (f"{name.rstrip('_')}={getattr(run.config, name)}" for name in names)
    return ", ".join(word.removesuffix(".0") for word in words)


def draw(
    figure: Figure | SubFigure,
    runs: Sequence[Result],
    leaks: Mapping[str, str],
    kept: str,
    kept_label: str,
) -> None:
    """A panel for each leak. Runs that differ only in loss weights and seed share a marker."""
    others = [name for name in varied(runs) if name not in WEIGHTS] or ["cond"]
    families = _grouped(runs, others)
    markers = dict(zip(families, itertools.cycle(MARKERS)))
    if others == ["cond"]:
        markers = {name: PAPERS_MARKERS[name] for name in families}
    panels = figure.subplots(1, max(1, len(leaks)), sharey=True, squeeze=False)[0]
    panels[0].set_ylabel(kept_label)
    for axes, (leak, label) in zip(panels, leaks.items(), strict=False):
        for name, family in families.items():
            measured = [run for run in family if {leak, kept} <= run.figures.keys()]
            _draw_family(axes, measured, leak, kept, markers[name])
        axes.set_xlabel(label)
        axes.margins(0.08)
        axes.ticklabel_format(useOffset=False)
        if axes.viewLim.width < 0.01:  # close runs need long numbers
            axes.tick_params("x", labelrotation=60)
        axes.grid(alpha=0.3)
    legend = [
        Line2D([], [], color="black", ls="", marker=marker, label=plain(name))
        for name, marker in itertools.islice(markers.items(), MOST_LABELLED)
    ]
    for weight, style in WEIGHTS.items():
        if any(weight in varied(family) for family in families.values()):
            legend.append(
                Line2D([], [], c=style.colour, ls=style.line, label=f"along {style.symbol}")
            )
    if any(line.get_marker() == REPEAT for line in panels[0].lines):
        legend.append(Line2D([], [], c="grey", ls="", marker=REPEAT, label="a repeat, not counted"))
    title = "Means; a grey mark for each seed"
    panels[-1].legend(handles=legend, title=title, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_family(axes: Axes, runs: Sequence[Result], leak: str, kept: str, marker: str) -> None:
    def mean(seeds: Sequence[Result]) -> tuple[float, float]:
        x, y = (statistics.fmean(r.figures[n] for r in one_per_seed(seeds)) for n in (leak, kept))
        return x, y

    points = _grouped(runs, list(WEIGHTS)).values()
    for seeds in points:
        for run in seeds:
            mark, size = (marker, 3) if run in one_per_seed(seeds) else (REPEAT, 7)
            axes.plot(run.figures[leak], run.figures[kept], mark, color="darkgrey", markersize=size)
        is_baseline = _is_baseline(seeds[0])
        axes.plot(*mean(seeds), marker, color="black", zorder=3 if is_baseline else 1)
    for weight, style in WEIGHTS.items():
        for curve in _grouped(runs, [name for name in WEIGHTS if name != weight]).values():
            curve.sort(key=lambda run: getattr(run.config, weight))
            along = list(_grouped(curve, [weight]).values())
            if len(along) < 2:
                continue
            x, y = zip(*map(mean, along), strict=True)
            axes.plot(x, y, color=style.colour, ls=style.line, marker=marker)
            for seeds in along if len(points) <= MOST_LABELLED else ():
                if not _is_baseline(seeds[0]):
                    text = f"{style.symbol}={getattr(seeds[0].config, weight):g}"
                    label = axes.annotate(text, mean(seeds), style.offset, "data", "offset points")
                    label.set(color=style.colour, size=8)


def _is_baseline(run: Result) -> bool:
    return (run.config.method, run.config.lambda_, run.config.gamma) == ("censored", 0, 1)


def _grouped(runs: Sequence[Result], names: Sequence[str]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for run in runs:
        groups[described(run, names)].append(run)
    return groups
