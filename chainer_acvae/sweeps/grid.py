"""A TOML grid, as the list of runs that it stands for."""

import itertools
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainer_acvae import data, methods
from chainer_acvae.core import LISTS, SETTINGS, SHIPPED_DATA, AcvaeError, Config
from chainer_acvae.training import recipe
from chainer_acvae.training.folder import run_name

PAPERS = ("wang", "moyer")
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Job:
    config: Config
    audit: bool
    maps: tuple[str, ...] = ()  # if any, it is a trial of `acvae tune`, which scores these

    @property
    def name(self) -> str:
        return run_name(self.config)


def read_grid(source: str, **overrides: Any) -> list[Job]:
    """The runs of a paper or a file, each once, in the order of their first mention."""
    path = Path(__file__).with_name(f"{source}.toml") if source in PAPERS else Path(source)
    if not path.is_file():
        raise AcvaeError(f"{source} is not {', '.join(PAPERS)} or a TOML file")
    jobs: dict[str, Job] = {}
    try:
        for options in _combinations(tomllib.loads(path.read_text("utf-8-sig"))):
            job = _job(options | overrides, path.parent)
            earlier = jobs.get(job.name, job)
            if earlier.config != job.config:
                raise AcvaeError(f"two of its runs would share the folder {job.name}")
            jobs[job.name] = Job(job.config, job.audit or earlier.audit)
    except ValueError as error:  # ours, TOML's and UTF-8's
        raise AcvaeError(f"{path}: {error}") from error
    return list(jobs.values())


def _combinations(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Top-level keys hold for every [[grid]]; the lists within one are multiplied out, but for
    the settings whose one value is a list."""
    grids = document.pop("grid", [{}])
    if not isinstance(grids, list) or not all(isinstance(grid, dict) for grid in grids):
        raise AcvaeError("write each grid's header as [[grid]]")
    combinations: list[dict[str, Any]] = []
    for grid in grids:
        axes = {
            key: value
            if isinstance(value, list) and key.replace("-", "_") not in LISTS
            else [value]
            for key, value in (document | grid).items()
        }
        if not axes:
            raise AcvaeError("a grid has no settings")
        if empty := [key for key, values in axes.items() if not values]:
            raise AcvaeError(f"{empty[0]} has no values")
        if len(combinations) + math.prod(map(len, axes.values())) > MAX_RUNS:
            raise AcvaeError(f"a sweep may have at most {MAX_RUNS:,} runs")
        names = [SETTINGS.get(name := key.replace("-", "_"), name) for key in axes]
        combinations += [
            dict(zip(names, row, strict=True)) for row in itertools.product(*axes.values())
        ]
    return combinations


def _job(options: dict[str, Any], folder: Path) -> Job:
    audit = options.pop("audit", False)
    if not isinstance(audit, bool):
        raise AcvaeError(f"audit must be true or false, not {audit!r}")
    for name in ("data", "test_data", "samples", "weights"):
        if isinstance(options.get(name), str) and options[name] not in SHIPPED_DATA:
            options[name] = folder / options[name]
    if recipe.applies(options):
        options = recipe.completed(options, data.load(recipe.for_reading(options)))
    # One thread whatever the machine, so that the bits do not depend on the scheduling.
    config = methods.configure(**{"threads": 1} | options)
    return Job(methods.on_usable_engine(config, options.get("engine")), audit)
