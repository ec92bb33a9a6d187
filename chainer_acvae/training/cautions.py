"""What a run must say of itself, lest codes that hide nothing, or everything, pass for good."""

import math
from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Config, chainer, flag, warning
from chainer_acvae.data import Split
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.methods import Method
from chainer_acvae.nn.fingerprint import outputs_of
from chainer_acvae.training.metrics import Evaluator

MOST_ROWS, MOST_CELLS = 2_000, 4_000_000
LEAST_SIGNAL = 0.25


def signal_share(means: np.ndarray, sampled: np.ndarray) -> float:
    """Of a sampled code's variance, the share that comes from its row, in the best direction."""
    noise = (sampled - means).std(axis=0, dtype=float)
    if not noise.all():
        return float(np.ptp(means, axis=0).any())
    ratio = np.linalg.norm((means - means.mean(axis=0)) / noise, 2) ** 2 / len(means)
    return float(ratio / (1 + ratio))


def _some(rows: Split) -> Split:
    return rows[:: 1 + len(rows) // min(MOST_ROWS, MOST_CELLS // rows.x.shape[1])]


def refuse_broken_weights(model: Fitted, rows: Split) -> None:
    with np.errstate(all="ignore"):
        figures = Evaluator(model, _some(rows))()
    if broken := [name for name, value in figures.items() if not math.isfinite(value or 0)]:
        raise AcvaeError(
            f"with the weights in {model.config.weights}, the networks' {broken[0]} is not "
            "finite: look for a negative variance in a normalisation, or for huge weights"
        )


def refuse_unused_forward(method: Method) -> None:
    """A `__call__` of the user's may pass on to `forward`, so it is tried."""
    for name, network in method.nets.items():
        for link in network.links():
            kind = type(link)
            latest = next(c for c in kind.__mro__ if vars(c).keys() & {"forward", "__call__"})
            if kind.__call__ is chainer.Link.__call__ or "__call__" in vars(latest):
                continue
            from unittest import mock  # slow to import

            with mock.patch.object(link, "forward", wraps=link.forward) as forward:
                outputs_of(network, method.fixed_inputs(name))
            if not forward.called:
                raise AcvaeError(
                    f"your {name} never calls {latest.__name__}.forward, as Chainer prefers the "
                    "__call__ that this class inherits: name the method __call__"
                )


def collapsed(model: Fitted, rows: Split) -> Iterator[str]:
    some = _some(rows)
    share = signal_share(model.codes(some.x, some.s, mean=True), model.codes(some.x, some.s))
    if share < LEAST_SIGNAL:
        yield warning(
            f"the codes have collapsed. In every direction {1 - share:.0%} or more of "
            "their variance is noise, so they hide the nuisance by saying little at all. Lower "
            f"weights such as {flag('lambda_')}, or raise {flag('epochs')}; `acvae tune` does both."
        )


def uncensored(config: Config) -> Iterator[str]:
    hides = config.lambda_ or config.gamma > 1 or config.aligns
    if config.data not in SHIPPED_DATA and not hides:
        yield warning(
            f"with {flag('lambda_', 0)} this run censors nothing. Raise it to hide the nuisance."
        )
