"""Test a user's loss function, of any framework and architecture, against the closed forms."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from parity.cases.files import suggestion
from parity.checking.declaration import Declaration, declared, require_count, require_dtype
from parity.checking.findings import Cause
from parity.checking.report import Report
from parity.errors import ParityError, one_line
from parity.reference.operations import Array, Tensors, sigmoid
from parity.stages.checklist import Checklist
from parity.stages.forms import MAIN_LOSS
from parity.stages.losses import LossJudge
from parity.stages.sampling import judge_readings
from parity.stages.trials import BATCH_SIZES, Sizes, Trial

PAIRS = {
    "decoder": ("logits", "x"),
    "encoder": ("mean", "ln_var"),
    "adversary": ("adversary_logits", "s"),
    "predictor": ("predictor_logits", "y"),
}
ARGUMENTS = ["probabilities", *(name for pair in PAIRS.values() for name in pair)]
DECLARABLE = (
    *("method", "gamma", "lambda_", "beta", "batch_size", "sigma", "likelihood", "reduction"),
    *("weights", "constant", "censoring", "extremes", "signed_x", "binary_x"),
)
SINGLE_PRECISION = Cause(
    "single-precision",
    "The loss comes back in float32, and is judged in that precision.",
    "Enable float64. In JAX, set jax_enable_x64.",
    declaration={"dtype": "float32"},
)


def arguments(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        optional = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name not in ARGUMENTS and parameter.default is parameter.empty and not optional:
            raise ParityError(
                f"the loss takes {name}, but arguments are passed by these names: "
                f"{', '.join(ARGUMENTS)}{suggestion(name, ARGUMENTS)}"
            )
    return [name for name in parameters if name in ARGUMENTS]


def networks_of(names: list[str]) -> list[str]:
    taken = {"logits" if name == "probabilities" else name for name in names}
    for first, second in PAIRS.values():
        if (first in taken) != (second in taken):
            raise ParityError(f"the loss must take both {first} and {second}, or neither")
    if not taken:
        raise ParityError(f"the loss takes none of {', '.join(ARGUMENTS)}")
    return [network for network, pair in PAIRS.items() if pair[0] in taken]


def plain(value: Any) -> Array:
    """Of a PyTorch tensor, a Chainer variable, or anything that NumPy takes."""
    if hasattr(value, "detach"):
        return np.asarray(value.detach().cpu())
    return np.asarray(value.array if hasattr(value, "creator_node") else value)


def by_backward(function: Callable[[dict[str, Any]], Any]) -> Callable[..., dict[str, Any]]:
    """What `jax.grad` does, for Chainer and PyTorch."""

    def gradients(leaves: dict[str, Any]) -> dict[str, Any]:
        for leaf in (leaf for leaf in leaves.values() if not leaf.requires_grad):
            leaf.requires_grad_()
        if (value := function(leaves)).requires_grad:
            value.backward()
        return {name: 0 * a if a.grad is None else a.grad for name, a in leaves.items()}

    return gradients


class UsersLoss:
    def __init__(
        self,
        function: Callable[..., Any],
        convert: Callable[[Any], Any],
        gradient: Callable[..., Any] | None,
        dtype: str,
    ) -> None:
        self.function, self.convert, self.gradient, self.dtype = function, convert, gradient, dtype
        self.names = arguments(function)

    def arrays(self, given: Tensors) -> Tensors:
        arrays = {pair[0]: given[network] for network, pair in PAIRS.items() if network in given}
        if "encoder" in given:
            arrays["mean"], arrays["ln_var"] = np.hsplit(given["encoder"], 2)
        arrays = {name: a.astype(self.dtype) for name, a in (arrays | {"x": given["x"]}).items()}
        if "probabilities" in self.names:
            arrays["probabilities"] = sigmoid(arrays["logits"])
        arrays |= {labels: given[labels].argmax(axis=1) for labels in "sy"}
        return {name: arrays[name] for name in self.names}

    def value(self, given: Tensors) -> Any:
        converted = {name: self.convert(a) for name, a in self.arrays(given).items()}
        value = self.function(**converted)
        taped = all(hasattr(each, "backward") for each in (value, *converted.values()))
        self.gradient = self.gradient or (by_backward if taped else None)
        value = plain(value)
        if value.dtype.kind not in "fiu":
            raise ParityError(f"the loss must return a real number, not {value.dtype}")
        return value

    def gradients(self, given: Tensors) -> Tensors:
        if self.gradient is None:
            return {}
        arrays = self.arrays(given)
        fixed = {name: self.convert(a) for name, a in arrays.items() if name in ("x", "s", "y")}
        outputs = {name: self.convert(a) for name, a in arrays.items() if name not in fixed}
        taken = self.gradient(lambda outputs: self.function(**outputs, **fixed))(outputs)
        by_name = {name: plain(taken[name]).astype(float) for name in outputs}
        if "probabilities" in by_name:
            p = arrays["probabilities"]
            by_name["logits"] = by_name.get("logits", 0) + by_name["probabilities"] * p * (1 - p)
        if "mean" in by_name:
            by_name["mean"] = np.hstack([by_name["mean"], by_name["ln_var"]])
        return {network: by_name[pair[0]] for network, pair in PAIRS.items() if pair[0] in by_name}

    def __call__(self, given: Tensors) -> Trial:
        """Ordinary values have been tried, so a failure here is a finding about extreme ones."""
        try:
            return Trial(given, float(self.value(given).item()), self.gradients(given))
        except Exception:
            outputs = (network for network in PAIRS if network in given and self.gradient)
            return Trial(given, np.nan, {network: np.nan * given[network] for network in outputs})

    def try_out(self, given: Tensors) -> Array:
        try:
            value = self.value(given)
            if value.size == 1:
                self.gradients(given)
        except ParityError:
            raise
        except Exception as error:
            raise ParityError(
                f"the loss fails on {len(given['x'])} rows; if it needs other arrays, pass "
                f"convert, dtype, batch_size, pixels or latent. It raised {one_line(error)}"
            ) from error
        return value


@np.errstate(all="ignore")  # overflow is what some mistakes consist of
def check_loss(
    function: Callable[..., Any],
    *,
    convert: Callable[[Any], Any] = np.asarray,
    gradient: Callable[..., Any] | None = None,
    pixels: int = 784,
    latent: int = 20,
    classes: int = 10,
    dtype: str = "float64",
    **declaration: Any,
) -> Report:
    """Judge each term of `function` apart, by default against gamma KL + NLL - lambda_ CE.

    It is passed, through `convert`, those that it takes of `logits` or `probabilities`, `x`,
    `mean`, `ln_var`, `adversary_logits`, `predictor_logits` and the labels `s` and `y`. With
    `gradient`, such as `jax.grad`, or a `convert` to Chainer or PyTorch, so is each gradient.
    Other keywords, such as `gamma`, `lambda_` and `likelihood`, declare what the loss means to be.
    """
    require_dtype(dtype)
    for name, count in {"pixels": pixels, "latent": latent, "classes": classes}.items():
        require_count(name, count)
    meant: Declaration = declared(declaration, DECLARABLE)
    loss = UsersLoss(function, convert, gradient, dtype)
    columns = {"encoder": 2 * latent, "adversary": classes, "predictor": classes}
    columns["decoder"] = pixels * (2 if meant.likelihood.startswith("gaussian") else 1)
    outputs = {network: columns[network] for network in networks_of(loss.names)}
    batch_sizes = (meant.batch_size,) if meant.batch_size else BATCH_SIZES
    sizes = Sizes(outputs, pixels, dtype, batch_sizes, binary_x=meant.binary_x)
    checklist = Checklist(meant, dtype)

    first, *_ = (loss.try_out(sizes.baseline(rows)) for rows in sizes.batch_sizes)
    if first.size != 1:
        problem = f"the loss has the wrong shape: {first.shape}, not ()"
        return replace(checklist.report("your-loss", declaration), problems=[problem])
    if dtype == "float64" and first.dtype == np.float32:
        checklist.named("precision", SINGLE_PRECISION)
        loss.dtype = checklist.dtype = "float32"
        sizes = replace(sizes, dtype="float32")
    judge = LossJudge(checklist, loss, sizes)
    judge.measure(group for group in MAIN_LOSS if group.network in outputs)
    for group in judge.fits:
        judge.judge(group)
    judge_readings(checklist, judge.readings())
    judge.judge_sum("sum of the terms")
    unjudged = ["the networks, the sampling and the optimisers, which parity.compare judges"]
    if loss.gradient is None:
        unjudged.append("the gradients, without `gradient` or a loss of Chainer or PyTorch tensors")
    return checklist.report("your-loss", declaration, *unjudged)
