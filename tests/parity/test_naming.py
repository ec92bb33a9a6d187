"""The evidence that a name needs, and what a report says beside the names."""

from types import SimpleNamespace

import numpy as np
import pytest

import parity
from parity.checking.diagnosis import Diagnosis, same_code
from parity.checking.naming import Hypotheses, digits
from parity.checking.simulation import Simulator, simulate
from parity.checking.tolerances import run
from parity.checking.uncatalogued import NoiseSquashed
from parity.mistakes import CATALOGUE, adam, choices, constants
from parity.mistakes.mistake import Mistake

CASE = parity.load_case("wang-full-adversarial-float64")
GOOD, MISTAKES = run(CASE), {mistake.name(): mistake for mistake in CATALOGUE}
NAN = np.nan


def report_on(*names):
    return parity.check(CASE, simulate(CASE, tuple(MISTAKES[name] for name in names)))


@pytest.mark.parametrize(
    ("got", "simulated", "right", "expected"),
    [
        ([11.001], [11], [10], 3),
        ([2.01], [2], [1_002], 2.30103),  # of the tensor, where it is smaller than the effect
        ([0.01], [0], [10], 3),
        ([1_025], [1_025], [1_024], 12.64284),  # as many as rounding leaves: log₁₀(2⁵² / 1025)
        ([13], [11], [10], 0),
        ([10], [10], [10], 0),
        ([1, NAN], [2, NAN], [1, 1], 5),
        ([NAN, NAN], [2, NAN], [1, 1], 0),
        ([NAN, NAN], [NAN, NAN], [1, 1], 0),
    ],
)
def test_the_digits_of_an_effect(got, simulated, right, expected):
    tensors = (np.array(each, float) for each in (got, simulated, right))
    assert digits(*tensors) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("shared", "named"), [(6, True), (4, False)])
def test_a_mistake_needs_five_digits(shared, named):
    name = "step1/main/kl"
    simulated = {name: GOOD[name] + 1}
    answer = {name: simulated[name] + 10.0**-shared}
    hypotheses = Hypotheses(Simulator(CASE), answer, name, ())
    assert hypotheses.convincing(simulated, None) == named
    spoilt = Hypotheses(Simulator(CASE), GOOD | answer, name, ())
    assert not spoilt.convincing(simulated, "step1/main/loss")


@pytest.mark.parametrize(
    ("first", "second", "gap", "same"),
    [
        ("step1/main/grad/encoder/l1/W", "step1/adversary/grad/adversary/l1/W", [], True),
        ("step1/main/m/encoder/l1/W", "step2/adversary/weight/adversary/l1/b", [], True),
        ("step1/main/grad/encoder/l1/W", "step1/main/m/encoder/l1/W", [], False),
        ("step1/main/z", "step2/main/z", [], True),
        ("step1/main/z", "step2/main/kl", [], False),
        ("step1/main/z", "step1/main/kl", ["unseen"], False),
        ("step1/main/z", "step2/main/kl", ["unseen"], True),  # the sampling may lie in the gap
    ],
)
def test_a_name_is_withdrawn_only_if_its_own_part_may_differ_again(first, second, gap, same):
    first, second = (SimpleNamespace(tensor=name, step=name[4]) for name in (first, second))
    later = SimpleNamespace(difference=second, settle=gap)
    assert same_code(CASE, first, later) == same
    assert same_code(SimpleNamespace(settings={"kind": "adam"}), first, later)


def test_the_checklist_tells_right_from_different_and_from_not_seen():
    answer = simulate(CASE, (NoiseSquashed,))
    answer = {n: a for n, a in answer.items() if not n.endswith("/kl") and n != "step2/main/mean"}
    stages = {stage.name: stage for stage in parity.check(CASE, answer).stages}
    said = {name: (stage.status, stage.note) for name, stage in stages.items()}
    assert said["sampling"] == ("different", "") and said["KL"] == ("not seen", "")
    assert said["reconstruction"] == ("right", "") and ("right", "in part") in said.values()


@pytest.mark.parametrize(("left_out", "asked"), [((-2, -1, 1), (-2, -1)), ((1, 2), (1, 2))])
def test_an_unknown_difference_asks_for_the_tensors_next_to_it(left_out, asked):
    order, name = list(CASE.expected), "step1/main/z"
    gone, wanted = ([order[order.index(name) + n] for n in each] for each in (left_out, asked))
    answer = {n: a for n, a in simulate(CASE, (NoiseSquashed,)).items() if n not in gone}
    assert parity.check(CASE, answer).findings[0].settle == wanted


def test_a_sum_over_the_batch_is_inconsistent_only_beside_a_mean():
    alone, both = (
        [cause.inconsistent for finding in report.findings for cause in finding.causes]
        for report in (
            report_on("kl-summed-over-rows"),
            report_on("kl-summed-over-rows", "nll-summed-over-rows"),
        )
    )
    assert alone == [True] and both and not any(both)


def named(report):
    return [(f.stage, [cause.name for cause in f.causes]) for f in report.findings]


@pytest.mark.parametrize(("rate", "names"), [(3e-4, ["learning-rate"]), (3.01e-4, [])])
def test_a_usual_constant_is_named_and_one_beside_it_is_not(rate, names):
    report = parity.check(CASE, simulate(CASE, (constants.LearningRate.at(rate),)))
    assert report.verdict == "fail" and named(report)[0] == ("main update", names)


def test_a_choice_that_was_not_declared_is_recognised():
    report = parity.check(CASE, simulate(CASE, (choices.activation("elu"),)))
    assert [cause.declaration for cause in report.findings[0].causes] == [{"activation": "elu"}]


def test_a_tie_asks_for_the_tensors_that_would_break_it():
    report = parity.check("wang-op-kl-float64", {"unit/value": 20.0})
    case = parity.load_case("wang-op-kl-float64")
    rivals = [simulate(case, (MISTAKES[cause.name],)) for cause in report.findings[0].causes]
    differing = [name for name in case.expected if (rivals[0][name] != rivals[1][name]).any()]
    assert report.findings[0].settle == differing


def test_the_gradient_of_an_unknown_formula_is_not_a_second_finding():
    case = parity.load_case("wang-op-kl-float64")
    answer = {name: np.sqrt(abs(value)) + 1 for name, value in case.expected.items()}
    assert named(parity.check(case, answer)) == [("value", [])]


def test_an_unknown_difference_in_a_stage_that_was_not_supplied_is_found_once():
    answer = simulate(CASE, (NoiseSquashed,))
    kept = {name: value for name, value in answer.items() if name.endswith(("/nll", "/kl"))}
    assert named(parity.check(CASE, kept)) == [("reconstruction", [])]


def test_only_what_has_no_name_counts_against_an_explanation():
    assert Diagnosis([("known", [adam.TorchAdam]), ("not", [])], ()).unnamed() == ["not"]


def test_of_two_explanations_the_one_that_fits_further_is_given():
    """All give the first loss. One then differs at its first update, and one at its last."""

    class Doubled(Mistake):
        def keep(self, key, value):
            return super().keep(key, 2 * value if key == "loss" else value)

    class Early(Doubled):
        def adam_step(self, *given):
            return 2 * super().adam_step(*given)

    class Late(Doubled):
        def adam_step(self, m, v, t, rate):
            return super().adam_step(m, v, t, rate) * (1 + (self.scope.startswith("step3")))

    answer = simulate(CASE, (Doubled,))
    hypotheses = Hypotheses(Simulator(CASE), answer, "step1/main/loss", ())
    hypotheses.__dict__["convincing"] = lambda *_: True
    assert hypotheses.best([Early, Late]) == [Late]
    assert hypotheses.best([Late, Doubled]) == [Doubled]
