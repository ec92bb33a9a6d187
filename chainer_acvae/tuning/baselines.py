"""What a user would have without our codes."""

from dataclasses import replace

import numpy as np

from chainer_acvae.auditing.adversaries import TREES, TWO_LAYERS, outputs_of
from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.rows import Labels, Pair, subjects_of
from chainer_acvae.core import stream
from chainer_acvae.data import Dataset
from chainer_acvae.engines.perceptron import loss_and_gradient

RAW, STANDARDISED = "raw features", "standardised per group"
PREDICTION, QUANTILE = "a plain prediction", "its quantile within each group"
JITTER = 0.1  # of the predictions' deviation; a tie would fall where only one group's rows do
LEVELS = np.linspace(0, 1, 65)  # exact ranks would put each group's rows on a grid of its own


def baselines(dataset: Dataset, seed: int, blind: bool) -> dict[str, Pair]:
    train, held, schema = dataset.train, dataset.test, dataset.schema
    raw = raw_features(Pair(train.x, held.x), schema.layouts.x, seed)[0]
    fitted, s = np.arange(len(train) + len(held)) < len(train), np.vstack([train.s, held.s])
    found = {RAW: np.vstack(raw)}
    if not blind:
        continuous = [column.continuous for column in schema.stored_nuisances]
        found[STANDARDISED] = _standardised(found[RAW].astype(float), s, continuous, fitted)
    if (prediction := _prediction(raw, dataset, seed)) is not None:
        found[PREDICTION] = prediction
        if schema.layouts.s.is_groups and not blind:
            jitter = stream(seed, "baseline jitter").standard_normal(prediction.shape)
            jittered = prediction + JITTER * prediction[fitted].std(axis=0) * jitter
            found[QUANTILE] = _quantiles(jittered, s, fitted)
    return {name: Pair(rows[fitted], rows[~fitted]) for name, rows in found.items()}


def _standardised(
    x: np.ndarray, nuisances: np.ndarray, continuous: list[bool], fitted: np.ndarray
) -> np.ndarray:
    for s, is_continuous in zip(nuisances.T, continuous, strict=True):
        if is_continuous:
            slopes, intercepts = np.polyfit(s[fitted], x[fitted], 1)
            x -= np.outer(s, slopes) + intercepts
            continue
        for group in np.unique(s[fitted]):
            known = x[fitted & (s == group)]
            deviation = np.where(np.ptp(known, axis=0), known.std(axis=0), 1)
            x[s == group] = (x[s == group] - known.mean(axis=0)) / deviation
    return x


def _prediction(raw: Pair, dataset: Dataset, seed: int) -> np.ndarray | None:
    """The logits or values of trees or of a network, whichever fits better, for all the rows."""
    target, y = dataset.schema.target, dataset.train.y
    if target is None or y is None or not np.ptp(y):
        return None
    labels = Labels(
        Pair(y[:, 0], y[:, 0]), target.continuous, target.name, seed, subjects_of(dataset)
    )
    task = replace(labels.task(raw), test=np.vstack(raw))

    def loss(outputs: np.ndarray) -> float:
        return loss_and_gradient(outputs[: len(y)][labels.held], task.validation_c, False)[0]

    outputs = min((outputs_of(each, task, seed) for each in (TREES, TWO_LAYERS)), key=loss)
    return np.diff(outputs) if task.classes == 2 else outputs


def _quantiles(x: np.ndarray, s: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    groups, quantiles = np.unique(s, axis=0, return_inverse=True)[1].ravel(), np.full_like(x, 0.5)
    for own in (groups == group for group in np.unique(groups[fitted])):
        for axis, known in enumerate(np.quantile(x[own & fitted], LEVELS, axis=0).T):
            quantiles[own, axis] = np.interp(x[own, axis], known, LEVELS)
    return quantiles
