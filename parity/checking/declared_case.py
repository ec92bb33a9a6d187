"""A case, answered anew for a port that has declared its choices."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from parity.cases.files import Case
from parity.checking.comparison import differences
from parity.checking.declaration import TERMS, Declaration, declared, require
from parity.checking.tolerances import in_float64, rounding_tolerances, run
from parity.mistakes import choices
from parity.mistakes.mistake import Mistake
from parity.reference.architecture import layer_shapes
from parity.reference.operations import Tensors

# The other settings are the case's own.
DECLARABLE = {
    "activation": None,
    "sigma": tuple(choices.SIGMAS),
    "likelihood": ("bernoulli", *choices.ERRORS),
    "reduction": None,
    "optimiser": ("chainer_adam", *choices.OPTIMISERS),
    "adversary": None,
}


def declared_for_cases(given: Mapping[str, Any]) -> Declaration:
    for setting, value in given.items():
        require(setting == "reduction" or not isinstance(value, Mapping), setting, "a name", value)
        if words := DECLARABLE.get(setting):
            require(str(value).lower() in words, setting, f"one of {', '.join(words)}", value)
    return declared(given, DECLARABLE)


def changes(declaration: Declaration) -> list[type[Mistake]]:
    """All but the likelihood."""
    reductions = {term: declaration.of("reduction", term) for term in TERMS}
    optimiser = choices.OPTIMISERS.get(str(declaration.optimiser).lower())
    return [
        choices.reduction(reductions),
        choices.sigma(declaration.sigma),
        *[choices.activation(declaration.activation)] * (declaration.activation != "tanh"),
        *([optimiser] if optimiser else []),
    ]


def without_adversary(case: Case) -> Case:
    settings = case.settings
    if settings.get("method", "xie") == "xie":  # which has no model without one
        return case
    shapes = {n: shape for n, shape in layer_shapes(settings).items() if "adversary" not in n}
    censoring = {"lambda": 0.0} if settings["method"] == "censored" else {}
    expected = {n: a for n, a in case.expected.items() if "adversary/" not in n}
    return replace(case, settings=settings | censoring | {"shapes": shapes}, expected=expected)


def answered(case: Case) -> Case:
    exact = run(in_float64(case))
    momentless = {choices.Sgd, choices.Rmsprop} & set(case.choices)
    expected = {
        name: value.astype(case.settings["dtype"])
        for name, value in exact.items()
        if not (momentless and re.search("/[mv]/", name))
    }
    return replace(case, expected=expected, tolerances=rounding_tolerances(case, exact))


def as_declared(case: Case, given: Mapping[str, Any], answer: Tensors) -> Case:
    declaration = declared_for_cases(given)
    case = case if declaration.adversary else without_adversary(case)
    if case.settings["kind"] == "initialisation":
        return case
    made = tuple(changes(declaration))
    if declaration.likelihood == "bernoulli":
        return answered(replace(case, choices=made))

    def errors(reading: Case) -> int:
        sizes = {name: value.size for name, value in reading.expected.items()}
        shapes = {n: reading.expected[n].shape for n, a in answer.items() if sizes.get(n) == a.size}
        usable = {name: answer[name].reshape(shape) for name, shape in shapes.items()}
        return len(list(differences(usable, reading.expected, reading.tolerances)))

    forms = choices.likelihoods(declaration.likelihood)
    return min((answered(replace(case, choices=(*made, form))) for form in forms), key=errors)
