"""What `acvae verify` says of runs that differ: in what, from where, and by how much."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from chainer_acvae import data
from chainer_acvae.core import AcvaeError, counted, listed
from chainer_acvae.training.divergence import Divergence, Side, locate
from chainer_acvae.training.folder import Manifest
from chainer_acvae.training.loop import Record, Training
from chainer_acvae.training.metrics import shown
from chainer_acvae.training.verify import HASH, Recorded, Verdict, Where

SEEDS = 3
Columns = dict[str, np.ndarray]


def circumstances(first: Recorded, second: Recorded) -> Iterator[str]:
    ours, theirs = first.manifest, second.manifest
    settings = _changes(_settings(first), _settings(second))
    machines = _changes(ours.environment, theirs.environment)
    for name in "arithmetic", *settings:
        machines.pop(name, None)
    yield "Settings: " + ("; ".join(settings.values()) or "the same") + "."
    yield f"Data: {_data_change(first, second)}."
    yield "Machines: " + ("; ".join(machines.values()) or "the same, as far as is recorded") + "."
    for run in first, second:
        for move in run.manifest.moves:
            moved = "; ".join(_changes(run.manifest.environment, move["environment"]).values())
            yield f"{run.name} was resumed elsewhere after epoch {move['after_epoch']}: {moved}."


def _settings(run: Recorded) -> dict[str, object]:
    given = {"start_sha256": run.manifest.start_sha256, "extensions": list(run.manifest.extensions)}
    return run.manifest.config.to_json() | given


def _changes(ours: Mapping[str, object], theirs: Mapping[str, object]) -> dict[str, str]:
    differing = (name for name in ours if theirs.get(name, ours[name]) != ours[name])
    return {name: f"{name} {ours[name]} against {theirs[name]}" for name in differing}


def _data_change(first: Recorded, second: Recorded) -> str:
    manifests = first.manifest, second.manifest
    if not all(each.data_sha256 for each in manifests):
        return "not recorded"
    if first.manifest.data_sha256 == second.manifest.data_sha256:
        return "the same"
    try:
        ours, theirs = (data.reopen(each.config, each.trained_on) for each in manifests)
    except (AcvaeError, OSError) as error:
        return f"their hashes differ, and {error}"
    if not (first.manifest.trained_on(ours) and second.manifest.trained_on(theirs)):
        return "their hashes differ, and a file has changed since it was trained on"
    if len(ours.train) != len(theirs.train):
        return f"{len(ours.train):,} training rows against {len(theirs.train):,}"
    if first.manifest.config.seed != second.manifest.config.seed:
        return "they differ, as they may since the seed chooses the held-out rows"
    a, b = _columns(ours), _columns(theirs)
    if names := [name for name in a | b if not np.array_equal(a.get(name, ()), b.get(name, ()))]:
        return f"the training rows differ in {listed(names)}{_cell(names[0], a, b, ours)}"
    return "the held-out rows differ, or the columns' order or roles"


def _cell(name: str, ours: Columns, theirs: Columns, dataset: data.Dataset) -> str:
    a, b = ours.get(name), theirs.get(name)
    if a is None or b is None or a.shape != b.shape:
        return ""
    rows = 1 + np.flatnonzero(dataset.trains)
    if not a.dtype.kind == b.dtype.kind == "f":  # labels
        return f"; {name} first in data row {rows[(a != b).argmax()]}"
    gaps = abs(a - b).reshape(len(a), -1).max(axis=1)
    return f"; {name} most in data row {rows[gaps.argmax()]}, by {gaps.max():.3g}"


def _columns(dataset: data.Dataset) -> Columns:
    """In the user's units, since one changed cell moves a whole standardised column."""
    from chainer_acvae.data.prepare.convert import restored  # Arrow would delay MNIST

    schema, rows = dataset.schema, dataset.train
    columns = {c.name: restored(c, rows.x[:, n]) for n, c in enumerate(schema.stored_features)}
    columns = columns or {"the images": rows.x}
    columns |= {c.name: restored(c, rows.s[:, n]) for n, c in enumerate(schema.stored_nuisances)}
    if schema.target and rows.y is not None:
        columns[schema.target.name] = restored(schema.target, rows.y[:, 0])
    return columns


def step_of_two(first: Recorded, second: Recorded, epoch: int, where: Where) -> Iterator[str]:
    sides = Side(first, epoch, where), Side(second, epoch, where)
    divergence = locate(*sides)
    for side in sides:
        if side.replays:
            yield f"{side.recorded.name} replays here, through epoch {epoch}."
        elif side.obstacle:
            yield f"{side.recorded.name} cannot be replayed here: {side.obstacle}."
    yield from _in_words(divergence, epoch, first.manifest, second.manifest)


def with_data_here(run: Recorded, other: Recorded) -> Recorded:
    """A run from another machine has that machine's paths."""
    ours, theirs = run.manifest, other.manifest
    if ours.data_sha256 != theirs.data_sha256 or Path(ours.config.data).exists():
        return run
    return replace(run, manifest=replace(ours, config=ours.config.with_data_of(theirs.config)))


def step_of_failure(recorded: Recorded, verdict: Verdict, where: Where) -> Iterator[str]:
    """The run's own record, against its replay here."""
    if 1 not in recorded.log or recorded.log[verdict.epoch][HASH] == verdict.record[HASH]:
        return
    again = replace(recorded, log={verdict.epoch: verdict.record})
    there, here = Side(recorded, verdict.epoch, None), Side(again, verdict.epoch, where)
    divergence = locate(there, here)
    if here.replays:  # not so if extensions changed the training
        yield from _in_words(divergence, verdict.epoch, recorded.manifest, recorded.manifest)


def _in_words(
    divergence: Divergence, epoch: int, ours: Manifest, theirs: Manifest
) -> Iterator[str]:
    steps, gaps, by_sums = divergence
    if len(steps) == 1:
        yield f"They part at step {steps[0]}." if steps[0] else "Their initial weights differ."
    else:
        among = f", at one of steps {steps[0]} to {steps[-1]}" if steps else ""
        yield (
            f"They part in epoch {epoch}{among}. No record here has the step. "
            "A run that is trained with --engine stock, on the machine in doubt, records each one."
        )
    if not gaps:
        return
    names = sorted(gaps, key=lambda name: gaps[name].share, reverse=True)
    count = counted(len(names), "tensor")
    yield f"After step {steps[-1]} they differ in {count}: {listed(names, 4)}."
    gap = gaps[names[0]]
    if not math.isfinite(gap.size):
        yield f"{names[0]} is missing from one, has another shape, or is not finite."
        return
    # Where machines only round differently, a step leaves over half of the digits equal.
    if gap.share > math.sqrt(max(np.finfo(run.config.dtype).eps for run in (ours, theirs))):
        kind = "a real difference"
    elif by_sums:
        kind = "of unknown size, since changes can cancel in a sum"
    elif _are_other_experiments(ours, theirs):
        kind = "a real difference, since the settings or data differ"
    else:
        kind = "last bits"
    size = f"its sum differs by {gap.size:.3g}" if by_sums else f"by up to {gap.size:.3g}"
    yield f"The gap in {names[0]} is {kind}: {size}, where its numbers reach {gap.largest:.3g}."


def _are_other_experiments(ours: Manifest, theirs: Manifest) -> bool:
    inputs = {(run.data_sha256, run.start_sha256) for run in (ours, theirs)}
    return len(inputs) > 1 or bool(
        ours.config.with_data_of(theirs.config).differences(theirs.config)
    )


def beside_seeds(
    run: Recorded, other: Record, epoch: int, found: dict[int, Record], where: Where
) -> Iterator[str]:
    """`found` has that epoch of the run at other seeds. Those that are lacking are trained."""
    from scipy.special import stdtrit  # slow to import

    record = run.log[epoch]
    seeds = found | {run.manifest.config.seed: record}
    lacking = [seed for seed in range(SEEDS) if seed not in seeds][: max(0, SEEDS - len(seeds))]
    for seed in lacking:
        try:
            if run.manifest.extensions:
                raise AcvaeError("the run had extensions, which no file holds")
            run.manifest.check_start()
            config = run.replay(epoch, {"device": "auto"} | where)
            if not run.manifest.trained_on(data.load(config)):
                raise AcvaeError("the data are not those that the run trained on")
            yield f"Training seed {seed} to epoch {epoch}, for the spread over seeds."
            config = config.replace(seed=seed)
            seeds[seed] = Training(config, data.load(config)).skip_to(epoch)
        except (AcvaeError, OSError) as error:
            yield f"Other seeds cannot be trained here: {error}."
            break
    yield f"After epoch {epoch}:"
    for key, _, label, _ in shown(record):
        if record[key] is None or other.get(key) is None:
            continue
        gap = abs(record[key] - other[key])
        line = f"  {label}: {record[key]:.6g} against {other[key]:.6g}, a gap of {gap:.2g}"
        values = [each[key] for each in seeds.values() if each.get(key) is not None]
        if len(values) < 2:
            yield f"{line}; the spread over seeds is not known"
            continue
        deviation = statistics.stdev(values)
        usual = stdtrit(len(values) - 1, 0.975) * math.sqrt(2) * deviation  # between two seeds
        verdict = "more than seeds explain" if gap > usual else "no more than seeds explain"
        yield f"{line}; {len(values)} seeds spread by ±{deviation:.2g}: {verdict}"
