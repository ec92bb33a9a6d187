"""The catalogue, and the evidence for the tolerances."""

import json
import re
from dataclasses import replace
from functools import partial

import pytest

import parity
from parity import cli
from parity.checking.diagnosis import Search
from parity.checking.selftest import Outcome, selftest, try_behind, try_mistakes
from parity.checking.simulation import Simulator
from parity.checking.uncatalogued import Softsign
from parity.mistakes import CATALOGUE, CONSTANTS
from parity.mistakes.posterior import KlNotHalved


@pytest.mark.slow
def test_most_mistakes_are_caught_and_named_in_a_single_float32_case():
    outcomes = try_mistakes([parity.load_case("wang-full-adversarial-float32")], thorough="^$")
    caught = [outcome for outcome in outcomes if outcome.cases]
    assert len(caught) >= 25
    assert all(outcome.named_alone for outcome in caught)


@pytest.mark.parametrize(
    ("factor", "fault"), [(1e12, "kl-not-halved.*float32"), (1e-9, ".*jittered: FAIL")]
)
def test_selftest_fails_if_tolerances_are_too_loose_or_too_tight(factor, fault):
    case = parity.load_case("wang-op-kl-float32")
    tolerances = {name: factor * tolerance for name, tolerance in case.tolerances.items()}
    evidence = selftest([replace(case, tolerances=tolerances)], frameworks=())
    assert any(re.match(fault, line) for line in evidence.faults)


def test_selftest_fails_if_a_mistake_that_is_left_out_gets_anothers_name(monkeypatch):
    def wrongly_named():
        outcomes = try_mistakes([parity.load_case("wang-op-kl-float32")])
        return [fault for o in outcomes for fault in o.faults if "left out" in fault]

    assert not wrongly_named()
    monkeypatch.setattr("parity.checking.diagnosis.same_code", lambda *_: False)
    assert "kl-not-halved" in wrongly_named()[0]


def test_selftest_fails_if_a_mistake_goes_unnamed_in_a_whole_answer(monkeypatch):
    monkeypatch.setattr("parity.checking.naming.DIGITS", 1_000)
    outcomes = try_mistakes([parity.load_case("wang-op-kl-float32")], thorough="^$")
    assert any("wang-op-kl" in fault for o in outcomes for fault in o.faults)


def test_selftest_fails_if_an_uncatalogued_difference_hides_a_mistake(monkeypatch):
    simulator = Simulator(parity.load_case("wang-full-adversarial-float32"))

    def outcome():
        try_behind(simulator, KlNotHalved, Softsign, result := Outcome("kl-not-halved"))
        return result

    assert (outcome().found_behind, outcome().faults) == (1, [])
    monkeypatch.setattr(Search, "skipping", lambda search, _: replace(search, findings_left=0))
    assert "softsign" in outcome().faults[0]


@pytest.mark.slow
def test_selftest_passes(capsys, monkeypatch):
    # test_ports.py gives JAX, which compiles for long, the same cases.
    monkeypatch.setattr(cli, "selftest", partial(selftest, frameworks=["torch"]))
    status = cli.main(["selftest", "--json"])
    evidence = json.loads(capsys.readouterr().out)
    assert not [fault for o in evidence["correct"] + evidence["mistaken"] for fault in o["faults"]]
    assert sum(outcome["found_behind"] for outcome in evidence["mistaken"]) >= 70
    assert status == 0 and len(evidence["mistaken"]) == len(CATALOGUE) + len(CONSTANTS)
