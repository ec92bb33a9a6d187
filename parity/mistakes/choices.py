"""Ways in which a port may differ from the paper on purpose, as changes to the reference."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from parity.mistakes.adam import TorchAdam
from parity.mistakes.layers import Relu
from parity.mistakes.mistake import Mistake, scaled
from parity.reference.operations import (
    Array,
    Backward,
    Layout,
    PairBackward,
    Term,
    row_mean,
    sigmoid,
)

Curve = Callable[[Array], tuple[Array, Array]]  # gives a function's values and its slopes


def softplus(a: Array) -> Array:
    return np.logaddexp(0, a)


def gelu(a: Array) -> tuple[Array, Array]:
    below = np.vectorize(math.erfc, otypes=[a.dtype])(-a / math.sqrt(2)) / 2
    return a * below, below + a * np.exp(-(a**2) / 2) / math.sqrt(2 * math.pi)


ACTIVATIONS: dict[str, Curve] = {
    "tanh": lambda a: (np.tanh(a), 1 - np.tanh(a) ** 2),
    "sigmoid": lambda a: (sigmoid(a), sigmoid(a) * sigmoid(-a)),
    "softplus": lambda a: (softplus(a), sigmoid(a)),
    "elu": lambda a: (np.maximum(a, 0) + np.expm1(np.minimum(a, 0)), np.exp(np.minimum(a, 0))),
    "silu": lambda a: (a * sigmoid(a), sigmoid(a) * (1 + a * sigmoid(-a))),
    "gelu": gelu,
}
LEAKY_RELU = re.compile(r"leaky_relu(?:\((\d+(?:\.\d+)?)\))?")
# What the encoder's second head is, and the log-variance that follows from it.
SIGMAS: dict[str, tuple[str, Curve]] = {
    "log_variance": ("a log-variance", lambda h: (h, np.ones_like(h))),
    "log_deviation": ("a log-deviation", lambda h: (2 * h, np.full_like(h, 2))),
    "deviation": ("a standard deviation", lambda h: (2 * np.log(abs(h)), 2 / h)),
    "variance": ("a variance", lambda h: (np.log(h), 1 / h)),
    "softplus": (
        "a standard deviation before a softplus",
        lambda h: (2 * np.log(softplus(h)), 2 * sigmoid(h) / softplus(h)),
    ),
    "softplus_variance": (
        "a variance before a softplus",
        lambda h: (np.log(softplus(h)), sigmoid(h) / softplus(h)),
    ),
}
ERRORS: dict[str, Curve] = {
    "squared_error": lambda error: (error**2, 2 * error),
    "absolute_error": lambda error: (abs(error), np.sign(error)),
}
TERM_OF_NETWORK = {"decoder": "reconstruction", "adversary": "adversary", "predictor": "prediction"}


def choice(
    name: str, diagnosis: str, cure: str, declaration: dict[str, Any], base: type, **members: Any
) -> type[Mistake]:
    about = {"__doc__": diagnosis, "cure": cure, "declaration": declaration}
    return type("".join(re.findall("[A-Za-z]+", name.title())), (base,), about | members)


class Activation(Mistake):
    curve: Curve

    def activation(self, a: Array) -> tuple[Array, Backward]:
        h, slope = type(self).curve(a)
        return h, lambda d_h: d_h * slope


@functools.cache
def activation(name: str) -> type[Mistake]:
    if name == "relu":
        return Relu
    leaky = LEAKY_RELU.fullmatch(name)
    slope = float(leaky[1] or 0.01) if leaky else 0

    def leaky_relu(a: Array) -> tuple[Array, Array]:
        slopes = np.where(a > 0, 1, slope).astype(a.dtype)
        return a * slopes, slopes

    curve = leaky_relu if leaky else ACTIVATIONS[name]
    diagnosis = f"The hidden units are {name}."
    return choice(name, diagnosis, "Use tanh.", {"activation": name}, Activation, curve=curve)


class Sigma(Mistake):
    """What is passed around as `ln_var` is the head, which each formula converts."""

    convert: Curve

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        ln_var, slope = type(self).convert(ln_var)
        z, backward = super().sample(mean, ln_var, noise)

        def through_head(d_z: Array) -> tuple[Array, Array]:
            d_mean, d_ln_var = backward(d_z)
            return d_mean, slope * d_ln_var

        return z, through_head

    def converting(self, formula: Callable[..., Term], *gaussians: Array) -> Term:
        """For a formula of means and log-variances, which alternate."""
        arguments, slopes = list(gaussians), [np.ones_like(a) for a in gaussians]
        for place in range(1, len(arguments), 2):
            arguments[place], slopes[place] = type(self).convert(arguments[place])
        value, *gradients = formula(*arguments)
        return value, *(slope * gradient for slope, gradient in zip(slopes, gradients, strict=True))

    def kl(self, mean: Array, ln_var: Array) -> Term:
        return self.converting(super().kl, mean, ln_var)

    def pairwise_kl(self, mean: Array, ln_var: Array) -> Term:
        return self.converting(super().pairwise_kl, mean, ln_var)

    def gaussian_kl(
        self, mean: Array, ln_var: Array, prior_mean: Array, prior_ln_var: Array
    ) -> Term:
        return self.converting(super().gaussian_kl, mean, ln_var, prior_mean, prior_ln_var)

    def kl_matrix(self, mean: Array, ln_var: Array) -> Array:
        return super().kl_matrix(mean, type(self).convert(ln_var)[0])


@functools.cache
def sigma(form: str) -> type[Mistake]:
    meaning, convert = SIGMAS[form]
    diagnosis = f"The encoder's second head is {meaning}."
    # Left in, what keeps it positive would hold every variance above 1.
    removal = "Remove the softplus or exp that makes it positive, and read"
    opening = "Read" if form.startswith("log") else removal
    cure = f"{opening} it as a log-variance, in the sampling and in the KL alike."
    return choice(f"{form} head", diagnosis, cure, {"sigma": form}, Sigma, convert=convert)


class ErrorLikelihood(Mistake):
    penalty: Curve
    squashed: bool

    def bernoulli(self, logits: Array, x: Array) -> Term:
        guess = sigmoid(logits) if self.squashed else logits
        value, slope = type(self).penalty(guess - x)
        return row_mean(value, slope * guess * (1 - guess) if self.squashed else slope)


@functools.cache
def likelihoods(name: str) -> tuple[type[Mistake], ...]:
    """The error of a decoder that ends in a sigmoid, and of one that does not."""
    return tuple(
        choice(
            name,
            f"The reconstruction term is the {name.replace('_', ' ')}{' of a sigmoid' * squashed}.",
            "Use the Bernoulli likelihood, softplus(l) - x l, with no sigmoid or tanh on l.",
            {"likelihood": name},
            ErrorLikelihood,
            penalty=ERRORS[name],
            squashed=squashed,
        )
        for squashed in (True, False)
    )


def reduction_factor(reduction: str, rows: int, columns: int) -> float:
    """Against the paper's reduction, which PyTorch calls batchmean."""
    return {"batchmean": 1, "sum": rows, "mean": 1 / columns}[reduction]


class Reduction(Mistake):
    reductions: Mapping[str, str]
    scoring = ""

    def reduced(self, name: str, term: Term, rows: int, columns: int) -> Term:
        return scaled(term, reduction_factor(self.reductions.get(name, "batchmean"), rows, columns))

    def kl(self, mean: Array, ln_var: Array) -> Term:
        return self.reduced("kl", super().kl(mean, ln_var), *mean.shape)

    def pairwise_kl(self, mean: Array, ln_var: Array) -> Term:
        shape = len(mean) ** 2, mean.shape[1]
        return self.reduced("pairwise_kl", super().pairwise_kl(mean, ln_var), *shape)

    def score(
        self, name: str, layout: Layout, target: Array, *parts: Array
    ) -> tuple[Array, Callable[[float], Array]]:
        self.scoring = name
        return super().score(name, layout, target, *parts)

    def nll(self, layout: Layout, output: Array, target: Array) -> Term:
        labels = not layout["bernoulli"] and not layout["gaussian"]
        name = TERM_OF_NETWORK[self.scoring or ("adversary" if labels else "decoder")]
        name = "censoring" if name == "adversary" and "/main/" in self.scope else name
        columns = 1 if labels else target.shape[1]
        return self.reduced(name, super().nll(layout, output, target), len(target), columns)


def reduction(reductions: Mapping[str, str]) -> type[Mistake]:
    return type("Reduced", (Reduction,), {"reductions": reductions})


class Sgd(Mistake):
    """The optimiser is plain SGD."""

    cure, declaration = "Use Adam.", {"optimiser": "SGD"}

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        return m, v, weight - rate * gradient


class Rmsprop(Mistake):
    """The optimiser is RMSprop, with PyTorch's decay of 0.99 and epsilon of 1e-8."""

    cure, declaration = "Use Adam.", {"optimiser": "RMSprop"}

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        v = v + 0.01 * (gradient**2 - v)
        return m, v, weight - rate * gradient / (np.sqrt(v) + 1e-8)


OPTIMISERS: dict[str, type[Mistake]] = {"torch_adam": TorchAdam, "sgd": Sgd, "rmsprop": Rmsprop}
USUAL_ACTIVATIONS = "leaky_relu", "leaky_relu(0.2)", "elu", "silu", "gelu", "softplus", "sigmoid"
# Those that are recognised in an answer without being declared.
CHOICES: list[type[Mistake]] = [
    *map(activation, USUAL_ACTIVATIONS),
    *map(sigma, ("log_deviation", "softplus")),
    *likelihoods("squared_error"),
    Sgd,
    Rmsprop,
]
