"""Verdicts, the first difference, and diagnoses."""

import json
import re

import h5py
import numpy as np
import pytest

import parity
from parity.checking.simulation import simulate
from parity.checking.tolerances import run
from parity.checking.uncatalogued import Softsign
from parity.mistakes import adam, adversary, choices, likelihoods, posterior
from parity.reference.model import Reference

CASE = parity.load_case("wang-full-adversarial-float64")
GOOD = run(CASE)


def findings(answer, case=CASE):
    return [
        (finding.difference.tensor, [cause.name for cause in finding.causes])
        for finding in parity.check(case, answer).findings
    ]


def losses_of(answer):
    return {name: value for name, value in answer.items() if name.endswith("/loss")}


def test_a_correct_answer_passes_as_a_mapping_npz_or_hdf5(tmp_path):
    np.savez(tmp_path / "answer.npz", **GOOD)
    with h5py.File(tmp_path / "answer.h5", "w") as file:
        file.update({name: np.atleast_1d(value) for name, value in GOOD.items()})
    for answer in (GOOD, tmp_path / "answer.npz", str(tmp_path / "answer.h5")):
        report = parity.check(CASE.name, answer)
        assert (report.verdict, report.compared) == ("pass", len(CASE.expected))


def test_the_report_gives_the_earliest_tensor_and_its_worst_element():
    name, wrong = "step2/main/z", dict(reversed(GOOD.items()))
    wrong[name] = GOOD[name].copy()
    wrong[name][0, 0] += 1e-6
    wrong[name][7, 2] += 1e-3
    wrong["step3/main/loss"] = GOOD["step3/main/loss"] + 5
    report = parity.check(CASE, wrong)
    d, later = (finding.difference for finding in report.findings)
    assert (d.tensor, d.step, d.index, d.elements_wrong) == (name, 2, (7, 2), 2)
    assert (d.got, d.expected) == (wrong[name][7, 2], CASE.expected[name][7, 2])
    assert d.tolerance == CASE.tolerances[name]
    assert not report.findings[0].causes and later.tensor == "step3/main/loss"


@pytest.mark.parametrize(("factor", "verdict"), [(0.9, "pass"), (1.1, "fail")])
def test_the_stated_tolerance_is_the_boundary(factor, verdict):
    name = "step1/main/kl"
    moved = CASE.expected[name] + factor * CASE.tolerances[name]
    assert parity.check(CASE, GOOD | {name: moved}).verdict == verdict


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_never_pass(value):
    report = parity.check(CASE, GOOD | {"step3/adversary/loss": value})
    assert report.verdict == "fail" and "NaN" in str(report)
    parsed = json.loads(json.dumps(report.as_json(), allow_nan=False))
    assert parsed["findings"][0]["difference"]["got"] == str(value)


def test_a_partial_answer_is_not_a_pass():
    report = parity.check(CASE, losses_of(GOOD))
    assert report.verdict == "partial" and not report
    assert len(report.missing) == len(GOOD) - 6 and "main/z" in str(report)
    assert report.verdict == "partial", "printing a report must not change it"
    assert report.acceptable(allow_partial=True)


def test_an_empty_answer_fails_even_where_partial_ones_are_allowed():
    report = parity.check(CASE, {})
    assert not report.acceptable(allow_partial=True) and "empty" in str(report)


def test_only_a_pass_ends_with_what_was_not_judged():
    assert str(parity.check(CASE, GOOD)).splitlines()[1].startswith("  not judged: ")
    assert "not judged" not in str(parity.check(CASE, losses_of(GOOD)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step1/main/weight/encoder/l1/W": np.zeros((12, 5))}, "l1/W.*transposed"),
        ({"step1/main/z": np.zeros((3, 6, 4))}, r"main/z.*\(3, 6, 4\).*\(18, 4\)"),
        ({"step1/main/lnvar": np.zeros(1)}, "lnvar.*step1/main/ln_var"),
    ],
)
def test_misfits_are_explained(change, message):
    report = parity.check(CASE, GOOD | change)
    assert report.verdict == "fail" and re.search(message, str(report))


def test_an_adversary_in_a_turn_that_has_none_is_explained():
    report = parity.check("wang-full-baseline-float64", {"step1/main/adversary/l1": 0})
    assert re.search("adversary/l1.*main turn", report.problems[0])


def test_a_transposed_square_weight_is_recognised_by_its_values():
    case, name = parity.load_case("wang-resumed-float32"), "step1/main/weight/encoder/l2/W"
    assert "transpose" in str(parity.check(case, {name: case.expected[name].T}))


def test_single_precision_in_a_float64_case_is_pointed_out():
    single = run(parity.load_case("wang-full-adversarial-float32"))
    report = parity.check(CASE, single)
    assert "single precision" in str(report)
    assert not any(finding.causes for finding in report.findings)


def test_objects_are_refused_and_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.savez(tmp_path / "answer.npz", loss=np.array([Trap()]))
    with pytest.raises(parity.ParityError, match="answer.npz"):
        parity.check(CASE, tmp_path / "answer.npz")
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(parity.ParityError, match="step1/main/loss"):
        parity.check(CASE, {"step1/main/loss": "1.5"})


def test_several_mistakes_are_named_in_turn():
    made = (adam.TorchAdam, likelihoods.NllAveragedOverPixels, posterior.KlNotHalved)
    assert findings(simulate(CASE, made)) == [
        ("step1/main/kl", ["kl-not-halved"]),
        ("step1/main/decoder/nll", ["nll-averaged-over-pixels"]),
        ("step1/main/weight/decoder/l2/W", ["torch-adam"]),
    ]


def test_a_mistake_is_named_from_the_losses_alone():
    answer = losses_of(simulate(CASE, (adam.TorchAdam,)))
    assert findings(answer) == [("step2/main/loss", ["torch-adam"])]


class KlTooLarge(Reference):
    def kl(self, mean, ln_var):
        return tuple(2.01 * part for part in super().kl(mean, ln_var))


class UnusualEpsilon(Reference):
    def adam_step(self, m, v, t, rate):
        return super().adam_step(m, v, t, rate) * (np.sqrt(v) + 1e-8) / (np.sqrt(v) + 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_near_miss_of_a_known_mistake_does_not_get_its_name(dtype):
    case = parity.load_case(f"wang-full-adversarial-{dtype}")
    assert findings(run(case, KlTooLarge), case) == [("step1/main/kl", [])]
    (finding,) = parity.check(case, run(case, UnusualEpsilon)).findings
    (cause,) = finding.causes
    assert cause.name == "adam-epsilon" and "1e-06" in cause.diagnosis


class L2Decay(Reference):
    def adam(self, weight, gradient, *state):
        return super().adam(weight, gradient + 0.01 * weight, *state)


def test_losses_that_fit_two_mistakes_get_both_and_what_to_supply():
    case = parity.load_case("wang-full-adversarial-float32")
    whole = run(case, L2Decay)
    report = parity.check(case, {n: a for n, a in whole.items() if n.endswith("main/loss")})
    assert [c.name for c in report.findings[0].causes] == ["decay-in-adam", "decay-in-gradients"]
    assert any("/grad/" in name for name in report.findings[0].settle)
    (cause,) = parity.check(case, whole).findings[0].causes
    assert cause.name == "decay-in-adam" and "0.01" in cause.diagnosis


def test_a_clamped_log_variance_passes_ordinary_cases_but_not_extreme_ones():
    class Clamped(Reference):
        def split(self, output):
            mean, ln_var, backward = super().split(output)
            inside = abs(ln_var) < 10
            return mean, ln_var.clip(-10, 10), lambda a, b: backward(a, b * inside)

    assert parity.check(CASE, run(CASE, Clamped))
    for extreme, told in ("narrow", r"-10\b.*floor"), ("wide", r" 10\b.*ceiling"):
        case = parity.load_case(f"wang-extreme-{extreme}-float32")
        assert re.search(told, str(parity.check(case, run(case, Clamped))))


@pytest.mark.parametrize(
    ("name", "factor"),
    [("adversary/grad/adversary/l1/W", 20), ("main/loss", 3), ("main/z", -0.37)],
)
def test_a_constant_multiple_is_pointed_out(name, factor):
    name = f"step1/{name}"
    report = parity.check(CASE, GOOD | {name: factor * GOOD[name]})
    assert f" {factor} " in report.findings[0].hint


def test_precision_is_suspected_for_rounded_products_and_not_for_an_optimiser():
    class HalfProducts(Reference):
        def linear(self, name, x):
            return super().linear(name, x.astype("float16").astype(x.dtype))

    class Nesterov(Reference):
        def adam_step(self, m, v, t, rate):
            return super().adam_step(m, v, t, rate) + 1e-6 * m**2

    assert "TF32" in str(parity.check(CASE, run(CASE, HalfProducts)))
    for answer in run(CASE, Nesterov), losses_of(run(CASE, Nesterov)):
        report = parity.check(CASE, answer)
        assert report.verdict == "fail" and "precision" not in str(report)


def test_an_error_that_does_not_follow_from_an_unknown_one_is_not_folded():
    assert findings(run(CASE, type("Port", (KlTooLarge, likelihoods.SigmoidTwice), {}))) == [
        ("step1/main/kl", []),
        ("step1/main/decoder/nll", ["sigmoid-twice"]),
    ]


def test_two_mistakes_that_first_show_in_one_tensor_ask_for_those_that_part_them():
    made = (likelihoods.NllAveragedOverPixels, posterior.KlAveragedOverDimensions)
    first = parity.check(CASE, losses_of(simulate(CASE, made))).findings[0]
    assert not first.causes and {"step1/main/kl", "step1/main/decoder/nll"} <= set(first.settle)


def test_mistakes_behind_an_unknown_one_are_named_and_the_rest_is_judged():
    made = adam.TorchAdam, adversary.AdversarySignFlipped, posterior.MeanAndDeviationSwapped
    whole = simulate(CASE, (*made, Softsign))
    report = parity.check(CASE, {n: a for n, a in whole.items() if not n.endswith("/input")})
    assert [(f.stage, [cause.name for cause in f.causes]) for f in report.findings] == [
        ("activations", []),
        ("sampling", ["mean-and-deviation-swapped"]),
        ("main loss", ["adversary-sign-flipped"]),
        ("main update", ["torch-adam"]),
    ]
    statuses = {stage.name: stage.status for stage in report.stages}
    assert (statuses["KL"], statuses["reconstruction"], statuses["layers"]) == ("right",) * 3
    assert statuses["decoder's input"] == "not seen"
    assert report.declaration == {"optimiser": "torch_adam"}
    assert [f.causes[0].inconsistent for f in report.findings[1:]] == [True, True, False]


def test_declared_choices_pass_and_do_not_excuse_a_mistake():
    class LogDeviationHead(Reference):
        def split(self, output):
            mean, head, backward = super().split(output)
            return mean, 2 * head, lambda d_mean, d_ln_var: backward(d_mean, 2 * d_ln_var)

    def answer(*mistakes):
        whole = run(CASE, LogDeviationHead, (choices.Sgd, *mistakes))
        return {n: a for n, a in whole.items() if not re.search("/(ln_var|m/|v/)", n)}

    declaration = parity.check(CASE, answer()).declaration
    assert declaration == {"sigma": "log_deviation", "optimiser": "SGD"}
    assert parity.check(CASE, answer(), **declaration).verdict == "partial"
    (finding,) = parity.check(CASE, answer(likelihoods.SigmoidTwice), **declaration).findings
    assert finding.causes[0].name == "sigmoid-twice"


@pytest.mark.parametrize(("sign", "names"), [(1, ["epsilon-on-variance"]), (-1, [])])
def test_a_guard_on_the_variance_is_not_taken_for_rounding(sign, names):
    case = parity.load_case("moyer-op-kl-matrix-float64")
    mean, var = case.inputs["ordinary/mean"], np.exp(case.inputs["ordinary/ln_var"]) + 1e-8
    ratio, distance = var[:, None] / var, (mean[:, None] - mean) ** 2 / var
    matrix = (ratio + distance - 1 - sign * np.log(ratio)).sum(2) / 2
    assert findings({"ordinary/value": matrix}, case) == [("ordinary/value", names)]


def test_mistakes_that_the_answer_cannot_tell_apart_are_all_given():
    report = parity.check("wang-op-kl-float64", {"unit/value": 20.0})  # two rows of 10 each
    names = [cause.name for cause in report.findings[0].causes]
    assert names == ["kl-summed-over-rows", "kl-not-halved"]


def test_constant_weights_are_no_initialisation():
    case = parity.load_case("wang-initialisation")
    zeros = {name: 0 * weight for name, weight in run(case).items()}
    assert findings(zeros, case) == [("encoder/l1/W/std", [])]
