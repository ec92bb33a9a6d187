"""The ELBO and the co-trained adversary's score, on sampled codes of held-out rows."""

import math
from collections import defaultdict

import numpy as np

from chainer_acvae import losses
from chainer_acvae.batches import DeviceSplit
from chainer_acvae.compat import chainer
from chainer_acvae.datasets import Split
from chainer_acvae.devices import Array, array_module
from chainer_acvae.layout import Layout
from chainer_acvae.methods import Batch, Method
from chainer_acvae.streams import stream

CODES_PER_BATCH = 250


class Evaluator:
    """Every call sees the same noise, so a saved model gives its run's last metrics again."""

    def __init__(self, method: Method, split: Split) -> None:
        self._method, self._split = method, split
        self._on_device = DeviceSplit(method, split)

    def __call__(self) -> dict[str, float]:
        method, split = self._method, self._split
        size = max(1, CODES_PER_BATCH // method.config.k)
        totals: dict[str, Array] = defaultdict(float)
        with chainer.no_backprop_mode(), chainer.using_device(method.device):
            for batch in self._on_device.batches(size, stream(method.config.seed, "evaluation")):
                for name, mean in _batch_means(method, batch).items():
                    totals[name] += mean.astype("float64") * len(batch.x)
            metrics = {name: float(total) / len(split) for name, total in totals.items()}

        for name, values in (("adversary", split.s), ("prediction", split.y)):
            if values is not None and f"{name}_squared_error" in metrics:
                variance = float(values.var(dtype="float64")) or math.inf
                metrics[f"{name}_r2"] = 1 - metrics.pop(f"{name}_squared_error") / variance
        # Wang Eq. 5. A poor adversary makes it negative; it is not clipped.
        entropy = _entropy(split.s, method.layouts.s)
        metrics["mutual_information"] = entropy - metrics["adversary_cross_entropy"]
        if method.has_prior:
            # Wang Eq. 4: γ is 1 here, whatever was trained.
            metrics = {"elbo": -metrics["kl"] - metrics["nll"], **metrics}
        return metrics


def _batch_means(method: Method, batch: Batch) -> dict[str, Array]:
    nets, s = method.nets, batch.tiled(batch.s)
    z = posterior = nets["encoder"].infer(*method.encoder_inputs(batch.x, batch.s))
    if method.noise_draws:
        z = losses.sample(posterior, batch.noise[0]).array
    means = {}
    if method.has_prior:
        means["kl"] = losses.prior_kl(posterior).array
    if "decoder" in nets:
        outputs = nets["decoder"].infer(*method.decoder_inputs(z, s))
        means["nll"] = _nll(outputs, batch.tiled(batch.x), method.layouts.x)
    means |= _scores("adversary", nets["adversary"].infer(z), s, method.layouts.s)
    if method.supervised:
        y = batch.tiled(batch.y)
        means |= _scores("prediction", nets["predictor"].infer(z), y, method.layouts.y)
    return means


def _scores(name: str, outputs: Array, observed: Array, layout: Layout) -> dict[str, Array]:
    scores = {f"{name}_cross_entropy": _nll(outputs, observed, layout)}
    if layout.categorical:
        scores[f"{name}_accuracy"] = (outputs.argmax(axis=1) == observed.argmax(axis=1)).mean()
    else:
        scores[f"{name}_squared_error"] = ((outputs[:, 0] - observed[:, 0]) ** 2).mean()
    return scores


def _nll(outputs: Array, observed: Array, layout: Layout) -> Array:
    if layout.features != layout.bernoulli:
        return losses.nll(outputs, observed=observed, layout=layout).array
    # Chainer's softplus calls log1p, which NumPy does not vectorise on most processors.
    xp = array_module(outputs)
    terms = xp.exp(-abs(outputs))
    terms += 1
    xp.log(terms, out=terms)
    terms += xp.maximum(outputs, 0) - observed * outputs
    return terms.sum() / len(outputs)


def _entropy(s: np.ndarray, layout: Layout) -> float:
    """H(s) in nats; for a continuous s, that of the Gaussian with its variance."""
    if layout.gaussian:
        variance = max(float(s.var(dtype="float64")), np.finfo(float).tiny)
        return 0.5 * math.log(2 * math.pi * math.e * variance)
    shares = np.unique(s, return_counts=True)[1] / len(s)
    return float(-(shares * np.log(shares)).sum())
