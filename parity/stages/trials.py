"""The networks' outputs at which a loss is tried."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from parity.cases.suite import draw_rows, generator
from parity.mistakes.posterior import HalvesSwapped
from parity.reference.architecture import layout
from parity.reference.operations import Array, Tensors
from parity.stages.forms import Form, setting_of

BATCH_SIZES = 7, 3  # two, to tell a sum over the batch from a weight
TARGETS = {"decoder": "x", "adversary": "s", "predictor": "y"}
# The spread of the outputs in each trial, and how far logits lean towards their targets.
SPREADS = (1, 0), (0.1, 0), (2, 1), (0.5, -2), (0.3, 2.5)
# The encoder's second head for a given log-variance, by the form of sigma.
HEADS: dict[str, Callable[[Array], Array]] = {
    "log_variance": lambda ln_var: ln_var,
    "log_deviation": lambda ln_var: ln_var / 2,
    "deviation": lambda ln_var: np.exp(ln_var / 2),
    "variance": np.exp,
    "softplus": lambda ln_var: inverse_softplus(np.exp(ln_var / 2)),
    "softplus_variance": lambda ln_var: inverse_softplus(np.exp(ln_var)),
}
LOG_VARIANCES = {"ordinary": (-2, 2), "narrow": (-40, 0), "wide": (0, 24)}
# The range of the log-variances and the reach of the means. Near the prior, a floor on the KL acts.
POSTERIORS = {
    "ordinary": (LOG_VARIANCES["ordinary"], 1),
    "prior": ((-0.03, 0.03), 0.03),
    "narrow": (LOG_VARIANCES["narrow"], 1),
    "wide": (LOG_VARIANCES["wide"], 300),
}
REACHES = 1, 0.7, 0.45  # shares of a range: guards that agree at its end differ on the way


def inverse_softplus(a: Array) -> Array:
    """Not between 20 and 40, where PyTorch's softplus is the identity and that still shows."""
    return np.where((a > 20) & (a < 40), 40, a + np.log(-np.expm1(-a)))


class Trial(NamedTuple):
    """A port's loss at the outputs `given`, and its gradient at each, if that can be had."""

    given: Tensors
    value: float
    gradients: Tensors


Loss = Callable[[Tensors], Trial]


@dataclass(frozen=True)
class Sizes:
    outputs: Mapping[str, int]  # the columns of each network's output
    pixels: int
    dtype: str
    batch_sizes: tuple[int, ...] = BATCH_SIZES
    k: int = 1
    binary_x: bool = False

    def rounded(self, a: Array) -> Array:
        """To numbers that the port's precision holds, so that both sides see the same."""
        return a.astype(self.dtype).astype(float)

    def columns(self, term: str) -> int:
        """That the paper sums a term over."""
        if term.endswith("kl"):
            return self.outputs.get("encoder", 0) // 2
        return self.pixels if term == "reconstruction" else 1

    def batch(self, rows: int, seed: str = "") -> Tensors:
        rng = generator(f"batch {rows} {seed}")
        x = draw_rows(rng, layout(self.pixels), rows)
        batch = {"x": x.round() if self.binary_x else self.rounded(x)}
        for network in "adversary", "predictor":
            classes = max(self.outputs.get(network, 2), 2)
            labels = rng.permutation(np.resize(rng.permutation(classes), rows))
            batch[TARGETS[network]] = np.eye(classes)[labels]
        return batch

    def ordinary(self, network: str, batch: Tensors, number: int = 0) -> Array:
        """The second head is positive, as every form of sigma allows."""
        rows, columns = len(batch["x"]), self.outputs[network]
        rng, (spread, lean) = generator(f"{network} {rows} {number}"), SPREADS[number]
        if network == "encoder":
            mean = spread**2.5 * rng.randn(rows, columns // 2)
            head = rng.uniform(0.2, 1 + abs(lean) / 3, mean.shape)
            return self.rounded(np.hstack([mean, head]))
        logits = spread * rng.uniform(-1, 1, (self.k * rows, columns))
        target = np.tile(batch[TARGETS[network]], (self.k, 1))[:, -columns:]
        logits[:, : target.shape[1]] += lean * (2 * target - 1) / 1.5
        return self.rounded(logits)

    def baseline(self, rows: int) -> Tensors:
        batch = self.batch(rows)
        return batch | {network: self.ordinary(network, batch) for network in self.outputs}

    def posteriors(self, extreme: str, form: Form) -> Iterator[Array]:
        """As the encoder gives them to a port that reads them by `form`."""
        shape = self.batch_sizes[0], self.outputs["encoder"] // 2
        ends, reach = POSTERIORS[extreme]
        for share in REACHES:
            rng = generator(f"{extreme} {share}")
            mean = rng.uniform(-1, 1, shape) * reach
            ln_var = share * rng.permutation(np.linspace(*ends, mean.size))
            halves = [mean, HEADS[setting_of(form, "sigma")](ln_var.reshape(shape))]
            yield self.rounded(np.hstack(halves[::-1] if HalvesSwapped in form else halves))

    def logit_extremes(self, network: str) -> tuple[str, str]:
        softmax = network != "decoder" and self.outputs[network] > 1
        return "large" if softmax else "confident", "huge"

    def logits(self, extreme: str, network: str) -> Iterator[Array]:
        shape = self.k * self.batch_sizes[0], self.outputs[network]
        for share in REACHES:
            rng = generator(f"{extreme} {network} {share}")
            signs = rng.permutation(np.resize([-1, 1, 0], np.prod(shape))).reshape(shape)
            shifts = {
                "large": 1.1 * np.log(np.finfo(self.dtype).max),
                # Positive logits between these would have a 1 - p that is all rounding error.
                "confident": 50 * np.where(signs < 0, -share * rng.uniform(size=shape), signs),
                "huge": 1000 * signs,
            }
            yield self.rounded(rng.uniform(-1, 1, shape) + shifts[extreme])
