"""The forms that each term of a loss may take, as changes to the reference."""

import functools
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from parity.checking.declaration import Declaration
from parity.checking.findings import Cause, cause
from parity.checking.simulation import Mistakes
from parity.mistakes import choices, likelihoods
from parity.mistakes.layers import RowsRepeated
from parity.mistakes.mistake import Mistake
from parity.mistakes.posterior import HalvesSwapped
from parity.reference.model import Reference
from parity.reference.operations import Array, Tensors, Term, row_mean

# A form changes these settings by the declarations of its parts. The rest are the paper's.
Form = Mistakes
PAPER = Declaration()


class SampledKl(Mistake):
    """The KL is estimated from the sample, as log q(z) - log p(z)."""

    cure, declaration = "Use the closed form.", {"kl": "sampled"}

    def kl(self, mean: Array, ln_var: Array) -> Term:
        noise = self.inputs["noise"]
        offset = np.exp(ln_var / 2) * noise
        z = mean + offset
        parts = (z**2 - noise**2 - ln_var) / 2, z, (z * offset - 1) / 2
        return row_mean(*(part.mean(axis=0) for part in parts))


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


class EntropyCensoring(Mistake):
    """The encoder maximises the entropy of the adversary's guess."""

    cure, declaration = "Maximise its cross-entropy with the labels.", {"censoring": "entropy"}

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        log_p = log_softmax(logits)
        parts = -np.exp(log_p) * log_p
        return row_mean(parts, parts - np.exp(log_p) * parts.sum(axis=1, keepdims=True))


class UniformCensoring(Mistake):
    """The encoder minimises the adversary's cross-entropy with a uniform target."""

    cure, declaration = EntropyCensoring.cure, {"censoring": "uniform"}

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        return super().categorical(logits, np.full_like(one_hot, -1 / one_hot.shape[1]))


class LogSoftmaxForgotten(Mistake):
    """Logits are passed to a loss that expects log-probabilities, such as nll_loss."""

    cure, inconsistent = "Use cross_entropy, or end the network with a log_softmax.", True

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        return row_mean(-one_hot * logits, -one_hot)


class SignedTarget(Mistake):
    """The decoder's output is compared with 2 x - 1."""

    cure, declaration = "Compare it with x.", {"signed_x": True}

    def bernoulli(self, logits: Array, x: Array) -> Term:
        return super().bernoulli(logits, 2 * x - 1)


class GaussianLikelihood(Mistake):
    """The likelihood is Gaussian, with variance 0.01 + exp(raw)."""

    cure, declaration = "Use the Bernoulli likelihood.", {"likelihood": "gaussian"}


class GaussianWithoutFloor(Mistake):
    """The likelihood is Gaussian, with a log-variance for each column."""

    cure, declaration = GaussianLikelihood.cure, {"likelihood": "gaussian_without_floor"}
    variance_floor = 0.0


# A sampled KL divides z - mean by sigma, which rounding leaves little of at the extremes. A
# Gaussian's outputs are no logits, and a log-variance of 1000 overflows in any port.
ORDINARY_ONLY = {SampledKl, GaussianLikelihood, GaussianWithoutFloor}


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
        return [(GaussianLikelihood,), (GaussianWithoutFloor,)]
    errors = [(each,) for name in choices.ERRORS for each in choices.likelihoods(name)]
    mistaken = likelihoods.SigmoidTwice, likelihoods.PixelsBinarised, RowsRepeated
    signed = [(SignedTarget, choices.likelihoods(name)[1]) for name in choices.ERRORS]
    return [(), *errors, *signed, *((mistake,) for mistake in mistaken)]


def divergence_forms(given: Tensors) -> list[Form]:
    return [*heads(), *((*head, SampledKl) for head in heads() if "noise" in given)]


def label_forms(given: Tensors) -> list[Form]:
    return [(), (likelihoods.SoftmaxTwice,), (LogSoftmaxForgotten,), (RowsRepeated,)]


def censoring_forms(given: Tensors) -> list[Form]:
    return [*label_forms(given), (EntropyCensoring,), (UniformCensoring,)]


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


def reads_log_variance(form: Form) -> bool:
    return setting_of(form, "sigma") == PAPER.sigma and HalvesSwapped not in form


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
        and not (part is SignedTarget and declaration.signed_x)
    ]
    if setting == "likelihood" and declaration.signed_x and SignedTarget not in form:
        causes.append(against_declaration("signed_x", False, True))
    if setting and meant != setting_of(form, setting) == getattr(PAPER, setting):
        causes.append(against_declaration(setting, getattr(PAPER, setting), meant))
    return causes
