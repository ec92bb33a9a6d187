"""The forms that each term of a loss may take, as changes to the reference."""

import functools
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from parity.checking.declaration import Declaration
from parity.checking.findings import Cause, cause
from parity.checking.simulation import Mistakes
from parity.mistakes import choices, likelihoods, terms
from parity.mistakes.layers import RowsRepeated
from parity.mistakes.posterior import HalvesSwapped
from parity.reference.model import Reference
from parity.reference.operations import Array, Tensors, Term

# A form changes these settings by the declarations of its parts. The rest are the paper's.
Form = Mistakes
PAPER = Declaration()
# A sampled KL divides z - mean by sigma, which rounding leaves little of at the extremes. A
# Gaussian's outputs are no logits, and a log-variance of 1000 overflows in any port.
ORDINARY_ONLY = {terms.SampledKl, terms.GaussianLikelihood, terms.GaussianWithoutFloor}


def reference(form: Form, given: Tensors) -> Reference:
    return type("Port", (*form, Reference), {})({}, given)


def target(model: Reference, given: Tensors, name: str, rows: int) -> Array:
    return model.tile(given[name], rows // len(given[name]))


def reconstruction(model: Reference, given: Tensors) -> list[Term]:
    output = given["decoder"]
    x = target(model, given, "x", len(output))
    return [(model.bernoulli if output.shape == x.shape else model.gaussian)(output, x)]


def divergences(model: Reference, given: Tensors) -> list[Term]:
    mean, ln_var, backward = model.split(given["encoder"])
    terms = model.kl(mean, ln_var), model.pairwise_kl(mean, ln_var)
    return [(value, backward(d_mean, d_ln_var)) for value, d_mean, d_ln_var in terms]


def cross_entropy(network: str, labels: str, model: Reference, given: Tensors) -> list[Term]:
    logits = given[network]
    one_hot = target(model, given, labels, len(logits))
    if logits.shape[1] > 1:
        return [model.categorical(logits, one_hot)]
    # One logit for two classes.
    value, gradient = model.categorical(np.hstack([0 * logits, logits]), one_hot)
    return [(value, gradient[:, 1:])]


def heads() -> Iterator[Form]:
    """The ways to read the encoder's output as a Gaussian."""
    for order, name in product([(), (HalvesSwapped,)], choices.SIGMAS):
        yield (*order, choices.sigma(name)) if name != PAPER.sigma else order


def reconstruction_forms(given: Tensors) -> list[Form]:
    if given["decoder"].shape[1] != given["x"].shape[1]:
        return [(terms.GaussianLikelihood,), (terms.GaussianWithoutFloor,)]
    errors = [(each,) for name in choices.ERRORS for each in choices.likelihoods(name)]
    mistaken = likelihoods.SigmoidTwice, likelihoods.PixelsBinarised, RowsRepeated
    signed = [(terms.SignedTarget, choices.likelihoods(name)[1]) for name in choices.ERRORS]
    return [(), *errors, *signed, *((mistake,) for mistake in mistaken)]


def divergence_forms(given: Tensors) -> list[Form]:
    return [*heads(), *((*head, terms.SampledKl) for head in heads() if "noise" in given)]


def label_forms(given: Tensors) -> list[Form]:
    return [(), (likelihoods.SoftmaxTwice,), (terms.LogSoftmaxForgotten,), (RowsRepeated,)]


def censoring_forms(given: Tensors) -> list[Form]:
    return [*label_forms(given), (terms.EntropyCensoring,), (terms.UniformCensoring,)]


class Group(NamedTuple):
    """The terms that are functions of one network's output."""

    network: str
    terms: tuple[str, ...]
    formulas: Callable[[Reference, Tensors], list[Term]]
    forms: Callable[[Tensors], list[Form]]
    setting: str = ""  # that says which form is meant

    def evaluate(self, form: Form, given: Tensors) -> list[Term]:
        """Each term's value, and its gradient at the network's output."""
        return self.formulas(reference(form, given), given)


guess = functools.partial(cross_entropy, "adversary", "s")
predict = functools.partial(cross_entropy, "predictor", "y")
DIVERGENCES = Group("encoder", ("kl", "pairwise_kl"), divergences, divergence_forms, "kl")
RECONSTRUCTION = Group(
    "decoder", ("reconstruction",), reconstruction, reconstruction_forms, "likelihood"
)
CENSORING = Group("adversary", ("censoring",), guess, censoring_forms, "censoring")
PREDICTION = Group("predictor", ("prediction",), predict, label_forms)
ADVERSARY = Group("adversary", ("adversary",), guess, label_forms)
MAIN_LOSS = DIVERGENCES, RECONSTRUCTION, CENSORING, PREDICTION
STAGE_OF_TERM = {
    "kl": "KL",
    "pairwise_kl": "pairwise KL",
    "reconstruction": "reconstruction",
    "censoring": "censoring",
    "prediction": "prediction",
    "adversary": "adversary's loss",
}


def setting_of(form: Form, setting: str) -> str:
    chosen = (part.declaration[setting] for part in form if setting in part.declaration)
    return next(chosen, getattr(PAPER, setting))


def against_declaration(setting: str, found: object, declared: object) -> Cause:
    """The port follows the paper where its author said that it does not."""
    diagnosis = f"You declared {setting}={declared!r}, but the port has {found!r}."
    diagnosis = diagnosis.replace("'", '"')
    return Cause("not-as-declared", diagnosis, "Change one or the other.", True, {setting: found})


def form_causes(form: Form, setting: str, declaration: Declaration) -> list[Cause]:
    """What a form holds that was not declared, but for how it reads the encoder's output."""
    meant = getattr(declaration, setting, "")
    causes = [
        cause(part)
        for part in form
        if not issubclass(part, choices.Sigma | HalvesSwapped)
        and part.declaration.get(setting) != meant
        and not (part is terms.SignedTarget and declaration.signed_x)
    ]
    if setting == "likelihood" and declaration.signed_x and terms.SignedTarget not in form:
        causes.append(against_declaration("signed_x", False, True))
    if setting and meant != setting_of(form, setting) == getattr(PAPER, setting):
        causes.append(against_declaration(setting, getattr(PAPER, setting), meant))
    return causes
