"""The ELBO and the co-trained adversary's score, on sampled codes of held-out rows."""

from collections import defaultdict
from typing import Any

import numpy as np

from chainer_acvae.core import Array, stream
from chainer_acvae.core.statistics import STATISTICS, Statistics
from chainer_acvae.data import Split
from chainer_acvae.methods import Batch, Method
from chainer_acvae.nn.losses import nll, prior_kl
from chainer_acvae.training.batches import DeviceSplit

CODES_PER_BATCH = 250
# Those that are shown: the name in an epoch's line, the full name, and the format.
METRICS = {
    "elbo": ("ELBO", "ELBO (nats)", ".2f"),
    "kl": ("KL", "KL to the prior (nats)", ".2f"),
    "prediction_accuracy": ("prediction", "prediction accuracy", ".1%"),
    "prediction_r2": ("prediction R2", "prediction R2", ".3f"),
    "adversary_accuracy": ("adversary", "adversary accuracy", ".1%"),
    "adversary_r2": ("adversary R2", "adversary R2", ".3f"),
    "mutual_information": ("MI", "mutual information (nats)", ".3f"),
}


class Evaluator:
    """Every call sees the same noise, so a saved model gives its run's last metrics again."""

    def __init__(self, method: Method, split: Split) -> None:
        self._method, self._split = method, split
        self._on_device = DeviceSplit(method, split)

    def __call__(self) -> dict[str, Any]:
        """A score against a constant is undefined, and is None."""
        method, split = self._method, self._split
        statistics = STATISTICS[method.config.arithmetic]
        size = max(1, CODES_PER_BATCH // method.config.k)
        totals: dict[str, Array] = defaultdict(float)
        with method.inferring():
            for batch in self._on_device.batches(size, stream(method.config.seed, "evaluation")):
                for name, mean in _batch_means(method, batch, statistics).items():
                    totals[name] += mean.astype("float64") * len(batch.x)
            metrics: dict[str, Any] = {
                name: float(total) / len(split) for name, total in totals.items()
            }

        for name, values in (("adversary", split.s), ("prediction", split.y)):
            if values is not None and f"{name}_squared_error" in metrics:
                error = metrics.pop(f"{name}_squared_error")
                metrics[f"{name}_r2"] = (
                    1 - error / statistics.variance(values) if np.ptp(values) else None
                )
        # Wang Eq. 5. A poor adversary makes it negative; it is not clipped.
        entropy = method.layouts.s.blocks[0].kind.entropy(split.s, statistics)
        information = entropy - metrics["adversary_cross_entropy"]
        metrics["mutual_information"] = information if np.ptp(split.s) else None
        if method.has_prior:
            # Wang Eq. 4: γ is 1 here, whatever was trained.
            metrics = {"elbo": -metrics["kl"] - metrics["nll"], **metrics}
        return metrics


def _batch_means(method: Method, batch: Batch, statistics: Statistics) -> dict[str, Array]:
    posterior, z = method.encode(batch.x, batch.s, batch.noise)
    means = {"kl": prior_kl(posterior).array} if method.has_prior else {}
    if "decoder" in method.nets:
        means["nll"] = method.reconstruction_nll(batch, z).array
    for name, network, rows, layout in (
        ("adversary", "adversary", batch.s, method.layouts.s),
        ("prediction", "predictor", batch.y, method.layouts.y),
    ):
        if network in method.nets:
            outputs, observed = method.nets[network](z), batch.tiled(rows)
            means[f"{name}_cross_entropy"] = nll(outputs, observed=observed, layout=layout).array
            score, value = layout.blocks[0].kind.score(observed, outputs.array, statistics)
            means[f"{name}_{score}"] = value
    return means


def shown(name: str, value: float | None) -> str:
    return "undefined" if value is None else format(value, METRICS[name][2])
