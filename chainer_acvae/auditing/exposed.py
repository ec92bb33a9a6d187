"""The group that an adversary tells best, among those that it tells better than luck could."""

from typing import Any

import numpy as np
from scipy import sparse, special, stats

LUCK = 0.001  # how often one test may seem to find a leak; 22 adversaries face two each


def most_exposed(
    evidence: np.ndarray, group: np.ndarray, subjects: np.ndarray | None
) -> tuple[dict[str, Any], float]:
    """With its AUC's variance. `evidence` has a column for each group, and each group occurs."""
    counts, rows = np.bincount(group), len(group)
    ranks = (stats.rankdata(evidence, axis=0) - 0.5) / rows - 0.5  # from −½ to ½
    mean_ranks = np.bincount(group, ranks[np.arange(rows), group]) / counts
    aucs = np.clip(0.5 + mean_ranks * rows / (rows - counts), 0, 1)
    variances = _null_variances(ranks, group, subjects)
    chance = chance_aucs(counts, variances)
    beyond = aucs > chance
    worst = int(np.where(beyond, aucs, aucs - 1).argmax())
    if len(counts) == 2:  # both have one AUC, and it says most about the smaller
        worst = int(counts.argmin())
    found = {
        "group": worst,
        "auc": float(aucs[worst]),
        "rows": int(counts[worst]),
        "chance": float(chance[worst]),
        "beyond_chance": bool(beyond[worst]),
        "lowest_chance": float(chance.min()),
        "highest_chance": float(chance.max()),
    }
    return found, float(4 * aucs[worst] * (1 - aucs[worst]) * variances[worst])


def highest_chance(group: np.ndarray) -> float:
    """The AUC that luck reaches in the smallest group, among independent rows."""
    counts = np.unique(group, return_counts=True)[1]
    return float(chance_aucs(counts, _rank_variances(counts)).max())


def chance_aucs(counts: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """What luck lets some group exceed with probability `LUCK`.

    A small group's AUC is far from normal. It is close to the mean of n uniform numbers, for the
    n that has its variance, and that is close to the beta distribution of the same kurtosis.
    """
    n, luck = 1 / (12 * variances), LUCK / (len(counts) if len(counts) > 2 else 1)
    shape = np.maximum(2.5 * n - 1.5, 1)
    width = 2 * np.sqrt(variances * (2 * shape + 1))
    by_beta = 0.5 + width * (stats.beta.isf(luck, shape, shape) - 0.5)
    # That mean is within e of 1 with probability (n·e)ⁿ / n!, if n·e ≤ 1.
    reach = np.exp((np.log(luck) + special.gammaln(n + 1)) / n)
    one_pair = 1 / (counts * (counts.sum() - counts))
    return np.minimum(np.where(reach <= 1, 1 - reach / n, by_beta) + one_pair, 1)


def _rank_variances(counts: np.ndarray) -> np.ndarray:
    rows = counts.sum()
    return (rows + 1) / (12 * counts * (rows - counts))


def _null_variances(
    ranks: np.ndarray, group: np.ndarray, subjects: np.ndarray | None
) -> np.ndarray:
    """Of each group's AUC, if the codes say nothing of it. A subject's rows are lucky together."""
    counts, rows = np.bincount(group), len(group)
    of_rows = _rank_variances(counts)
    if subjects is None:
        return of_rows
    subject = np.unique(subjects, return_inverse=True)[1]
    whose = sparse.csr_array((np.ones(rows), (subject, np.arange(rows))))
    sizes, inside = np.bincount(subject), whose @ np.eye(len(counts))[group]
    weights = inside / counts - (sizes[:, None] - inside) / (rows - counts)
    spread = np.square(whose @ ranks).sum(axis=0) / np.square(sizes).sum()  # of subjects' means
    return np.clip(np.square(weights).sum(axis=0) * spread, of_rows, 0.2)
