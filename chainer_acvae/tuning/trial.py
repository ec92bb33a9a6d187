"""One trial: trains a model, and scores it under each map and each amount of noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.auditing.quick import Judge, Standing
from chainer_acvae.core import WEIGHTS, Config
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model, copied
from chainer_acvae.training import environment
from chainer_acvae.training.loop import Record, Training
from chainer_acvae.tuning.plan import SEARCHED

BLURS = (None, 0.1, 0.2, 0.3, 0.5)  # None is the encoder's own noise
FEW_BLURS = {"flow": (None, 0.2), "sparing": (None, 0.2)}
CHECKS = (1 / 27, 1 / 9, 1 / 3, 1)  # the shares of the budget at which training may end
NEGLIGIBLE = 0.01  # of the validation score: longer training tends to leak less


@dataclass(frozen=True)
class Candidate:
    config: Config  # with the epochs that it was trained for
    map: str
    blur: float | None
    standing: Standing
    strict: bool = False  # whether the audit's own adversaries have checked the leak

    def __str__(self) -> str:
        noise = f"blur {self.blur}" if self.blur else "its own noise"
        return f"{described(self.config)}, {noise}, map {self.map}"

    def to_json(self) -> dict[str, Any]:
        settings = {name.rstrip("_"): getattr(self.config, name) for name in SEARCHED}
        about = {"map": self.map, "blur": self.blur, "strict": self.strict}
        return {**settings, **about, **self.standing._asdict()}


def described(config: Config) -> str:
    shown = (name for name in WEIGHTS if getattr(config, name) != getattr(Config, name))
    weights = "".join(f", {name.rstrip('_')} {getattr(config, name):g}" for name in shown)
    return f"{config.method} ({config.cond}{weights}, layers {config.layers})"


def run_trial(
    config: Config, dataset: Dataset, maps: Sequence[str]
) -> tuple[Model, list[Candidate]]:
    with threadpool_limits(1):
        judge = Judge(dataset, config.seed)
        model = _trained(environment.resolve(config), dataset, judge.balanced)
        aligner = Aligner(model, dataset.train, config.seed)
        return model, [
            Candidate(model.config, kind, blur, judge(aligner.codes(alignment, judge.asked)))
            for kind in maps
            for blur in FEW_BLURS.get(kind, BLURS)
            if blur or model.has_noise
            for alignment in [aligner.alignment(kind, blur)]
        ]


def _trained(config: Config, dataset: Dataset, balanced: bool) -> Model:
    """Small, noisy tables are soon learnt by heart, so it keeps an earlier state that is better."""
    training, best = Training(config, dataset), -math.inf
    for epochs in sorted({math.ceil(share * config.epochs) for share in CHECKS}):
        record = training.skip_to(epochs)
        merit = -record["prediction_cross_entropy"] if balanced else _merit(record, dataset)
        if merit < best - NEGLIGIBLE:
            break
        best, model = max(best, merit), copied(training.model, epochs=epochs)
    return model


def _merit(record: Record, dataset: Dataset) -> float:
    score = record.get("prediction_accuracy", record.get("prediction_r2"))
    return -record.get("nll", 0) / dataset.train.x.shape[1] if score is None else score
