"""What a run must say of itself, lest codes that hide nothing, or everything, pass for good."""

from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import SHIPPED_DATA, Config, flag, warning
from chainer_acvae.data import Split
from chainer_acvae.inference.fitted import Fitted

MOST_ROWS, MOST_CELLS = 2_000, 4_000_000
LEAST_SIGNAL = 0.25


def signal_share(means: np.ndarray, sampled: np.ndarray) -> float:
    """Of a sampled code's variance, the share that comes from its row, in the best direction."""
    noise = (sampled - means).std(axis=0, dtype=float)
    if not noise.all():
        return float(np.ptp(means, axis=0).any())
    ratio = np.linalg.norm((means - means.mean(axis=0)) / noise, 2) ** 2 / len(means)
    return float(ratio / (1 + ratio))


def collapsed(model: Fitted, rows: Split) -> Iterator[str]:
    some = rows[:: 1 + len(rows) // min(MOST_ROWS, MOST_CELLS // rows.x.shape[1])]
    share = signal_share(model.codes(some.x, some.s, mean=True), model.codes(some.x, some.s))
    if share < LEAST_SIGNAL:
        yield warning(
            f"the codes have collapsed. In every direction {1 - share:.0%} or more of "
            "their variance is noise, so they hide the nuisance by saying little at all. Lower "
            f"weights such as {flag('lambda_')}, or raise {flag('epochs')}; `acvae tune` does both."
        )


def uncensored(config: Config) -> Iterator[str]:
    if config.data not in SHIPPED_DATA and not config.lambda_ and config.gamma <= 1:
        yield warning(
            f"with {flag('lambda_', 0)} this run censors nothing. Raise it to hide the nuisance."
        )
