"""What a user would have without a model."""

import numpy as np

from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.data import Dataset

RAW, STANDARDISED = "raw features", "standardised per group"


def baselines(dataset: Dataset, seed: int, blind: bool) -> dict[str, Pair]:
    train, held, schema = dataset.train, dataset.test, dataset.schema
    raw = raw_features(Pair(train.x, held.x), schema.layouts.x, seed)[0]
    if blind:
        return {RAW: raw}
    x = np.vstack(raw).astype(float)
    fitted = np.arange(len(x)) < len(train)
    for column, s in zip(schema.stored_nuisances, np.vstack([train.s, held.s]).T, strict=True):
        if column.continuous:
            slopes, intercepts = np.polyfit(s[fitted], x[fitted], 1)
            x -= np.outer(s, slopes) + intercepts
            continue
        for group in np.unique(s[fitted]):
            known = x[fitted & (s == group)]
            deviation = np.where(np.ptp(known, axis=0), known.std(axis=0), 1)
            x[s == group] = (x[s == group] - known.mean(axis=0)) / deviation
    return {RAW: raw, STANDARDISED: Pair(x[fitted], x[~fitted])}
