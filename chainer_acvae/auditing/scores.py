"""Scores of outputs on test rows, with 95% intervals, and the test against chance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special, stats

from chainer_acvae.auditing.exposed import LUCK, most_exposed

Z = float(stats.norm.ppf(0.975))
# Mixed into the probabilities, so that one confident mistake costs a finite number of nats.
UNIFORM_SHARE = 1e-6
SAME = 1e-9  # two groups have one AUC, but for rounding

Scores = dict[str, Any]


class Subjects:
    """A subject's rows are not independent. `names` has each test row's, and `c` its nuisance."""

    def __init__(self, names: np.ndarray, c: np.ndarray) -> None:
        _, first_rows, self._of_row, sizes = np.unique(
            names, return_index=True, return_inverse=True, return_counts=True
        )
        self.count, self._weights = len(sizes), 1 / sizes[self._of_row]
        self.each_has_one_value = bool((c == c[first_rows][self._of_row]).all())
        # Scores are centred within each group, which costs a degree of freedom for each.
        spent = len(np.unique(c)) if self.each_has_one_value and c.dtype.kind in "iu" else 1
        self._freedom = max(self.count - spent, 1)

    def in_smallest(self, groups: np.ndarray) -> int:
        """How many subjects the smallest group has."""
        pairs = np.unique(np.column_stack([groups, self._of_row]), axis=0)
        return int(np.unique(pairs[:, 0], return_counts=True)[1].min())

    def pooled_leak(self, evidence: np.ndarray, groups: np.ndarray) -> float | None:
        """The most exposed group's AUC from all of a subject's rows, if it is more than luck."""
        if not self.each_has_one_value:
            return None
        means = [np.bincount(self._of_row, column * self._weights) for column in evidence.T]
        own = np.zeros(self.count, int)
        own[self._of_row] = groups
        exposed = most_exposed(np.transpose(means), own, None)[0]
        return exposed["auc"] if exposed["beyond_chance"] else None

    def variance(self, influence: np.ndarray) -> float:
        """Of a score that each row moves by its `influence`.

        It is widened so that a normal interval becomes Student's.
        """
        sums = np.bincount(self._of_row, influence if self.count > 1 else abs(influence))
        widening = self.count / self._freedom * (stats.t.ppf(0.975, self._freedom) / Z) ** 2
        return float(sums @ sums * widening)

    def p_value(self, terms: np.ndarray) -> float:
        """Of the sum of `terms`, if each subject's part of it is as likely negative as positive."""
        sums = np.bincount(self._of_row, terms)
        return float(stats.norm.sf(sums.sum() / math.hypot(*sums))) if sums.any() else 1.0

    def log_ratio(self, log_q: np.ndarray, groups: np.ndarray) -> float:
        """Against the best guess that ignores the codes, with each subject's rows averaged."""
        shares = np.bincount(groups, self._weights) / self.count
        return float(self._weights @ (log_q - np.log(shares[groups])))


def classification_scores(
    logits: np.ndarray, c: np.ndarray, subjects: np.ndarray | None = None, repeats: int = 1
) -> Scores:
    """Balanced accuracy and one-against-the-rest AUC are means over the categories in `c`.

    `leak` is the highest AUC that is more than luck. The rows may all be there `repeats` times.
    """
    present, group, counts = np.unique(c, return_inverse=True, return_counts=True)
    rows, hits = len(c), logits.argmax(axis=1) == c
    recalls = np.bincount(group, hits) / counts
    log_q = special.log_softmax(logits, axis=1)
    # Log odds keep their order where probabilities round to 1.
    evidence = logits - logits[:, ::-1] if logits.shape[1] == 2 else log_q
    auc, by_row, terms, auc_p = _auc(evidence[:, present], group, counts)
    q = (1 - UNIFORM_SHARE) * np.exp(log_q[np.arange(rows), c]) + UNIFORM_SHARE / logits.shape[1]
    gains = np.log(q * rows / counts[group])  # their mean is H(c) − cross-entropy

    # The draws of one row are lucky together, as a subject's rows are.
    alike = np.arange(rows) % (rows // repeats) if repeats > 1 else None
    if alike is not None:
        draws = Subjects(alike, c)
        auc_p, gained = draws.p_value(terms), draws.log_ratio(np.log(q), group)
    else:
        gained = gains.sum()
    exposed, variance = most_exposed(
        evidence[:, present], group, alike if subjects is None else subjects
    )
    exposed["rows"] //= repeats
    exposed |= _share("auc", exposed["auc"], variance, exposed["rows"])
    # With few subjects even a plain leak could be luck, which must not pass for none.
    leak = max(auc if auc_p < LUCK else 0.5, exposed["auc"] if exposed["beyond_chance"] else 0.5)

    # Near 1, DeLong's estimate vanishes. So AUC is held to be no surer than a share of thrice the
    # rows, as it is at chance; or of one group's subjects, as it is at worst.
    units, fewest, surest = rows // repeats, counts.min() // repeats, 3 * rows // repeats
    if whose := None if subjects is None else Subjects(subjects, c):
        units, fewest = whose.count, whose.in_smallest(group)
        surest = fewest if whose.each_has_one_value else surest
        auc_p, gained = max(auc_p, whose.p_value(terms)), whose.log_ratio(np.log(q), group)
    # Intervals are those of one draw for each row.
    accuracy_variance = _variance((hits - hits.mean()) / rows, whose, repeats)
    recall_variance = _variance(
        (hits - recalls[group]) / counts[group] / len(present), whose, repeats
    )
    if auc_variance := _variance(by_row, whose, repeats):
        auc_variance = max(auc_variance, auc * (1 - auc) / surest)
    # The likelihood ratio against the best guess that ignores the codes exceeds 1/p with
    # probability p at most. It sees one exposed category among many, which mean AUC dilutes.
    ratio_p = math.exp(-max(gained, 0))
    return {
        **_share("accuracy", hits.mean(), accuracy_variance, units),
        **_share("balanced_accuracy", recalls.mean(), recall_variance, fewest),
        **_share("auc", auc, auc_variance, fewest),
        **_score(
            "mutual_information", gains.mean(), *_interval(gains.mean(), gains, whose, repeats)
        ),
        "p_value": min(1.0, 2 * min(auc_p, ratio_p)),
        "exposed": exposed | {"group": int(present[exposed["group"]])},
        "leak": leak,
        "pooled": whose and whose.pooled_leak(evidence[:, present], group),
    }


def regression_scores(
    predicted: np.ndarray, c: np.ndarray, subjects: np.ndarray | None = None, repeats: int = 1
) -> Scores:
    whose = None if subjects is None else Subjects(subjects, c)
    errors, spreads = (predicted - c) ** 2, (c - c.mean()) ** 2
    unexplained = errors.mean() / spreads.mean()
    low, high = _interval(
        1 - unexplained, (errors - unexplained * spreads) / spreads.mean(), whose, repeats
    )
    r2 = np.array([1 - unexplained, low, min(high, 1)])
    # Ranks are bounded, which keeps the normal approximation sound if c has heavy tails.
    ranks = stats.rankdata(predicted)
    correlation = np.corrcoef(ranks, c)[0, 1] if np.ptp(ranks) else -math.inf
    p_value = float(stats.norm.sf(correlation * math.sqrt(len(c) // repeats - 1)))
    leak = r2_as_auc(r2[0]) if p_value < LUCK else 0.5
    if whose:
        p_value = max(p_value, whose.p_value((ranks - ranks.mean()) * (c - c.mean())))
    return {
        **_score("r2", *r2),
        **_score("mutual_information", *(-0.5 * np.log(np.maximum(1 - r2, 1e-12)))),
        "p_value": p_value,
        "leak": leak,
    }


def as_auc(scores: Mapping[str, Any]) -> tuple[float, float]:
    """The one figure for a leak, with its standard error.

    It is the most exposed group's AUC if that is more than luck, and else the mean over groups.
    """
    exposed = scores.get("exposed")
    if "r2" in scores:
        low, high, value = map(r2_as_auc, (*scores["r2_interval"], scores["r2"]))
    elif exposed and exposed["beyond_chance"] and exposed["auc"] > scores["auc"] + SAME:
        (low, high), value = exposed["auc_interval"], exposed["auc"]
    else:
        (low, high), value = scores["auc_interval"], scores["auc"]
    return float(value), float(high - low) / (2 * Z)


def r2_as_auc(r2: float) -> float:
    """The share of pairs that so good a guess orders rightly, if both are Gaussian."""
    return 0.5 + math.asin(math.sqrt(min(max(r2, 0), 1))) / math.pi


def predictor_scores(
    outputs: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    continuous: bool,
    subjects: np.ndarray | None = None,
) -> dict[str, Any]:
    """`outputs` holds logits, or for a `continuous` target its means in the first column."""
    outputs, varies = outputs.astype(float), y.min() < y.max()
    if continuous:
        predicted = outputs[:, :1]
        scores = regression_scores(outputs[:, 0], y.astype(float), subjects) if varies else {}
    else:
        predicted = outputs.argmax(axis=1)[:, None] == np.arange(outputs.shape[1])
        scores = classification_scores(outputs, y.astype(int), subjects) if varies else {}
    return of_a_target(scores) | {"parity_gap": parity_gap(predicted, groups)}


def of_a_target(scores: Scores) -> Scores:
    """Without those that judge a leak."""
    of_leaks = "mutual_information", "p_value", "exposed", "leak", "pooled"
    return {name: value for name, value in scores.items() if not name.startswith(of_leaks)}


def quartile_groups(values: np.ndarray) -> np.ndarray:
    """Groups for a continuous nuisance. A value that fills a quartile is a group of its own."""
    edges = np.quantile(values, [0.25, 0.5, 0.75], method="lower")
    groups = np.searchsorted(edges, values)
    common = [edge for edge in edges if (values == edge).mean() >= 0.25]
    return 2 * groups + np.isin(values, common)


def parity_gap(predicted: np.ndarray, groups: np.ndarray) -> float:
    """The largest difference between two groups in the mean of a column of `predicted`."""
    means = [predicted[groups == group].mean(axis=0) for group in np.unique(groups)]
    return float(np.ptp(means, axis=0).max())


def _auc(
    evidence: np.ndarray, group: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, float]:
    """Mean AUC; each row's influence on it, after DeLong; each row's term in its excess over ½;
    and its p-value under shuffled labels."""
    rows, classes = evidence.shape
    ranks = stats.rankdata(evidence, axis=0)
    aucs, influence = np.zeros(classes), np.zeros(rows)
    for k, count in enumerate(counts):
        inside, others = group == k, rows - count
        beats = (ranks[inside, k] - stats.rankdata(ranks[inside, k])) / others
        beaten = 1 - (ranks[~inside, k] - stats.rankdata(ranks[~inside, k])) / count
        aucs[k] = beats.mean()
        influence[inside] += (beats - aucs[k]) / count
        influence[~inside] += (beaten - aucs[k]) / others
    # Mean AUC − ½ is the sum of terms[i, group[i]]; Hoeffding gives its variance over shuffles.
    terms = (ranks - (rows + 1) / 2) / (counts * (rows - counts) * classes)
    terms -= (terms @ counts / rows)[:, None]
    spread = math.sqrt((terms**2 @ counts).sum() / (rows - 1))
    p_value = float(stats.norm.sf((aucs.mean() - 0.5) / spread)) if spread else 1.0
    return float(aucs.mean()), influence / classes, terms[np.arange(rows), group], p_value


def _variance(influence: np.ndarray, subjects: Subjects | None, repeats: int = 1) -> float:
    return max(
        repeats * float(influence @ influence), subjects.variance(influence) if subjects else 0
    )


def _share(name: str, share: float, variance: float, rows: int) -> Scores:
    """Wilson's interval, for the number of rows that would give a plain share this variance."""
    if 0 < share < 1 and not variance:
        return _score(name, share, share, share)  # a constant guess
    pull = Z**2 * (variance / (share * (1 - share)) if 0 < share < 1 else 1 / rows)
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return _score(name, share, np.clip(middle - half, 0, share), np.clip(middle + half, share, 1))


def _interval(
    value: float, parts: np.ndarray, subjects: Subjects | None, repeats: int = 1
) -> tuple[float, float]:
    """For a score that varies as the mean of `parts` does."""
    influence = (parts - parts.mean()) / math.sqrt(len(parts) * (len(parts) - 1))
    half = Z * math.sqrt(_variance(influence, subjects, repeats))
    return value - half, value + half


def _score(name: str, value: float, low: float, high: float) -> Scores:
    return {name: float(value), f"{name}_interval": [float(low), float(high)]}
