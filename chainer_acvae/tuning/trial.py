"""One trial: trains a model, and scores it under each map and each amount of noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.auditing.adversaries import DENSITIES
from chainer_acvae.auditing.bound import Bound, bound, obstacle
from chainer_acvae.auditing.quick import Judge, LeakAndKept
from chainer_acvae.auditing.rows import nuisances_of, subjects_of
from chainer_acvae.auditing.whole import bounded
from chainer_acvae.core import WEIGHTS, Config
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model, copied
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.training import environment
from chainer_acvae.training.loop import Record, Training
from chainer_acvae.tuning.plan import SEARCHED

BLURS = (None, 0.1, 0.2, 0.3, 0.5)  # None is the encoder's own noise
HEAVY_BLURS = (0.7,)  # for a blind search, which has no map and only noise to hide with
FEW_BLURS = {"flow": (None, 0.2), "sparing": (None, 0.2), "quantile": (None, 0.1, 0.2)}
CHECKS = (1 / 27, 1 / 9, 1 / 3, 1)  # the shares of the budget at which training may end
NEGLIGIBLE = 0.01  # of the validation score: longer training tends to leak less
PREDICTION_CHECKS = tuple(1.3**-n for n in range(14))
BOUND_DRAWS, DENSITY_ROWS = 12_000, 3_000


@dataclass(frozen=True)
class Candidate:
    config: Config  # with the epochs that it was trained for
    map: str
    blur: float | None
    scores: LeakAndKept
    bound: Bound | None = None  # on the validation rows, for the nuisance that leaks most
    judge: str = "probes"  # or "adversaries" or "bound": whose figure the leak is
    room: float = 0.0  # the AUC above ½ that its map leaves on purpose

    @property
    def strict(self) -> bool:
        return self.judge != "probes"

    def __str__(self) -> str:
        noise = f"blur {self.blur}" if self.blur else "its own noise"
        room = f" to AUC {0.5 + self.room:.3f}" if self.room else ""
        return f"{described(self.config)}, {noise}, map {self.map}{room}"

    def to_json(self) -> dict[str, Any]:
        settings = {name.rstrip("_"): getattr(self.config, name) for name in SEARCHED}
        about = {name: getattr(self, name) for name in ("map", "blur", "room", "strict", "judge")}
        proven = self.bound and self.bound._asdict()
        return {**settings, **about, **self.scores._asdict(), "bound": proven}


def described(config: Config) -> str:
    shown = (name for name in WEIGHTS if getattr(config, name) != getattr(Config, name))
    weights = "".join(f", {name.rstrip('_')} {getattr(config, name):g}" for name in shown)
    sizes = f"layers {config.layers}, latent {config.latent}"
    return f"{config.method} ({config.cond}{weights}, {sizes})"


def rows_to_search(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Those to train on, and those to fit maps to and to judge by."""
    return bounded(dataset, seed), bounded(dataset.for_fitting_maps(), seed)


def run_trial(
    config: Config, complete: Dataset, dataset: Dataset, maps: Sequence[str]
) -> tuple[Model, list[Candidate]]:
    """It trains on the `complete` rows, and is judged with the incomplete ones among them."""
    with threadpool_limits(1):
        judge = Judge(dataset, config.seed)
        model = _trained(environment.resolve(config), complete, judge.balanced)
        aligner = Aligner(model, dataset.train, config.seed)
        candidates = []
        heavy = HEAVY_BLURS if tuple(maps) == ("none",) else ()
        # On few rows it finds much that the probes miss, and costs little.
        also = [DENSITIES] if len(dataset.train) <= DENSITY_ROWS else []
        for kind in maps:
            blurs = *FEW_BLURS.get(kind, BLURS), *heavy
            for blur in (blur for blur in blurs if blur or model.has_noise):
                rows = aligner.posteriors(aligner.alignment(kind, blur), dataset.test)
                proven = worst_bound(rows.test, dataset, config.seed)
                candidates.append(Candidate(model.config, kind, blur, judge(rows, also), proven))
    return model, candidates


def worst_bound(held: Posteriors, dataset: Dataset, seed: int) -> Bound | None:
    nuisances = [(column, c.test) for column, c in nuisances_of(dataset)]
    if any(column.continuous or obstacle(held, c) for column, c in nuisances):
        return None
    return max(bound(held, c, subjects_of(dataset), seed, BOUND_DRAWS) for _, c in nuisances)


def _trained(config: Config, dataset: Dataset, balanced: bool) -> Model:
    """Small, noisy tables are soon learnt by heart, so it keeps an earlier state that is better."""
    training, best = Training(config, dataset), -math.inf
    only_predicts = config.method == "xie" and not config.lambda_
    shares = PREDICTION_CHECKS if only_predicts else CHECKS
    for epochs in sorted({math.ceil(share * config.epochs) for share in shares}):
        record = training.skip_to(epochs)
        by_loss = balanced or only_predicts
        merit = -record["prediction_cross_entropy"] if by_loss else _merit(record, dataset)
        if merit < best - NEGLIGIBLE:
            break
        if merit > best or not only_predicts:
            best, model = max(best, merit), copied(training.model, epochs=epochs)
    return model


def _merit(record: Record, dataset: Dataset) -> float:
    score = record.get("prediction_accuracy", record.get("prediction_r2"))
    return -record.get("nll", 0) / dataset.train.x.shape[1] if score is None else score
