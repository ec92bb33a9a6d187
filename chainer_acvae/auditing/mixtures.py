"""The patient adversary's second part: Gaussian mixtures for each group's codes, and Bayes' rule.

Mixtures and a network err in different ways, so together they read more than either does alone.

A Gaussian's log density is linear in the products of a code's entries, and those products' sums are
all that EM needs. So one product of matrices serves every component of every mixture at once.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from chainer_acvae.auditing.patient import Trained
from chainer_acvae.auditing.rows import Task
from chainer_acvae.engines.perceptron import loss_and_gradient

WIDEST, MOST_GROUPS = 32, 100
ROWS_PER_COMPONENT = (40, 8)  # in two families of mixtures; a third is a single Gaussian
COMPONENTS_PER_AXIS, MOST_MIXTURES = 8, 12
WORK, EXP_COST = 2e10, 100  # for a family, in multiplications: rows × components × a row's cost
PRIOR_ROWS = 8  # a component's covariance is drawn toward its group's, as if by this many rows
DRAWS, ITERATIONS, ROWS_AT_ONCE = 8, 20, 1_024
RIDGE, LEAST_EXPONENT = 1e-4, -40
SUREST = 12  # in nats: no member of the vote may rule a group out
LEAST_WEIGHT = 0.01  # so that a leak too faint for the validation rows still orders the test rows


def can_model(task: Task) -> bool:
    return 0 < task.classes <= MOST_GROUPS and task.fit.shape[1] <= WIDEST


def with_mixtures(
    task: Task, network: Trained, rng: np.random.Generator, effort: float = 1.0
) -> np.ndarray:
    """The test rows' logits: the network's and the mixtures', weighted to suit validation rows."""
    task, (z, c, validation_outputs) = task.whitened(), network.validation
    blind = special.log_softmax(np.log(np.bincount(task.fit_c)))
    outputs = np.vstack([validation_outputs, network.outputs]) - blind
    members = np.dstack([outputs, log_densities(task, np.vstack([z, task.test]), rng, effort)])
    return vote(members[: len(c)], c, members[len(c) :], np.bincount(task.fit_c))


def vote(known: np.ndarray, c: np.ndarray, asked: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Logits for `asked`, from log densities of (rows, groups, members), weighted to suit `c`."""
    blind = special.log_softmax(np.log(sizes))
    known, asked = (np.maximum(special.log_softmax(m, axis=1), -SUREST) for m in (known, asked))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_logits = loss_and_gradient(blind + known @ weights, c, False)
        return value, np.tensordot(by_logits, known)

    count = known.shape[2]
    bounds = [(LEAST_WEIGHT, None)] * count
    return blind + asked @ optimize.minimize(loss, [1 / count] * count, jac=True, bounds=bounds).x


def log_densities(
    task: Task, asked: np.ndarray, rng: np.random.Generator, effort: float = 1.0
) -> np.ndarray:
    """(rows, groups, families), but for a constant. The task's codes are whitened."""
    typical, most = round(len(task.fit) / task.classes), COMPONENTS_PER_AXIS * task.fit.shape[1]
    counts = {1, *(np.clip(typical // each, 1, most) for each in ROWS_PER_COMPONENT)}
    return by_families(task, asked, sorted(counts), PRIOR_ROWS, rng, effort)


def by_families(
    task: Task,
    asked: np.ndarray,
    counts: Sequence[int],
    prior_rows: int,
    rng: np.random.Generator,
    effort: float,
) -> np.ndarray:
    """A family is several mixtures with one of the `counts` of components."""
    asked, sizes = products(asked), np.bincount(task.fit_c)
    found = np.empty((len(asked), task.classes, len(counts)))
    for group, size in enumerate(sizes):
        rows = np.flatnonzero(task.fit_c == group)
        draws = [task.redraw(rows, rng) for _ in range(DRAWS)] if task.redraw else [task.fit[rows]]
        drawn = list(map(products, draws))
        for family, count in enumerate(counts):
            affordable = int(effort * WORK / (len(task.fit) * count * (asked.shape[1] + EXP_COST)))
            mixtures = 1 if count == 1 else np.clip(affordable, 1, MOST_MIXTURES)
            weights = _fitted(draws[0], drawn, (mixtures, min(count, size)), prior_rows, rng)
            parts = np.split(asked, range(ROWS_AT_ONCE, len(asked), ROWS_AT_ONCE))
            found[:, group, family] = np.concatenate([_mixed(weights @ part.T) for part in parts])
    return found


def products(z: np.ndarray) -> np.ndarray:
    """Of each pair of entries; then the entries; then a 1."""
    (i, j), columns = np.triu_indices(z.shape[1]), np.ascontiguousarray(z.T, "float32")
    return np.vstack([columns[i] * columns[j], columns, np.ones_like(columns[:1])]).T


def _mixed(terms: np.ndarray) -> np.ndarray:
    largest = terms.max(axis=0)
    return largest + np.log(np.exp(np.maximum(terms - largest, LEAST_EXPONENT)).sum(axis=0))


def _fitted(
    z: np.ndarray,
    draws: list[np.ndarray],
    shape: tuple[int, int],
    prior_rows: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """EM for (mixtures, components), each begun at a row. Its passes take the draws in turn."""
    (mixtures, count), width = shape, z.shape[1]
    centred = z - z.mean(axis=0)
    # Components share out the group's volume.
    prior = (centred.T @ centred + np.eye(width)) / (len(z) + 1) * count ** (-2 / width)
    centres = np.array([rng.choice(z, count, replace=False) for _ in range(mixtures)], "float32")
    nearness = centres @ z.T.astype("float32") - 0.5 * np.square(centres).sum(2, keepdims=True)
    shares = (nearness == nearness.max(axis=1, keepdims=True)).astype("float32")
    sums = shares.reshape(-1, len(z)) @ draws[0]
    passes = ITERATIONS if count > 1 else len(draws)
    for step in range(passes):
        weights = _weights(sums, prior, prior_rows)
        drawn = draws[step % len(draws)]
        new = np.zeros_like(sums)
        for part in np.split(drawn, range(ROWS_AT_ONCE, len(drawn), ROWS_AT_ONCE)):
            shares = (weights @ part.T).reshape(*shape, -1)
            shares -= shares.max(axis=1, keepdims=True)
            np.exp(np.maximum(shares, LEAST_EXPONENT, out=shares), out=shares)
            shares /= shares.sum(axis=1, keepdims=True)
            new += shares.reshape(len(sums), -1) @ part
        # The last passes are averaged, so that every draw counts.
        sums += (new - sums) / max(1, step + 1 - (passes - len(draws)))
    return _weights(sums, prior, prior_rows)


def _weights(sums: np.ndarray, prior: np.ndarray, prior_rows: int) -> np.ndarray:
    """From each component's sums of `products`, the weights on them that give its log density."""
    (i, j), width, sums = np.triu_indices(len(prior)), len(prior), sums.astype(float)
    rows = sums[:, -1:] + 1e-3
    means, scatter = sums[:, len(i) : -1] / rows, np.empty((len(sums), width, width))
    scatter[:, i, j] = scatter[:, j, i] = sums[:, : len(i)]
    scatter -= (rows * means)[:, :, None] * means[:, None]
    covariances = (scatter + prior_rows * prior) / (rows + prior_rows)[..., None]
    covariances += RIDGE * np.eye(width)
    precisions, log_volumes = np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]
    linear = (precisions @ means[..., None])[..., 0]
    constant = np.log(rows[:, 0] / rows.sum()) - 0.5 * ((linear * means).sum(axis=1) + log_volumes)
    square = -precisions[:, i, j] * np.where(i == j, 0.5, 1)
    return np.column_stack([square, linear, constant]).astype("float32")
