"""Whether a row's place in its file tells its group. Results keep the order of the rows."""

import numpy as np
from scipy import special

FALSE_ALARM_RATE = 0.001
LONGEST_PERIOD = 50
LEAST_EFFECT = 0.02  # in a long file even a harmless trace of order is more than chance


def reveals(groups: np.ndarray) -> bool:
    """As when the rows are sorted, come in runs, or take the groups in turn."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    return len(sizes) > 1 and (_drifts(groups, sizes) or _repeats(groups, sizes))


def _drifts(groups: np.ndarray, sizes: np.ndarray) -> bool:
    """Kruskal and Wallis's test, on the rows' places."""
    places = np.arange(len(groups)) - (len(groups) - 1) / 2
    explained = (np.bincount(groups, places) ** 2 / sizes).sum() / (places @ places)
    p_value = special.chdtrc(len(sizes) - 1, explained * (len(groups) - 1))
    return bool(explained > LEAST_EFFECT and p_value < FALSE_ALARM_RATE)


def _repeats(groups: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether rows at some distance share their group too often."""
    rows = len(groups)
    by_chance = (sizes * (sizes - 1)).sum() / (rows * (rows - 1))
    periods = [p for p in {*range(1, LONGEST_PERIOD + 1), len(sizes)} if 2 * p <= rows]
    for period in periods:
        pairs, alike = rows - period, int((groups[period:] == groups[:-period]).sum())
        p_value = special.bdtrc(alike - 1, pairs, by_chance)
        is_large = alike / pairs - by_chance > LEAST_EFFECT * (1 - by_chance)
        if is_large and p_value * len(periods) < FALSE_ALARM_RATE:
            return True
    return False
