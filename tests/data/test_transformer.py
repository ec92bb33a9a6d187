import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from chainer_acvae import AcvaeError, InvariantEncoder

FEATURES = ["height", "colour", "smoker", "visits"]


def encoder(**changes):
    return InvariantEncoder(**{"epochs": 2, "hidden": 8, "latent": 3, "random_state": 0} | changes)


@pytest.mark.usefixtures("one_noise")
def test_a_clone_is_unfitted_and_fits_to_the_same_codes(people):
    first = encoder(lambda_=3.0, kinds={"visits": "categorical"})
    codes = first.fit_transform(people[FEATURES], sensitive_features=people.site)
    assert first.model_.config.lambda_ == 3 and "visits (9)" in first.notes_[-1]
    assert "Rows: 60 to train on" in first.notes_[0]
    second = clone(first)
    with pytest.raises(NotFittedError):
        second.transform(people[FEATURES])
    second.fit(people[FEATURES], sensitive_features=people.site.to_numpy())
    np.testing.assert_array_equal(second.transform(people[FEATURES[::-1]]), codes)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).transform(people), codes)
    assert list(first.feature_names_in_) == FEATURES and first.n_features_in_ == 4


def test_set_output_gives_named_columns_with_the_index(people):
    people = people.set_axis(people.id)
    framed = encoder(cond="full", method="censored").set_output(transform="pandas")
    codes = framed.fit_transform(people[FEATURES], sensitive_features=people.site)
    assert list(codes) == ["z0", "z1", "z2"] and list(codes.index) == list(people.id)
    with pytest.raises(AcvaeError, match="also needs the nuisance"):
        framed.transform(people[FEATURES])


@pytest.mark.usefixtures("one_noise")
def test_a_pipeline_passes_the_nuisance_by_prefix_or_by_routing(people):
    x, y = people[["height", "visits"]].to_numpy(), people.income
    pipeline = make_pipeline(StandardScaler(), encoder(method="vib"), LogisticRegression())
    by_prefix = clone(pipeline).fit(x, y, invariantencoder__sensitive_features=people.site)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(pipeline).fit(x, y, sensitive_features=people.site)
        np.testing.assert_array_equal(routed.predict_proba(x), by_prefix.predict_proba(x))
        params = {"sensitive_features": people.site}
        assert np.isfinite(cross_val_score(pipeline, x, y, cv=2, params=params)).all()
    assert set(routed[1].model_.predict(routed[0].transform(x))) <= {"<=50K", ">50K"}


def test_pandas_categories_are_categories_whatever_they_hold(people):
    x, bands = people[FEATURES].astype({"visits": "category"}), pd.cut(people.height, [0, 170, 300])
    schema = encoder().fit(x, sensitive_features=bands).model_.schema
    assert schema.nuisance.categories == ("(0, 170]", "(170, 300]")
    assert schema.features[-1].categories == tuple("012345678")


def test_rows_sent_singly_do_not_share_their_noise(people):
    fitted = encoder().fit(people[FEATURES], sensitive_features=people.site)
    rows = [people[n : n + 1] for n in range(30)]
    sampled = np.concatenate([fitted.transform(row) for row in rows])
    signs = np.sign(sampled - fitted.set_params(mean=True).transform(people[:30]))
    assert len(np.unique(signs, axis=0)) > 4  # of the 8 that there are; shared noise gives 1


def test_what_fit_lacks_or_drops_is_said(people):
    x = people[FEATURES]
    with pytest.raises(AcvaeError, match="fit needs sensitive_features"):
        encoder().fit(x)
    with pytest.raises(AcvaeError, match="fit needs y"):
        encoder(method="vib").fit(x, sensitive_features=people.site)
    with pytest.warns(UserWarning, match="Dropped 1 of the 60 rows"):
        encoder().fit(x.assign(height=x.height.mask(x.index == 3)), sensitive_features=people.site)


@pytest.mark.parametrize(
    "settings",
    # The pairwise bound charges λ per unit of signal-to-noise ratio, so a large λ blurs the signal.
    [
        {"method": "censored", "cond": "full", "lambda_": 5.0},
        {"method": "invariant", "lambda_": 0.1},
    ],
    ids=["censored", "invariant"],
)
def test_a_planted_continuous_nuisance_is_removed_and_the_signal_kept(settings):
    rng = np.random.default_rng(0)
    signal, temperature = rng.standard_normal(3000), rng.uniform(15, 35, 3000)
    causes = np.column_stack([signal, (temperature - 25) / 5])
    x = causes @ rng.standard_normal((2, 12)) + 0.3 * rng.standard_normal((3000, 12))
    train, test = slice(2000), slice(2000, None)

    def best_r2(inputs, values):
        probes = LinearRegression(), KNeighborsRegressor(30)
        fitted = (probe.fit(inputs[train], values[train]) for probe in probes)
        return max(r2_score(values[test], probe.predict(inputs[test])) for probe in fitted)

    fitted = encoder(epochs=40, hidden=32, learning_rate=3e-3, **settings)
    fitted.fit(x[train], sensitive_features=temperature[train])
    z = fitted.transform(x, sensitive_features=temperature)
    assert best_r2(x, temperature) > 0.9
    assert best_r2(z, temperature) < 0.05
    assert best_r2(z, signal) > 0.9
    # Moved to one temperature, the rows are what the signal alone explains.
    moved = fitted.model_.transfer(x, temperature, to=20, mean=True)
    assert (
        np.var(moved - LinearRegression().fit(causes, x).predict(causes * [1, 0] - [0, 1])) < 0.05
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "invariant"},
        pytest.param({"dtype": "float64", "map": "none"}, marks=pytest.mark.slow),
    ],
)
def test_scikit_learns_own_checks(settings):
    """On posterior means, since it skips its comparisons where the output is random."""
    cannot_apply = {"check_array_api_input": "X is a table, and is always read on the host"}
    small = encoder(nuisance=0, epochs=1, engine="stock", mean=True, **settings)
    with warnings.catch_warnings(action="ignore"):  # of its odd little tables
        results = check_estimator(small, expected_failed_checks=cannot_apply, on_fail=None)
    others = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    assert others.keys() <= cannot_apply.keys() and len(results) > 30, others


@pytest.mark.usefixtures("one_noise")
def test_an_array_that_lacks_a_column_is_not_taken_for_the_features(people):
    x = np.c_[np.arange(60) % 2, people.height, people.visits]
    first, last = encoder(nuisance=0).fit(x), encoder(nuisance=2).fit(x[:, [1, 2, 0]])
    for fitted, beside in (first, None), (first, x[:, 0]), (last, None):
        with pytest.raises(AcvaeError, match="X has 2 features.* 3 features"):
            fitted.transform(x[:, 1:], sensitive_features=beside)
    np.testing.assert_array_equal(last.transform(x[:, [1, 2, 0]]), first.transform(x))


def test_it_takes_the_settings_of_train(people):
    settings = {"engine": "stock", "threads": 1, "k": 3, "dtype": "float64"}
    fitted = encoder(**settings).fit(people[FEATURES], sensitive_features=people.site)
    assert {name: getattr(fitted.model_.config, name) for name in settings} == settings
    assert fitted.transform(people).dtype == np.float64


def test_indexes_in_different_orders_are_refused(people):
    x, sheet = people.set_index("id")[FEATURES], people.set_index("id")[::-1]
    with pytest.raises(AcvaeError, match=r"index of sensitive_features .*\.loc.*\.to_numpy"):
        encoder().fit(x, sensitive_features=sheet.site)
    with pytest.raises(AcvaeError, match="index of y "):
        encoder(method="vib").fit(x, sheet.income, sensitive_features=people.site)
    fitted = encoder().fit(x, sensitive_features=sheet.site.loc[x.index])
    with pytest.raises(AcvaeError, match="index of s "):
        fitted.model_.encode(x, sheet.site)
    some = people[20:]
    with warnings.catch_warnings(action="error"):
        fitted.transform(x, sensitive_features=sheet.site.loc[x.index])
        fitted.transform(some, sensitive_features=some.site.reset_index(drop=True))
