"""`check_loss`, on losses written with SciPy."""

import numpy as np
import pytest
from scipy.special import log_expit, log_softmax

import parity

SMALL = {"pixels": 13, "latent": 5, "classes": 4}


def kl(mean, ln_var):
    return 0.5 * (mean**2 + np.exp(ln_var) - 1 - ln_var)


def nll(logits, x):
    return -x * log_expit(logits) - (1 - x) * log_expit(-logits)


def cross_entropy(logits, s):
    return -log_softmax(logits, axis=1)[np.arange(len(s)), s].mean()


def whole(logits, x, mean, ln_var, adversary_logits, s):
    elbo = nll(logits, x).sum(1).mean() + 2 * kl(mean, ln_var).sum(1).mean()
    return elbo - 20 * cross_entropy(adversary_logits, s)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_right_loss_passes_whole_or_term_by_term(dtype):
    assert parity.check_loss(whole, gamma=2, lambda_=20, dtype=dtype).verdict == "pass"
    assert parity.check_loss(lambda mean, ln_var: kl(mean, ln_var).sum(1).mean(), dtype=dtype)


def with_epsilon(probabilities, x):
    on, off = np.log(probabilities + 1e-7), np.log(1 - probabilities + 1e-7)
    return -(x * on + (1 - x) * off).sum(1).mean()


@pytest.mark.parametrize(
    ("function", "options", "told"),
    [
        (
            lambda logits, x, mean, ln_var: nll(logits, x).mean() + kl(mean, ln_var).mean(),
            {},
            ["[nll-averaged-over-pixels]", "[kl-averaged-over-dimensions]"],
        ),
        (lambda logits, x: nll(logits, x).sum(), {}, ["[nll-summed-over-rows]"]),
        (with_epsilon, {}, ["log(p + 1e-07)"]),
        (lambda mean, ln_var: kl(mean, ln_var.clip(-30)).sum(1).mean(), {}, ["below at -30."]),
        (whole, {"gamma": 2, "lambda_": 3}, ["Lambda is 20."]),
        (whole, {"gamma": 2, "lambda_": -20}, ["[adversary-sign-flipped]"]),
        (lambda logits, x: np.square(logits - x).sum(), {}, ["No catalogued mistake"]),
        (lambda logits, x: nll(logits, x).sum(1), {}, ["wrong shape: (7,), not ()"]),
    ],
)
def test_a_wrong_loss_is_told_why(function, options, told):
    report = parity.check_loss(function, **SMALL, **options)
    assert report.verdict == "fail" and all(text in str(report) for text in told), str(report)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda mean, logvar: 0, "did you mean ln_var"), (lambda x: 0, "both logits and x")],
)
def test_arguments_that_cannot_be_supplied_are_refused(function, message):
    with pytest.raises(parity.ParityError, match=message):
        parity.check_loss(function)
