"""Test a user's loss function, of any framework and architecture, against the closed forms."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from parity.adapters.measure import answered, first_failure, require_dtype
from parity.cases.files import Case, suggestion
from parity.cases.suite import generator, make_case
from parity.checking.checker import check
from parity.checking.report import Report
from parity.errors import ParityError
from parity.reference.networks import select
from parity.reference.operations import Tensors, sigmoid

TERMS = {
    "likelihood": ("logits", "x"),
    "kl": ("mean", "ln_var"),
    "adversary": ("adversary_logits", "s"),
}
ARGUMENTS = ["probabilities", *(name for pair in TERMS.values() for name in pair)]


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


def terms_of(names: list[str]) -> list[str]:
    taken = {"logits" if name == "probabilities" else name for name in names}
    for first, second in TERMS.values():
        if (first in taken) != (second in taken):
            raise ParityError(f"the loss must take both {first} and {second}, or neither")
    if not taken:
        raise ParityError(f"the loss takes none of {', '.join(ARGUMENTS)}")
    return [term for term, pair in TERMS.items() if pair[0] in taken]


def trials(pixels: int, latent: int, classes: int) -> Iterator[tuple[bool, str, str, Tensors]]:
    """Whether it is extreme, the term, the name and the inputs. Terms join one at a time, so
    that the first wrong value says which is wrong."""
    rng = generator("loss")

    def draw(rows: int, terms: int) -> Tensors:
        s = np.eye(classes)[rng.randint(classes, size=rows)]
        posterior = {name: rng.randn(rows, latent) * (terms > 1) for name in ("mean", "ln_var")}
        guesses = rng.randn(rows, classes) if terms > 2 else 30 * s
        x, logits = rng.uniform(size=(rows, pixels)), rng.randn(rows, pixels)
        return {"logits": logits, "x": x, **posterior, "adversary_logits": guesses, "s": s}

    for count, term in enumerate(TERMS, start=1):
        for rows in 7, 3, 11:
            yield False, term, f"{term}-{rows}-rows", draw(rows, count)
    for term, name, key, values in [
        ("likelihood", "confident", "logits", (-50, 50)),
        ("likelihood", "huge", "logits", (-1000, 1000)),
        ("kl", "narrow", "ln_var", (-40, 0)),
        ("kl", "wide", "ln_var", (0, 24)),
        ("adversary", "huge", "adversary_logits", (-1000, 1000)),
    ]:
        for rows in 7, 3:
            given = draw(rows, len(TERMS))
            given[key] = rng.uniform(*values, given[key].shape)
            yield True, term, f"{term}-{name}-{rows}-rows", given


def check_loss(
    function: Callable[..., Any],
    *,
    convert: Callable[[Any], Any] = np.asarray,
    gamma: float = 1.0,
    lambda_: float = 0.0,
    pixels: int = 784,
    latent: int = 20,
    classes: int = 10,
    dtype: str = "float64",
) -> Report:
    """Compare `function` with gamma KL + NLL - lambda CE, at ordinary and extreme values.

    It is passed, through `convert`, those that it takes of `logits` or `probabilities`, `x`,
    `mean`, `ln_var`, `adversary_logits` and the labels `s`. A term whose arguments it does not
    take is left out.
    """
    require_dtype(dtype)
    names = arguments(function)
    terms = terms_of(names)
    settings = {"kind": "loss", "gamma": gamma, "lambda": lambda_, "latent": latent}

    def case(extreme: bool) -> Case:
        chosen = {
            name: {key: given[key] for each in terms for key in TERMS[each]}
            for is_extreme, term, name, given in trials(pixels, latent, classes)
            if is_extreme == extreme and term in terms
        }
        inputs = {f"{name}/{key}": a for name, given in chosen.items() for key, a in given.items()}
        title = "your-loss-extreme" if extreme else "your-loss"
        return answered(make_case(title, "", settings | {"trials": list(chosen)}, inputs, dtype))

    def value(given: Tensors) -> Any:
        if "probabilities" in names:
            given["probabilities"] = sigmoid(given["logits"])
        if "s" in given:
            given["s"] = given["s"].argmax(axis=1)
        with np.errstate(all="ignore"):
            return function(**{name: convert(given[name].copy()) for name in names})

    def report(case: Case) -> Report:
        names = case.settings["trials"]
        return check(case, {f"{t}/value": value(select(case.inputs, f"{t}/")) for t in names})

    return first_failure("your-loss", (report(case(extreme)) for extreme in (False, True)))
