"""The ELBO and the co-trained adversary's score, on sampled codes of held-out rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chainer_acvae.core import Array, stream, to_host
from chainer_acvae.core.statistics import STATISTICS
from chainer_acvae.data import Split
from chainer_acvae.inference.alignment import Alignment
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.methods import Batch
from chainer_acvae.nn import CATEGORICAL, GAUSSIAN
from chainer_acvae.nn.losses import nll, prior_kl
from chainer_acvae.training.batches import DeviceSplit

CODES_PER_BATCH = 250
OF_THE_ADVERSARY = ("adversary", "mutual")  # how its metrics' names begin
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

    def __init__(self, model: Fitted, split: Split) -> None:
        self._method, self._schema, self._split = model.method, model.schema, split
        self._alignment, self._on_device = model.alignment, DeviceSplit(model.method, split)
        self._statistics = STATISTICS[model.config.arithmetic]

    def __call__(self) -> dict[str, Any]:
        """A score is None against a constant, or where there are groups that are new."""
        method, split, statistics = self._method, self._split, self._statistics
        size = max(1, CODES_PER_BATCH // method.config.k)
        totals: dict[str, Array] = defaultdict(float)
        rng = stream(method.config.seed, "evaluation")
        with method.inferring():
            for batch in self._on_device.batches(size, rng):
                for name, mean in self._batch_means(batch, rng).items():
                    totals[name] += mean.astype("float64") * len(batch.x)
            metrics: dict[str, Any] = {n: float(total) / len(split) for n, total in totals.items()}

        several = bool(self._schema.other_nuisances)
        scored: list[tuple[str, str, Any]] = [("prediction", "", split.y)]
        for place, column in enumerate(self._schema.stored_nuisances):
            values = split.s[:, place : place + 1]
            whose = f"[{column.name}]" if several else ""
            scored.insert(-1, ("adversary", whose, values))
            if column.is_new(values):
                metrics[f"adversary_accuracy{whose}"] = metrics["adversary_cross_entropy"] = None
        for name, whose, values in scored:
            if (error := metrics.pop(f"{name}_squared_error{whose}", None)) is not None:
                r2 = 1 - error / statistics.variance(values) if np.ptp(values) else None
                metrics[f"{name}_r2{whose}"] = r2
        if not several:  # Wang Eq. 5. A poor adversary makes it negative; it is not clipped.
            entropy = method.layouts.s.blocks[0].kind.entropy(split.s, statistics)
            cross_entropy = metrics["adversary_cross_entropy"]
            defined = cross_entropy is not None and np.ptp(split.s)
            metrics["mutual_information"] = entropy - cross_entropy if defined else None
        if method.has_prior:
            # Wang Eq. 4: γ is 1 here, whatever was trained.
            metrics = {"elbo": -metrics["kl"] - metrics["nll"], **metrics}
        return metrics

    def _batch_means(self, batch: Batch, rng: np.random.Generator) -> dict[str, Array]:
        method = self._method
        posterior, z = method.encode(batch.x, batch.s, batch.noise)
        if self._alignment:
            z, code, kl = self._aligned(self._alignment, posterior.array, batch, rng)
        else:
            code, kl = z, prior_kl(posterior).array if method.has_prior else None
        means = {"kl": kl} if method.has_prior else {}
        if "decoder" in method.nets:
            means["nll"] = method.reconstruction_nll(batch, z).array
        for name, network, rows, layout in (
            ("adversary", "adversary", batch.s, method.layouts.s),
            ("prediction", "predictor", batch.y, method.layouts.y),
        ):
            if network not in method.nets:
                continue
            outputs, observed = method.nets[network](code), batch.tiled(rows)
            means[f"{name}_cross_entropy"] = nll(outputs, observed=observed, layout=layout).array
            if layout.columns > 1:
                means |= self._each_nuisance(to_host(observed), to_host(outputs.array))
            else:
                score, value = layout.blocks[0].kind.score(
                    observed, outputs.array, self._statistics
                )
                means[f"{name}_{score}"] = value
        return means

    def _aligned(
        self, alignment: Alignment, posterior: Array, batch: Batch, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """z, its aligned code u, and a sampled KL to the prior N(u; 0, I)·|det ∂u/∂z|."""
        config, send = self._method.config, self._method.device.send
        posterior, s = (to_host(batch.tiled(rows)) for rows in (posterior, batch.s))
        mean, deviation = alignment.moments(posterior, config.latent)
        noise = rng.standard_normal(mean.shape)
        u, log_determinant = alignment.forward(z := mean + deviation * noise, s)
        kl = (0.5 * (u * u - noise * noise) - np.log(deviation)).sum(axis=1) - log_determinant
        return send(z.astype(config.dtype)), send(u.astype(config.dtype)), kl.mean()

    def _each_nuisance(self, observed: np.ndarray, outputs: np.ndarray) -> dict[str, Array]:
        layout, means = self._method.layouts.s, {}
        parts: list[tuple[Any, slice, slice]] = [
            (GAUSSIAN, slice(n, n + 1), slice(n, n + 1)) for n in range(layout.count(GAUSSIAN))
        ]
        parts += [block for block in layout.blocks if block.kind is CATEGORICAL]
        for column, (kind, given, guessed) in zip(
            self._schema.stored_nuisances, parts, strict=True
        ):
            score, value = kind.score(observed[:, given], outputs[:, guessed], self._statistics)
            means[f"adversary_{score}[{column.name}]"] = value
        return means


def shown(record: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str]]:
    """Each metric's key, short name, full name and value. With several nuisances a key ends in
    the name of one, in brackets."""
    for known, (short, full, form) in METRICS.items():
        for key, value in record.items():
            if key.partition("[")[0] == known:
                whose = key.removeprefix(known)
                text = "undefined" if value is None else format(value, form)
                yield key, short + whose, full + whose, text
