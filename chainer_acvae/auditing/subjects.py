"""How scores' intervals and p-values count subjects, whose rows are not independent."""

import math

import numpy as np
from scipy import stats

Z = float(stats.norm.ppf(0.975))


class Subjects:
    """`names` has the subject of each test row, and `c` its nuisance."""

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
