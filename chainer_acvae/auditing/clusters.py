"""The adversary who looks for a few clusters, such as the thin one that filled rows make.

Each group gets small mixtures of its own. Whoever holds the model can do more: undo the maps, and
learn the clusters from all groups' rows. A small group then needs only to show its share of each.
"""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from chainer_acvae.auditing.bound import undone
from chainer_acvae.auditing.mixtures import by_families, vote
from chainer_acvae.auditing.rows import Task
from chainer_acvae.inference.posteriors import Posteriors

OWN_COMPONENTS, SHARED_COMPONENTS = (1, 2, 4), (1, 2, 8)
PRIOR_ROWS = 1  # so that a thin cluster stays thin, and no group is denied a cluster
DRAWS, ITERATIONS, RIDGE = 8_000, 40, 1e-4


def cluster_outputs(task: Task, fit: Posteriors | None, rng: np.random.Generator) -> np.ndarray:
    """The test rows' logits. `fit` are the posteriors of `task.fit`, if they are known."""
    white = task.whitened()
    asked = np.vstack([white.validation, white.test])
    members = by_families(white, asked, OWN_COMPONENTS, PRIOR_ROWS, rng, 1.0)
    if fit is not None:
        asked = np.vstack([task.validation, task.test]).astype(float)
        members = np.dstack([members, _shared(fit, task.fit_c, asked, rng)])
    known, tested = np.split(members, [len(task.validation)])
    return vote(known, task.validation_c, tested, np.bincount(task.fit_c))


def _shared(rows: Posteriors, c: np.ndarray, u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The log densities at u, as (codes, groups, mixtures)."""
    unmapped, sizes = replace(rows, steps=()), np.bincount(c)
    # Every group counts alike, or a small one's clusters would go unfound.
    drawn = unmapped[rng.choice(len(rows), DRAWS, p=1 / sizes[c] / len(sizes))].sample(rng)
    mixtures = [_fitted(drawn, count, rng) for count in SHARED_COMPONENTS]
    codes, members = unmapped.sample(rng), np.eye(len(sizes))[c]
    clusters = [mixture.predict_proba(codes) for mixture in mixtures]
    logs = np.full((len(u), len(sizes), len(mixtures)), -np.inf)
    for own, z, stretch in undone(u, rows):
        for number, mixture in enumerate(mixtures):
            # Each group's rows in each cluster, against that cluster's weight.
            counts = members[own].T @ clusters[number][own] / mixture.weights_
            counts += (PRIOR_ROWS * members[own].sum(axis=0) / sizes)[:, None]
            with np.errstate(divide="ignore"):  # a group may have no row under this map
                ratios = np.log(mixture.predict_proba(z) @ counts.T / (sizes + PRIOR_ROWS))
            pooled = mixture.score_samples(z) - stretch
            logs[..., number] = np.logaddexp(logs[..., number], ratios + pooled[:, None])
    return logs


def _fitted(z: np.ndarray, count: int, rng: np.random.Generator) -> GaussianMixture:
    mixture = GaussianMixture(
        count,
        tol=0,  # a thin cluster emerges slowly
        max_iter=ITERATIONS,
        reg_covar=RIDGE * z.var(axis=0).mean(),
        init_params="random_from_data",
        random_state=int(rng.integers(2**32)),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mixture.fit(z)
