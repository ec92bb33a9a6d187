"""Chooses a map by what it leaks and keeps on training rows that it was not fitted to."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from chainer_acvae.aligning import MAPS
from chainer_acvae.aligning.aligner import Aligner, Progress, held_rows
from chainer_acvae.auditing.adversaries import PATIENT, TWO_LAYERS, Adversary
from chainer_acvae.auditing.quick import Judge, LeakAndKept
from chainer_acvae.core import AcvaeError, flag, warning
from chainer_acvae.data import Dataset, Split
from chainer_acvae.inference.alignment import Alignment
from chainer_acvae.inference.model import Model

DETERMINISTIC_BLUR, FAINT_BLUR, LEAST_BLUR, MOST_BLUR = 0.3, 0.01, 1e-12, 1e6
LEAST_ROWS, FLOW_ROWS, QUANTILE_AXES = 80, 2_000, 2
LARGEST_LOSS = 0.5  # of what a probe gains over guessing the target


@dataclass(frozen=True)
class Aligned:
    model: Model
    kind: str
    blur: float | None
    scores: dict[str, LeakAndKept]  # of each map that was tried
    kept_name: str
    notes: tuple[str, ...]


def check_options(kind: str, blur: float | None) -> None:
    if kind not in ("auto", *MAPS):
        raise AcvaeError(f"--map must be one of auto, {', '.join(MAPS)}, not {kind!r}")
    if blur is not None and not (isinstance(blur, numbers.Real) and blur > 0):
        cause = "without noise, aligned codes can give the group away by where they fall"
        raise AcvaeError(f"--blur must be a finite number above 0, not {blur!r}: {cause}")
    if blur is not None and not LEAST_BLUR <= blur <= MOST_BLUR:
        limits = f"from {LEAST_BLUR:g} to {MOST_BLUR:g}"
        raise AcvaeError(f"--blur is a share of the codes' spread, {limits}, not {blur!r}")


def equalising_maps(rows: int, latent: int) -> list[str]:
    """Those worth trying that give all groups one distribution, from the simplest up."""
    worthwhile = {"quantile": latent <= QUANTILE_AXES, "flow": latent > 1 and rows >= FLOW_ROWS}
    return ["linear", *filter(worthwhile.__getitem__, worthwhile)]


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
        notes.append(f"This encoder has no noise of its own, so it gets {flag('blur', blur)}.")

    with threadpool_limits(1):
        trials = _Trials(model, rows, blur, seed, progress)
        judge, before, automatic = trials.judge, trials.score("none"), kind == "auto"
        if is_blur_given and _is_mostly_lost(judge, sharp := trials.without_blur(), before):
            notes.append(
                warning(
                    f"{flag('blur', blur)} takes {judge.kept_name} from {sharp.kept:.3f} to "
                    f"{before.kept:.3f}. Try a smaller one."
                )
            )
        if automatic:
            kind = trials.best(["none", *equalising_maps(len(rows), model.config.latent)])
        if (loss := _lost_target(model, judge, before, trials.score(kind))) and kind != "sparing":
            if automatic:
                kind = trials.best(["none", "sparing"])
                notes.append(
                    f"{loss} So that part of the leak stays; {flag('map', 'linear')} removes both."
                )
            else:
                notes.append(warning(f"{loss} {flag('map', 'sparing')} keeps it."))
        trials.score(kind, patiently=True)
        notes += _doubts(kind, trials.scores)

        aligner = Aligner(model, rows, seed)
        # A flow is slow to fit, and has rows enough without the held-out ones.
        alignment = trials.maps[kind] if kind == "flow" else aligner.alignment(kind, blur)
        model = aligner.aligned_model(alignment)
    return Aligned(model, kind, blur, trials.scores, judge.kept_name, tuple(notes))


class _Trials:
    """Fits maps to most of the rows, and scores them on the rest."""

    def __init__(
        self, model: Model, rows: Split, blur: float | None, seed: int, progress: Progress
    ) -> None:
        held = held_rows(model, rows, seed)
        fit, self._held, self._blur, self._progress = rows[~held], rows[held], blur, progress
        self.judge = Judge(Dataset(model.schema, fit, self._held), seed)
        self._aligner = Aligner(model, fit, seed)
        self.maps: dict[str, Alignment] = {}
        self.scores: dict[str, LeakAndKept] = {}
        self._patiently: set[str] = set()

    def score(self, name: str, patiently: bool = False) -> LeakAndKept:
        if name not in self.maps:
            self.maps[name] = self._aligner.alignment(name, self._blur, self._progress)
            self.scores[name] = self._judged(self.maps[name], TWO_LAYERS)
        if patiently and name not in self._patiently:
            self.scores[name] = max(self.scores[name], self._judged(self.maps[name], PATIENT))
            self._patiently.add(name)
        return self.scores[name]

    def without_blur(self) -> LeakAndKept:
        return self._judged(self._aligner.alignment("none", FAINT_BLUR), TWO_LAYERS)

    def best(self, names: list[str]) -> str:
        """The first whose leak is within a standard error of the least.

        The patient adversary can only raise a leak, so it need try none but those that would win.
        """
        while True:
            least = min(names, key=self.score)
            most = self.scores[least].leak + self.scores[least].leak_error
            chosen = next(name for name in names if self.scores[name].leak <= most)
            if chosen in self._patiently and least in self._patiently:
                return chosen
            self.score(least if chosen in self._patiently else chosen, patiently=True)

    def _judged(self, alignment: Alignment, adversary: Adversary) -> LeakAndKept:
        return self.judge(self._aligner.posteriors(alignment, self._held), [adversary])


def _is_mostly_lost(judge: Judge, before: LeakAndKept, after: LeakAndKept) -> bool:
    gain = before.kept - judge.guessing
    return before.kept - after.kept > max(LARGEST_LOSS * gain, 3 * before.kept_error)


def _lost_target(model: Model, judge: Judge, before: LeakAndKept, after: LeakAndKept) -> str | None:
    if not ((target := model.schema.target) and _is_mostly_lost(judge, before, after)):
        return None
    return (
        f"{target.name} depends on the nuisance, and one distribution for all groups takes a "
        f"probe's score for it from {before.kept:.3f} to {after.kept:.3f}."
    )


def _doubts(kind: str, scores: dict[str, LeakAndKept]) -> Iterator[str]:
    before = scores["none"]
    for name, after in scores.items():
        if after.leak > before.leak + 2 * before.leak_error and kind in (name, "none"):
            rise = (
                f"{name} map raises the leak from "
                f"{before.leak:.3f} to {after.leak:.3f}, as where the inputs take few values and "
                f"the codes have little noise. Try {flag('blur', 0.3)}."
            )
            yield warning(f"the {rise}") if kind == name else f"The {rise}"
            break
    if kind == "none" and len(scores) > 1:
        yield "No map lowered the leak by more than chance, so none is applied."
