"""Chooses a map by what it leaks and keeps on training rows that it was not fitted to."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from chainer_acvae.aligning import MAPS
from chainer_acvae.aligning.aligner import Aligner, Progress, held_rows
from chainer_acvae.auditing.adversaries import TWO_LAYERS
from chainer_acvae.auditing.quick import Judge, Standing
from chainer_acvae.core import AcvaeError
from chainer_acvae.data import Dataset, Split
from chainer_acvae.inference.model import Model

DETERMINISTIC_BLUR, FAINT_BLUR = 0.3, 0.01
LEAST_ROWS, FLOW_ROWS = 80, 2_000
LARGEST_LOSS = 0.5  # of what a probe gains over guessing the target


@dataclass(frozen=True)
class Aligned:
    model: Model
    kind: str
    blur: float | None
    standings: dict[str, Standing]  # of each map that was tried
    kept_name: str
    notes: tuple[str, ...]


def check_options(kind: str, blur: float | None) -> None:
    if kind not in ("auto", *MAPS):
        raise AcvaeError(f"--map must be one of auto, {', '.join(MAPS)}, not {kind!r}")
    if blur is not None and not (isinstance(blur, numbers.Real) and 0 < blur < math.inf):
        cause = "without noise, aligned codes can give the group away by where they fall"
        raise AcvaeError(f"--blur must be a finite number above 0, not {blur!r}: {cause}")


def align(
    model: Model, rows: Split, kind: str, blur: float | None, seed: int, progress: Progress = iter
) -> Aligned:
    check_options(kind, blur)
    if model.alignment:
        raise AcvaeError("this model is aligned already: align the run that it came from")
    if kind == "sparing" and rows.y is None:
        raise AcvaeError("the sparing map needs a model that was trained with a --target")
    if len(rows) < LEAST_ROWS:
        raise AcvaeError(f"aligning needs {LEAST_ROWS} training rows or more, not {len(rows)}")
    notes, is_blur_given = [], blur is not None
    if blur is None and not model.has_noise:
        blur = DETERMINISTIC_BLUR
        notes.append(f"This encoder has no noise of its own, so it gets --blur {blur}.")

    with threadpool_limits(1):
        held = held_rows(model, rows, seed)
        fit, judge = rows[~held], Judge(Dataset(model.schema, rows[~held], rows[held]), seed)
        aligner, maps, standings = Aligner(model, fit, seed), {}, {}

        def tried(name: str) -> Standing:
            if name not in maps:
                maps[name] = aligner.alignment(name, blur, progress)
                standings[name] = judge(aligner.codes(maps[name], judge.asked), [TWO_LAYERS])
            return standings[name]

        before, automatic = tried("none"), kind == "auto"
        if is_blur_given:
            faint = aligner.codes(aligner.alignment("none", FAINT_BLUR), judge.asked)
            sharp = judge(faint, [TWO_LAYERS])
            if _is_mostly_lost(judge, sharp, before):
                notes.append(
                    f"Warning: --blur {blur} takes {judge.kept_name} from {sharp.kept:.3f} to "
                    f"{before.kept:.3f}. Try a smaller one."
                )
        if automatic:
            names = ["none", "linear", "flow"][: 2 + (len(rows) >= FLOW_ROWS)]
            kind = _simplest_of_the_best({name: tried(name) for name in names})
        if (loss := _lost_target(model, judge, before, tried(kind))) and kind != "sparing":
            if automatic:
                kind = _simplest_of_the_best({name: tried(name) for name in ("none", "sparing")})
                notes.append(f"{loss} So that part of the leak stays; --map linear removes both.")
            else:
                notes.append(f"Warning: {loss} --map sparing keeps it.")
        notes += _doubts(kind, standings)

        aligner = Aligner(model, rows, seed)
        # A flow is slow to fit, and has rows enough without the held-out ones.
        alignment = maps[kind] if kind == "flow" else aligner.alignment(kind, blur)
        model = aligner.aligned_model(alignment)
    return Aligned(model, kind, blur, standings, judge.kept_name, tuple(notes))


def _simplest_of_the_best(standings: dict[str, Standing]) -> str:
    best = min(standings.values())
    return next(name for name, it in standings.items() if it.leak <= best.leak + best.leak_error)


def _is_mostly_lost(judge: Judge, before: Standing, after: Standing) -> bool:
    gain = before.kept - judge.guessing
    return before.kept - after.kept > max(LARGEST_LOSS * gain, 3 * before.kept_error)


def _lost_target(model: Model, judge: Judge, before: Standing, after: Standing) -> str | None:
    if not ((target := model.schema.target) and _is_mostly_lost(judge, before, after)):
        return None
    return (
        f"{target.name} depends on the nuisance, and one distribution for all groups takes a "
        f"probe's score for it from {before.kept:.3f} to {after.kept:.3f}."
    )


def _doubts(kind: str, standings: dict[str, Standing]) -> Iterator[str]:
    before = standings["none"]
    for name, after in standings.items():
        if after.leak > before.leak + 2 * before.leak_error and kind in (name, "none"):
            yield (
                f"{'Warning: the' if kind == name else 'The'} {name} map raises the leak from "
                f"{before.leak:.3f} to {after.leak:.3f}, as where the inputs take few values and "
                "the codes have little noise. Try --blur 0.3."
            )
            break
    if kind == "none" and len(standings) > 1:
        yield "No map lowered the leak by more than chance, so none is applied."
