"""The papers' figures, in their own arrangement."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from chainer_acvae import methods
from chainer_acvae.auditing.whole import tsne_of
from chainer_acvae.data import load as load_data
from chainer_acvae.figures.grids import SIDE, grid_figure, sample_grid, transfer_grid
from chainer_acvae.figures.leakage import draw_tsne
from chainer_acvae.inference.model import Model, load
from chainer_acvae.reporting import curves
from chainer_acvae.reporting.claims import Measure
from chainer_acvae.reporting.results import Result, matching
from chainer_acvae.sweeps.grid import read_grid
from chainer_acvae.training.folder import RunFolder
from chainer_acvae.training.saved import open_run

MOYER_METHODS = {"vfae": "VFAE", "xie": "Xie et al.", "vib": "Proposed (vib)"}


class Picture(NamedTuple):
    name: str
    figure: Figure
    lacks_folders: bool = False  # a run is in the table, but its weights are not here


def draw_all(results: Sequence[Result]) -> Iterator[Picture]:
    test = load_data(methods.configure()).test

    def transfer(model: Model) -> np.ndarray:
        return transfer_grid(model, test)

    weights: list[dict[str, Any]] = [{}, {"lambda_": 20}, {"gamma": 8}]
    conditioned = [{"cond": cond, **weight} for cond in ("partial", "full") for weight in weights]
    weights = [{"lambda_": 100}, {"lambda_": 50}, {}, {"gamma": 50}, {"gamma": 20}]
    basic = [{"cond": "basic", **weight} for weight in weights]
    examples = [("test images", test.x[: SIDE**2].reshape(SIDE, SIDE, 28, 28))]

    yield Picture("wang-2.png", _trade_off(results))
    yield _grids("wang-3.png", results, conditioned, transfer)
    yield _grids("wang-4.png", results, conditioned, sample_grid)
    yield _grids("wang-5.png", results, basic, sample_grid, examples)
    yield Picture("moyer-1.png", _leak_by_depth(results))
    yield _tsne(results)
    # Moyer's Figure 3 has the test images down the left, not along the top.
    invariant = [{"method": "invariant"}]
    yield _grids("moyer-3.png", results, invariant, lambda model: transfer(model).swapaxes(0, 1))


def _first_run(results: Sequence[Result], **experiment: Any) -> Result | None:
    """The lowest seed, so that nobody picks a picture."""
    return min(matching(results, **experiment), key=lambda run: run.config.seed, default=None)


def _grids(
    name: str,
    results: Sequence[Result],
    experiments: Sequence[dict[str, Any]],
    draw: Callable[[Model], np.ndarray],
    first: Sequence[tuple[str, np.ndarray | None]] = (),
) -> Picture:
    runs, panels = [_first_run(results, **each) for each in experiments], list(first)
    for experiment, run in zip(experiments, runs, strict=True):
        weights = [
            f"{curves.WEIGHTS[key].symbol} = {experiment[key]}"
            for key in experiment
            if key in curves.WEIGHTS
        ]
        title = "Invariant VAE: test images (left), and their codes under each digit"
        if "cond" in experiment:
            title = f"{experiment['cond']}, {''.join(weights) or 'baseline'}"
        panels.append((title, draw(load(run.folder)) if run and run.folder else None))
    if len(panels) > 1:
        panels = [(f"({a}) {name}", grid) for a, (name, grid) in zip("abcdef", panels, strict=True)]
    figure = grid_figure(panels, columns=min(3, len(panels)))
    return Picture(name, figure, any(run and not run.folder for run in runs))


def _trade_off(results: Sequence[Result]) -> Figure:
    planned = [job.config for job in read_grid("wang") if job.config.method == "censored"]
    points = dict.fromkeys((c.cond, c.lambda_, c.gamma) for c in planned)
    runs = [
        run
        for c, lambda_, gamma in points
        for run in matching(results, cond=c, lambda_=lambda_, gamma=gamma)
    ]
    leaks = {
        "adversary_accuracy": "co-trained adversary's accuracy",
        "mutual_information": "mutual information estimate (nats)",
    }
    figure = Figure((12, 7.5), layout="constrained")
    curves.draw(figure, runs, leaks, "elbo", "ELBO (nats)")
    return figure


def _leak_by_depth(results: Sequence[Result]) -> Figure:
    figure = Figure((7.5, 6), layout="constrained")
    bars = {f"paper{depth}_accuracy": f"{depth} hidden layers" for depth in range(4)}
    bars["sampled_accuracy"] = "strict audit"
    colours = ["#c6dbef", "#6baed6", "#2171b5", "#08306b", "tab:orange"]
    for axes, data in zip(figure.subplots(2), ("german", "adult"), strict=True):
        for place, method in enumerate(MOYER_METHODS):
            for shift, (name, colour) in enumerate(zip(bars, colours, strict=True)):
                if accuracy := Measure(results, name, data=data, method=method):
                    x = place + 0.16 * (shift - 2)
                    axes.bar(x, accuracy.mean, 0.15, color=colour)
                    axes.plot([x] * len(accuracy.values), accuracy.values, ".", color="grey", ms=3)
            if majority := Measure(results, "majority_share", data=data, method=method):
                axes.axhline(majority.mean, color="black", ls="--", lw=1)
            else:
                axes.text(place, 0.75, "not run", ha="center", color="grey")
        axes.set_xticks(range(3), MOYER_METHODS.values())
        axes.set(title=data.capitalize(), ylabel="adversary's accuracy")
        axes.set(xlim=(-0.5, 2.5), ylim=(0.5, 1.01))
    legend = [Line2D([], [], color=colour, lw=7) for colour in colours]
    legend.append(Line2D([], [], color="black", ls="--", lw=1))
    labels, title = [*bars.values(), "majority share"], "On sampled codes; a dot per seed"
    figure.legend(legend, labels, loc="outside lower center", ncols=3, title=title)
    return figure


def _tsne(results: Sequence[Result]) -> Picture:
    figure, lacks_folders = Figure((11.5, 3.8), layout="constrained"), False
    for axes, (method, title) in zip(figure.subplots(1, 3), MOYER_METHODS.items(), strict=True):
        run = _first_run(results, data="adult", method=method)
        lacks_folders |= bool(run and not run.folder)
        if run and run.folder and (audit := RunFolder(run.folder).read_audit()):
            model, dataset = open_run(run.folder)
            z = model.codes(dataset.test.x, dataset.test.s, seed=2 * audit["seed"] + 1)
            tsne = tsne_of({"sampled": z}, dataset, audit["seed"])
            nuisance, groups = tsne["colours"][0]
            draw_tsne(axes, tsne["points"]["sampled"], nuisance, groups, method == "vib")
        else:
            axes.text(0.5, 0.5, "not run", ha="center", color="grey")
        axes.set(title=title, xticks=[], yticks=[])
    return Picture("moyer-2.png", figure, lacks_folders)
