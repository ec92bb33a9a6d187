"""The parts of a search, each with its neighbours' results given."""

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from chainer_acvae import AcvaeError
from chainer_acvae.auditing import training, trees
from chainer_acvae.auditing.bound import Bound
from chainer_acvae.auditing.quick import LeakAndKept
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import Config
from chainer_acvae.data import Column, Dataset, Schema, Split
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.tuning import baselines, plan, search, trial
from chainer_acvae.tuning.limit import Limit
from chainer_acvae.tuning.trial import Candidate

GROUP, AGE = Column("group", "categorical", ("0", "1")), Column("age", "gaussian")
TARGET, FEATURES = Column("y", "categorical", ("0", "1")), (Column("x", "gaussian"),) * 5


def people(train=512, test=200, nuisances=(GROUP,), target=TARGET):
    """The nuisances shift the first feature, and a group also widens it. It decides the target."""
    rng, rows = np.random.default_rng(0), train + test
    x, s = rng.standard_normal((rows, 5)), []
    for column in nuisances:
        if column.continuous:
            s.append(5 + rng.standard_normal(rows))
        else:
            s.append(np.arange(rows) % len(column.categories) * 1.0)
        x[:, 0] = x[:, 0] * (1 if column.continuous else 1 + s[-1]) + 2 * s[-1]
    y = (x[:, :1] > np.median(x[:, 0])) * 1.0 if target else None
    split = Split(x, np.column_stack(s), y)
    schema = Schema(nuisances[0], target, FEATURES, other_nuisances=nuisances[1:])
    return Dataset(schema, split[:train], split[train:])


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize(
    ("target", "methods", "latents"),
    [
        (TARGET, ["vib"] * 4 + ["xie", "vfae", "vib", "xie"], [8] * 6 + [2, 1]),
        (None, ["censored"] * 3 + ["invariant", "censored"], [5] * 4 + [2]),
    ],
)
def test_the_plan_has_small_codes_and_a_blind_one_encodes_without_the_nuisance(
    blind, target, methods, latents
):
    dataset = people(target=target)
    trials = plan.trials(Config(data="rows.csv", nuisance="group", seed=7), dataset, 41, blind)
    assert [(each.method, each.latent) for each in trials] == [*zip(methods, latents, strict=True)]
    assert {(each.seed, each.validation, each.epochs) for each in trials} == {(7, True, 11)}
    assert any(each.cond == "full" for each in trials) != blind
    assert "flow" in plan.maps(trials[0], people(2_000, 10), False)
    maps = ("none", *["sparing"] * bool(target), "linear", "quantile")
    assert plan.maps(trials[-1], dataset, blind) == (("none",) if blind else maps)


def test_the_standardised_baseline_takes_out_each_nuisance_by_the_training_rows():
    dataset = people(4_000, 2_000, (AGE, GROUP), None)
    dataset.test.x[:, 1] += 3
    found = baselines.baselines(dataset, 0, False)
    assert list(found) == [baselines.RAW, baselines.STANDARDISED]
    np.testing.assert_array_equal(found[baselines.RAW].test, dataset.test.x)
    held, (age, group) = found[baselines.STANDARDISED].test, dataset.test.s.T
    for own in held[group == 0], held[group == 1]:
        assert own[:, :2].mean(axis=0) == pytest.approx([0, 3], abs=0.15)
        assert own[:, :2].std(axis=0) == pytest.approx([1, 1], abs=0.15)
    assert abs(np.corrcoef(held[:, 0], age)[0, 1]) < 0.3


def test_the_prediction_baseline_predicts_and_its_quantile_is_even_in_each_group(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 10)
    monkeypatch.setattr(trees, "MAX_ROUNDS", 40)
    dataset = people(1_000, 1_000)
    found, y, group = baselines.baselines(dataset, 0, False), dataset.test.y, dataset.test.s
    assert ((found[baselines.PREDICTION].test > 0) == y).mean() > 0.98
    for own in (group == number for number in (0, 1)):
        quantiles = found[baselines.QUANTILE].test[own]
        assert stats.kstest(quantiles, "uniform").statistic < 0.08
        assert quantiles[y[own] == 1].min() > np.quantile(quantiles[y[own] == 0], 0.95)
    assert list(baselines.baselines(dataset, 0, True)) == [baselines.RAW, baselines.PREDICTION]


def test_the_limit_takes_its_margin_from_the_test_rows_of_the_least_certain_nuisance():
    def margin(*sizes):  # of McDiarmid's, with thirty draws of each row
        return np.sqrt(np.log(20) / 2 * sum(1 / size for size in sizes) * 31 / 30)

    dataset = people(nuisances=(GROUP, GROUP))
    dataset.test.s[:, 1] = np.arange(200) >= 20
    limit = Limit(0.55).for_audit_of(dataset)
    assert (limit.test_rows, limit.test_margin) == pytest.approx((200, margin(20, 180)))
    halved = Limit(0.55).for_audit_of(people(nuisances=(AGE,)))
    assert halved.test_margin == pytest.approx(margin(100, 100))
    assert Limit(0.68, True).for_audit_of(people()).test_margin == halved.test_margin
    with pytest.raises(AcvaeError, match=r"few test rows.*under 0\.676"):
        Limit(0.67, True).for_audit_of(people())
    with pytest.raises(AcvaeError, match="age is continuous"):
        Limit(0.9, True).for_audit_of(people(nuisances=(AGE,)))


def test_a_certified_limit_leaves_room_for_the_test_rows_margin_and_their_chance():
    """The margin is 0.03. The map's rows and the test rows each differ by 0.03 by chance."""
    candidate = Candidate(Config(), "quantile", None, None, Bound(0.56, 1, 0.56))
    errors = 2 * 0.03 / np.sqrt(6 * np.log(20))
    limit = Limit(0.5 + 0.03 + errors + 0.06, True, 4_000, 0.03)
    assert limit.room(candidate, 4_000, 1_000) == pytest.approx(0.8 * 0.03 * 2**0.5)
    assert limit.room(replace(candidate, bound=None), 4_000, 1_000) == 0


class Maps:
    """Stands for an `Aligner`. Its codes are the first feature, with the blur for noise."""

    def __init__(self, model, rows, seed):
        self.model, self.rows = model, rows

    def alignment(self, kind, blur, room=0):
        return SimpleNamespace(kind=kind, blur=blur, room=room, rows=self.rows, model=self.model)

    def posteriors(self, fitted, others):
        parts = (rows.x[:, :1] for rows in (self.rows, others))
        pair = Pair(*(Posteriors(x, 0 * x + (fitted.blur or 1), 0 * x + 1) for x in parts))
        Maps.last = fitted
        return pair

    def aligned_model(self, fitted):
        return fitted


@pytest.mark.parametrize(
    ("maps", "has_noise", "blurs"),
    [
        (("none", "sparing"), True, [None, 0.1, 0.2, 0.3, 0.5, None, 0.2]),
        (("none",), False, [0.1, 0.2, 0.3, 0.5, 0.7]),
    ],
)
def test_a_trial_is_scored_on_the_held_out_rows_under_each_map_and_blur(
    monkeypatch, maps, has_noise, blurs
):
    dataset = people(60, 40, (GROUP, GROUP))
    dataset.test.s[:, 0] = np.arange(40) // 20
    model = SimpleNamespace(has_noise=has_noise, config=Config())
    monkeypatch.setattr(trial, "_trained", lambda *_: model)
    monkeypatch.setattr(trial, "Aligner", Maps)
    monkeypatch.setattr(trial.Judge, "__call__", lambda self, rows, also: tuple(map(len, rows)))
    monkeypatch.setattr(trial, "bound", lambda rows, c, *_: (len(rows), c[:20].sum()))
    found = trial.run_trial(Config(device="cpu"), dataset, dataset, maps)[1]
    assert [each.blur for each in found] == blurs
    assert {(each.scores, each.bound) for each in found} == {((60, 40), (40, 10))}
    dataset = people(60, 40, (GROUP, AGE))
    assert trial.run_trial(Config(device="cpu"), dataset, dataset, maps)[1][0].bound is None


@pytest.mark.parametrize(
    ("settings", "balanced", "curves", "kept"),
    [
        # It goes on through a fall of under 0.01, which does not add up, and keeps the later state.
        ({}, False, {"prediction_accuracy": {1: 0.7, 3: 0.8, 9: 0.793, 27: 0.786}}, 9),
        ({}, False, {"prediction_accuracy": {1: 0.7, 3: 0.6, 9: 0.9}}, 1),
        ({}, True, {"prediction_cross_entropy": {1: 0.7, 3: 0.5, 9: 0.6}}, 3),
        ({"method": "xie"}, False, {"prediction_accuracy": {1: 0.6, 3: 0.7, 9: 0.8, 27: 0.9}}, 27),
        ({}, False, {"nll": {1: 9, 3: 8, 9: 8.04, 27: 8.06}}, 9),  # over five columns
        # A plain predictor is checked more often, and its best state is kept.
        (
            {"method": "xie", "lambda_": 0.0},
            False,
            {"prediction_cross_entropy": defaultdict(lambda: 0.505, {1: 0.7, 8: 0.5})},
            8,
        ),
    ],
)
def test_a_trial_stops_where_its_validation_score_falls(
    monkeypatch, settings, balanced, curves, kept
):
    def skip_to(epoch):
        return {name: curve[epoch] for name, curve in curves.items()}

    monkeypatch.setattr(trial, "Training", lambda *_: SimpleNamespace(skip_to=skip_to, model=None))
    monkeypatch.setattr(trial, "copied", lambda model, epochs: epochs)
    config = Config(**{"epochs": 27, "lambda_": 1.0} | settings)
    assert trial._trained(config, people(), balanced) == kept


@pytest.fixture
def finish(monkeypatch):
    """Searches among (map, latent, the probes' leak, kept). `strong` gives adversaries' leaks."""
    monkeypatch.setattr(search, "Aligner", Maps)
    monkeypatch.setattr(search, "baselines", lambda *_: {})

    def run(figures, strong, nuisances=(GROUP,), bound=None):
        def judged(self, rows, also=()):
            assert tuple(map(len, rows)) == (256, 100)
            kind, room = Maps.last.kind, Maps.last.room
            leak, kept = next(each[2:] for each in figures if each[0] == kind)
            leak, kept = strong["room"] if room else (strong[kind] if also else leak, kept)
            run.checked.extend([kind] * bool(also))
            return LeakAndKept(leak, 0.001, kept, 0.001)

        def load(config):
            return people(*((256, 100) if config.validation else (640, 50)), nuisances)

        run.checked = []
        monkeypatch.setattr(search.Judge, "__call__", judged)
        monkeypatch.setattr(search, "worst_bound", lambda rows, *_: len(rows) == 100 and bound)
        config = Config(data="rows.csv", nuisance="group", epochs=10, validation=True)
        candidates = [
            Candidate(config.replace(latent=latent), kind, 0.2, LeakAndKept(leak, 1e-3, kept, 1e-3))
            for kind, latent, leak, kept in figures
        ]
        whole = search.Search(config.replace(validation=False), load, 20, False)
        return whole.finish(candidates, lambda config: None, lambda config: config, Limit(0.6))

    return run


def test_among_many_small_groups_the_search_takes_a_mean_far_under_the_limit(finish):
    figures = [("none", 8, 0.55, 0.95), ("linear", 8, 0.51, 0.8)]
    strong = {"none": 0.55, "linear": 0.51}
    assert finish(figures, strong)[0].kind == "none"
    speaker = Column("group", "categorical", tuple("abcdefghij"))
    assert finish(figures, strong, (speaker,))[0].kind == "linear"


def test_a_pick_that_fails_casts_doubt_on_the_others_and_the_winner_gets_all_the_rows(finish):
    figures = [("none", 8, 0.55, 0.95), ("linear", 8, 0.56, 0.9), ("flow", 8, 0.51, 0.8)]
    model, outcome = finish(figures, {"none": 0.62, "flow": 0.58})
    assert finish.checked == ["none", "flow"] and outcome.met
    assert (outcome.chosen.scores.leak, outcome.chosen.judge) == (0.58, "adversaries")
    assert (model.kind, model.blur, len(model.rows)) == ("flow", 0.2, 640)
    assert (model.model.validation, model.model.epochs) == (False, 4)  # the same twenty steps


@pytest.mark.parametrize(
    ("latent", "nuisances", "relaxed", "room"),
    [
        (1, (GROUP,), (0.59, 0.92), 0.8 * (0.1**2 - 0.15**2 * 100 / 256) ** 0.5),
        (1, (GROUP,), (0.61, 0.92), 0),
        (1, (GROUP,), (0.59, 0.89), 0),
        (2, (GROUP,), (0.59, 0.92), 0),
        (1, (GROUP, GROUP), (0.59, 0.92), 0),
        (1, (AGE,), (0.59, 0.92), 0),
    ],
)
def test_an_exact_map_is_relaxed_if_that_keeps_more_within_the_limit(
    finish, latent, nuisances, relaxed, room
):
    strong, figures = {"quantile": 0.52, "room": relaxed}, [("quantile", latent, 0.5, 0.9)]
    model, _ = finish(figures, strong, nuisances, Bound(0.65, 1, 0.65))
    assert model.room == pytest.approx(room)


@pytest.mark.parametrize("among_validation_rows", [False, True])
def test_new_groups_on_either_side_make_a_search_blind(among_validation_rows):
    def load(config):
        dataset = people()
        dataset.test.s[:10] += 2 * (config.validation == among_validation_rows)
        return dataset

    found = search.Search(Config(data="rows.csv", nuisance="group"), load, 20, False)
    assert found.notes == [search.NEW_GROUPS] and set(found.trials.values()) == {("none",)}
