"""`check_loss`, on losses written with SciPy."""

import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax, softmax
from scipy.stats import norm

import parity

SMALL = {"pixels": 13, "latent": 5, "classes": 4}


def kl(mean, ln_var):
    return 0.5 * (mean**2 + np.exp(ln_var) - 1 - ln_var)


def pairwise_kl(mean, ln_var, guard=0):
    var = np.exp(ln_var) + guard
    ratio, distance = var[:, None] / var, (mean[:, None] - mean) ** 2 / var
    return (0.5 * (ratio + distance - 1 - np.log(ratio))).sum(2)


def nll(logits, x):
    return -x * log_expit(logits) - (1 - x) * log_expit(-logits)


def per_row(elements):
    return elements.sum(1).mean()


def cross_entropy(logits, s):
    return -log_softmax(logits, axis=1)[np.arange(len(s)), s].mean()


def whole(logits, x, mean, ln_var, adversary_logits, s):
    elbo = per_row(nll(logits, x)) + 2 * per_row(kl(mean, ln_var))
    return elbo - 20 * cross_entropy(adversary_logits, s)


def invariant(logits, x, mean, ln_var, guard=0):
    pairs = pairwise_kl(mean, ln_var, guard).mean()
    return per_row(kl(mean, ln_var)) + 0.7 * pairs + 1.7 * per_row(nll(logits, x))


def vib(logits, x, mean, ln_var, predictor_logits, y):
    pairs = pairwise_kl(mean, ln_var).mean()
    return cross_entropy(predictor_logits, y) + 0.5 * pairs + 0.3 * per_row(nll(logits, x))


def gaussian(logits, x):
    mean, ln_var = np.hsplit(logits, 2)
    return -per_row(norm.logpdf(x, mean, np.exp(ln_var / 2)))


def named(report):
    return [" or ".join(cause.name for cause in finding.causes) for finding in report.findings]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("function", "declaration"),
    [
        (whole, {"gamma": 2, "lambda_": 20}),
        (lambda mean, ln_var: per_row(kl(mean, ln_var)), {}),
        (invariant, {"method": "invariant", "lambda_": 0.7}),
        (vib, {"method": "vib", "lambda_": 0.3, "beta": 0.2}),
        (gaussian, {"likelihood": "gaussian_without_floor"}),
    ],
)
def test_a_right_loss_passes(function, declaration, dtype):
    report = parity.check_loss(function, dtype=dtype, **declaration)
    assert report.verdict == "pass" and report.worst < 0.1, str(report)


def with_epsilon(probabilities, x):
    return -per_row(x * np.log(probabilities + 1e-7) + (1 - x) * np.log(1 - probabilities + 1e-7))


def entropy(adversary_logits, s):
    return per_row(softmax(adversary_logits, axis=1) * log_softmax(adversary_logits, axis=1))


@pytest.mark.parametrize(
    ("function", "options", "names", "told"),
    [
        (
            lambda logits, x, mean, ln_var: nll(logits, x).mean() + kl(mean, ln_var).mean(),
            {},
            ["kl-averaged-over-dimensions", "nll-averaged-over-pixels"],
            'reduction={"kl": "mean"',
        ),
        (
            lambda logits, x, mean, ln_var: nll(logits, x).sum() + kl(mean, ln_var).sum(),
            {},
            ["kl-summed-over-rows", "nll-summed-over-rows"],
            'reduction={"kl": "sum"',
        ),
        (
            lambda logits, x, mean, ln_var: (nll(logits, x).sum() + kl(mean, ln_var).sum()) / 16,
            {},
            ["kl-summed-over-rows", "kl-weight", "nll-summed-over-rows", "reconstruction-weight"],
            "gamma=0.0625",
        ),
        (with_epsilon, {"dtype": "float32"}, ["large-values"], "logits"),
        (
            lambda mean, ln_var: per_row(kl(mean, ln_var.clip(-30, 10))),
            {},
            ["large-values", "large-values"],
            "clamp",
        ),
        (whole, {"gamma": 2, "lambda_": 3}, ["censoring-weight"], "lambda_=20"),
        (lambda logits, x: per_row(np.square(logits - x)), {}, ["squared-error"], "squared_error"),
        (lambda mean, ln_var: per_row(kl(mean, 2 * ln_var)), {}, ["log-deviation-head"], "sigma="),
        (lambda mean, ln_var: per_row(kl(mean, ln_var) + 0.5), {}, ["constant-in-loss"], " 2.5 "),
        (entropy, {"lambda_": 1}, ["entropy-censoring"], 'censoring="entropy"'),
        (
            lambda logits, x, mean, ln_var: invariant(logits, x, mean, ln_var, 1e-8),
            {"method": "invariant", "lambda_": 0.7, "dtype": "float32"},
            ["large-values"],
            "pairwise KL",
        ),
    ],
)
def test_a_choice_is_named_with_the_declaration_that_accepts_it(function, options, names, told):
    report = parity.check_loss(function, **SMALL, **options)
    assert (report.verdict, named(report)) == ("fail", names) and told in str(report)
    assert not any(finding.causes[0].inconsistent for finding in report.findings)
    assert parity.check_loss(function, **SMALL, **options | report.declaration)


@pytest.mark.parametrize(
    ("function", "options", "names"),
    [
        (whole, {"gamma": 2, "lambda_": -20}, ["adversary-sign-flipped"]),
        (lambda logits, x: per_row(nll(expit(logits), x)), {}, ["sigmoid-twice"]),
        (lambda mean, ln_var: 0 * per_row(kl(mean, ln_var)), {}, ["kl-missing"]),
        (
            lambda logits, x, mean, ln_var: per_row(nll(logits, x)) + kl(mean, ln_var).sum(),
            {},
            ["kl-summed-over-rows"],
        ),
    ],
)
def test_a_mistake_is_named_and_no_declaration_is_offered(function, options, names):
    report = parity.check_loss(function, **SMALL, **options)
    assert (named(report), report.declaration) == (names, {})
    assert report.findings[0].causes[0].inconsistent


@pytest.mark.parametrize(("sign", "names"), [(1, [""]), (-1, ["kl-sign-flipped", ""])])
def test_an_unknown_term_hides_no_other(sign, names):
    def loss(logits, x, mean, ln_var):
        return np.abs(logits - x).sum() ** 0.5 + sign * per_row(kl(mean, ln_var))

    report = parity.check_loss(loss, **SMALL)
    assert named(report) == names
    statuses = {stage.name: stage.status for stage in report.stages}
    assert (statuses["reconstruction"], statuses["sum of the terms"]) == ("different", "not seen")
    assert statuses["KL"] == ("right" if sign == 1 else "different")


@pytest.mark.parametrize(
    "divergence",
    [
        lambda mean, ln_var: abs(per_row(kl(mean, ln_var)) - 25),  # -KL while the KL is small
        lambda mean, ln_var: per_row(np.maximum(kl(mean, ln_var), 0.1)),
        lambda mean, ln_var: per_row(kl(mean, ln_var) + 1e-6 * ln_var**2),
    ],
)
def test_what_only_resembles_a_known_mistake_gets_no_name(divergence):
    assert named(parity.check_loss(divergence, **SMALL)) == [""]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("guard", [1e-5, 1e-7, 1e-12])
def test_an_epsilon_in_the_logarithm_never_passes(guard, dtype):
    def loss(probabilities, x):
        return -per_row(
            x * np.log(probabilities + guard) + (1 - x) * np.log(1 - probabilities + guard)
        )

    assert parity.check_loss(loss, dtype=dtype, **SMALL).verdict == "fail"


def test_a_term_too_faint_to_measure_is_not_called_missing():
    def loss(logits, x, mean, ln_var):
        return per_row(nll(logits, x)) + 1e-4 * per_row(kl(mean, ln_var))

    assert named(parity.check_loss(loss, dtype="float32")) == [""]
    assert parity.check_loss(loss).declaration == {"gamma": 1e-4}


def test_a_weight_that_is_not_round_is_one_finding():
    report = parity.check_loss(lambda mean, ln_var: per_row(kl(mean, ln_var)) / 750, latent=3)
    assert named(report) == ["kl-weight"]
    assert report.declaration == {"gamma": pytest.approx(1 / 750, rel=1e-11)}


@pytest.mark.parametrize("deviation", [0.15, 0.3, 0.6])
def test_a_weight_that_is_not_round_passes_with_room_once_declared(deviation):
    def loss(logits, x):
        return -per_row(norm.logpdf(x, logits, deviation))

    report = parity.check_loss(loss, **SMALL)
    assert named(report) == ["squared-error", "reconstruction-weight", "constant-in-loss"]
    assert report.declaration["weights"]["reconstruction"] == pytest.approx(
        0.5 / deviation**2, rel=1e-11
    )
    declared = parity.check_loss(loss, **SMALL, **report.declaration)
    assert declared and declared.worst < 0.1


@pytest.mark.parametrize("floor", [0.002, 0.02])
def test_few_free_bits_are_seen(floor):
    def loss(mean, ln_var):
        return np.maximum(kl(mean, ln_var).mean(0), floor).sum()

    report = parity.check_loss(loss, extremes=False, **SMALL)
    assert report.differing == ["KL"] and "free bits" in str(report)


@pytest.mark.parametrize(
    ("loss", "told"),
    [
        (lambda mean, ln_var: per_row(kl(mean, 2 * np.log(ln_var))), "softplus"),
        (lambda logits, x: per_row((expit(logits) - x) ** 2), "sigmoid"),
    ],
)
def test_a_cure_also_removes_what_bounds_the_output(loss, told):
    assert told in parity.check_loss(loss, **SMALL).findings[0].causes[0].cure


def test_a_loss_that_raises_at_extreme_values_is_told_so():
    def loss(mean, ln_var):
        assert ln_var.max() < 20
        return per_row(kl(mean, ln_var))

    (finding,) = parity.check_loss(loss).findings
    assert finding.stage == "extreme values" and "KL" in finding.causes[0].diagnosis


def test_a_loss_that_is_not_a_number_fails():
    report = parity.check_loss(lambda logits, x: nll(logits, x).sum(1), **SMALL)
    assert report.verdict == "fail" and "(7,)" in str(report)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda mean, logvar: 0, {}, "logvar.*ln_var"),
        (lambda x: 0, {}, "logits.* x"),
        (lambda logits, x: None, {}, "object"),
        (lambda logits, x: x.reshape(100, 784).sum(), {}, "7 .*batch_size"),
        (whole, {"lamda_": 1}, "lamda_.*lambda_"),
        (whole, {"sigma": "std"}, "sigma.*log_variance"),
        (whole, {"reduction": {"nll": "sum"}}, "reduction.*reconstruction"),
        (whole, {"batch_size": 1}, "batch_size.* 2"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(function, options, message):
    with pytest.raises(parity.ParityError, match=message):
        parity.check_loss(function, **options)
