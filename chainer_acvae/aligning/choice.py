"""Chooses a map by what it leaks and keeps on training rows that it was not fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from chainer_acvae.aligning.aligner import Aligner, held_rows
from chainer_acvae.auditing.adversaries import PATIENT, TWO_LAYERS, Adversary
from chainer_acvae.auditing.quick import Judge, LeakAndKept, settled
from chainer_acvae.core import AcvaeError, Config, Progress, flag, warning
from chainer_acvae.data import Dataset, Split
from chainer_acvae.inference.alignment import Alignment
from chainer_acvae.inference.model import Model
from chainer_acvae.training.recipe import check_map

DETERMINISTIC_BLUR, FAINT_BLUR = 0.3, 0.01
FLOW_ROWS, QUANTILE_AXES = 2_000, 2
LARGEST_LOSS = 0.5  # of what a probe gains over guessing the target


@dataclass(frozen=True)
class Aligned:
    model: Model
    kind: str
    blur: float | None
    scores: dict[str, LeakAndKept]  # of each map that was tried
    kept_name: str
    notes: tuple[str, ...]


def equalising_maps(rows: int, latent: int) -> list[str]:
    """Those worth trying that give all groups one distribution, from the simplest up."""
    maps = ["linear"]
    if latent <= QUANTILE_AXES:
        maps.append("quantile")
    if latent > 1 and rows >= FLOW_ROWS:
        maps.append("flow")
    return maps


def align(
    model: Model, rows: Split, kind: str, blur: float | None, seed: int, progress: Progress = iter
) -> Aligned:
    """A map that the model has already is replaced."""
    Config(map=kind, blur=blur)
    check_map(kind, rows)
    with threadpool_limits(1):
        trials = _Trials(model, rows, blur, seed, progress)
        kind = trials.choose(kind)
        aligner = Aligner(model, rows, seed)
        # A flow is slow to fit, and has rows enough without the held-out ones.
        alignment = trials.maps[kind] if kind == "flow" else aligner.alignment(kind, trials.blur)
        model = aligner.aligned_model(alignment)
    notes = (*trials.notes, *_doubts(kind, trials.scores))
    return Aligned(model, kind, trials.blur, trials.scores, trials.judge.kept_name, notes)


def as_configured(model: Model, dataset: Dataset) -> tuple[Model, list[str]]:
    """The last part of a run that has a map, with what to tell the user."""
    config = model.config
    try:
        aligned = align(
            model, dataset.for_fitting_maps().train, config.map, config.blur, config.seed
        )
    except AcvaeError as error:
        if config.map != "auto":
            raise
        return model, [warning(f"the codes are not aligned, as {error}.")]
    return aligned.model, [*aligned.notes, f"Map: {aligned.kind}."]


class _Trials:
    """Fits maps to most of the rows, and scores them on the rest."""

    def __init__(
        self, model: Model, rows: Split, blur: float | None, seed: int, progress: Progress
    ) -> None:
        held = held_rows(model, rows, seed)
        fit, self._held, self.blur, self._progress = rows[~held], rows[held], blur, progress
        self.judge = Judge(Dataset(model.schema, fit, self._held), seed)
        self._aligner, self._target = Aligner(model, fit, seed), model.schema.target
        maps = equalising_maps(len(rows), model.config.latent)
        # A run that was trained for a map needs one, even if few rows cannot show that.
        self._in_order = [*maps, "none"] if model.config.map == "auto" else ["none", *maps]
        self.maps: dict[str, Alignment] = {}
        self.scores: dict[str, LeakAndKept] = {}
        self._checked: set[str] = set()
        self.notes: list[str] = []
        if blur is not None:
            sharp = self._judged(self._aligner.alignment("none", FAINT_BLUR), TWO_LAYERS)
            if fall := self._great_fall(sharp, self.score("none")):
                takes = f"{flag('blur', blur)} takes {self.judge.kept_name} {fall}"
                self.notes.append(warning(f"{takes}. Try a smaller one."))
        elif not model.method.noise_draws:
            self.blur = DETERMINISTIC_BLUR
            given = flag("blur", self.blur)
            self.notes.append(f"This encoder has no noise of its own, so it gets {given}.")

    def choose(self, asked: str) -> str:
        before = self.score("none")
        kind = self._best(self._in_order) if asked == "auto" else asked
        fall = self._great_fall(before, self.score(kind))
        if self._target and fall and kind != "sparing":
            loss = (
                f"{self._target.name} depends on the nuisance, and one distribution for all groups "
                f"takes a probe's score for it {fall}."
            )
            if asked == "auto":
                kind = self._best(["none", "sparing"])
                cure = f"So that part of the leak stays; {flag('map', 'linear')} removes both."
                self.notes.append(f"{loss} {cure}")
            else:
                self.notes.append(warning(f"{loss} {flag('map', 'sparing')} keeps it."))
        self._check(kind)
        return kind

    def score(self, name: str) -> LeakAndKept:
        if name not in self.maps:
            self.maps[name] = self._aligner.alignment(name, self.blur, self._progress)
            self.scores[name] = self._judged(self.maps[name], TWO_LAYERS)
        return self.scores[name]

    def _check(self, name: str) -> str:
        if name not in self._checked:
            self.scores[name] = max(self.score(name), self._judged(self.maps[name], PATIENT))
            self._checked.add(name)
        return name

    def _best(self, names: list[str]) -> str:
        """The first whose leak is within a standard error of the least."""

        def contenders() -> list[str]:
            least = min(names, key=self.score)
            most = self.scores[least].leak + self.scores[least].leak_error
            return [next(name for name in names if self.scores[name].leak <= most), least]

        settled(contenders, self._check, len(names))
        return contenders()[0]

    def _judged(self, alignment: Alignment, adversary: Adversary) -> LeakAndKept:
        return self.judge(self._aligner.posteriors(alignment, self._held), [adversary])

    def _great_fall(self, before: LeakAndKept, after: LeakAndKept) -> str | None:
        """In words, if most of what a probe gains over guessing is lost."""
        tolerated = max(LARGEST_LOSS * (before.kept - self.judge.guessing), 3 * before.kept_error)
        is_great = before.kept - after.kept > tolerated
        return f"from {before.kept:.3f} to {after.kept:.3f}" if is_great else None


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
