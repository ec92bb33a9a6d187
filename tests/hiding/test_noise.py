"""The noise of what is handed out: new, secret, and with nothing to read in its last digits."""

import json
import os
import pickle
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats

import chainer_acvae
from chainer_acvae import AcvaeError, InvariantEncoder, Model, methods
from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.core import Config
from chainer_acvae.data import Column, Schema
from chainer_acvae.inference import order
from chainer_acvae.inference.precision import Precision
from chainer_acvae.training import saved

pytestmark = pytest.mark.filterwarnings("ignore:Warning. (with lambda|the output)")
SITE = Column("site", "categorical", ("a", "b"))


def constant_model(mean=0.0, dtype="float32"):
    """Every row's code is N(mean, 1)."""
    schema = Schema(SITE, features=(Column("x0", "gaussian"),))
    config = Config(data="t.csv", cond="partial", hidden=2, latent=1, device="cpu", dtype=dtype)
    model = Model(methods.build(config, schema.layouts), schema)
    last = model.method.nets["encoder"].l2
    last.W.array[:], last.b.array[:] = 0, [mean, 0]
    return model


@pytest.mark.usefixtures("real_noise")
def test_every_call_takes_new_noise_from_the_system(train, make_sites, acvae, tmp_path):
    table = make_sites(100)
    run = train(table, epochs=1)
    model = chainer_acvae.load(run)
    encoder = InvariantEncoder(nuisance="site", lambda_=0.1, epochs=1, random_state=0).fit(table)

    def written(command, *flags):
        acvae(command, run, run.parent / "rows.csv", "-o", tmp_path / "out.csv", *flags)
        return pd.read_csv(tmp_path / "out.csv").select_dtypes("number")

    for call in (
        lambda: model.encode(table),
        lambda: model.transfer(table, to="a").m0,
        lambda: pickle.loads(pickle.dumps(encoder)).transform(table),
        lambda: written("encode"),
        lambda: written("predict"),
        lambda: written("transfer", "--to=a"),
    ):
        np.random.seed(0)
        first = np.asarray(call())
        np.random.seed(0)
        assert np.mean(first == np.asarray(call())) < 0.05


def test_the_noise_is_standard_normal_and_independent():
    noise = constant_model().encode(np.zeros((20_000, 1)))[:, 0]
    assert stats.kstest(noise, "norm").pvalue > 0.001
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 4 / np.sqrt(20_000)


def test_a_seed_repeats_a_release_and_shares_no_noise_with_another():
    model, x = constant_model(), np.zeros((2_000, 1))
    codes = model.encode(x, seed=7)
    np.testing.assert_array_equal(model.encode(x.copy(), seed=7), codes)
    others = [model.encode(x, seed=8), model.encode(np.r_[x, x[:1]], seed=7)[:-1]]
    others += [model.encode(x + 1e-4 * (np.arange(2_000) == n)[:, None], seed=7) for n in (0, 1999)]
    others.append(constant_model(1).encode(x, seed=7))
    for other in others:
        assert abs(np.corrcoef(codes[:, 0], other[:, 0])[0, 1]) < 4 / np.sqrt(2_000)


def test_noise_by_row_needs_a_seed_that_no_pickle_holds(make_sites):
    with pytest.raises(AcvaeError, match="noise='row'.* seed"):
        constant_model().encode(np.zeros((2, 1)), noise="row")
    table = make_sites(50)
    encoder = InvariantEncoder(nuisance="site", lambda_=1, epochs=1, noise="row", random_state=0)
    codes = encoder.fit_transform(table)
    np.testing.assert_allclose(encoder.transform(table[5:9]), codes[5:9], atol=1e-5)
    again = pickle.loads(pickle.dumps(encoder))
    assert not (again.transform(table) == codes).any()
    np.testing.assert_array_equal(again.transform(table, seed=3), encoder.transform(table, seed=3))


def share_on_the_grid(codes):
    """1 + a float32 near −1 is a multiple of 2⁻²⁴. Of other float32 under 2⁻⁸, few are."""
    small = codes[abs(codes) < 2**-8].astype(float)
    assert len(small) > 20
    return np.mean(small * 2**24 % 1 == 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_last_bits_do_not_tell_the_mean(acvae, tmp_path, dtype):
    model, x = constant_model(1, dtype), np.zeros((30_000, 1), dtype)
    model.save(tmp_path / "model.h5")
    acvae("export", tmp_path, "-o", tmp_path / "m.onnx", "--part=encoder")
    noise = np.random.default_rng(0).standard_normal(x.shape)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert share_on_the_grid(1 + noise.astype("float32")) == 1
    for codes in model.encode(x), session.run(["z"], {"x": x, "noise": noise})[0]:
        assert codes.dtype == dtype and (codes == codes.astype("float32")).all()
        assert share_on_the_grid(codes) < 0.1


def test_a_tuned_model_with_no_map_exports_no_mean(leaky, acvae, tmp_path):
    def outputs(folder):
        acvae("export", folder, "-o", tmp_path / "m.onnx", "--part=encoder")
        return [
            port.name for port in onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()
        ]

    model, dataset = saved.open_run(leaky[0])
    aligner = Aligner(model, dataset.train, 0)
    aligner.aligned_model(aligner.alignment("none", None)).save(tmp_path / "model.h5")
    assert outputs(tmp_path) == ["z"] and outputs(leaky[0]) == ["z", "mean", "ln_var"]
    shutil.copy(leaky[0] / "model.h5", tmp_path)  # as an earlier release left it
    (tmp_path / "tune.json").write_text('{"format_version": 1}')
    assert outputs(tmp_path) == ["z"]


@pytest.mark.parametrize(
    "recorded",
    [
        lambda v: v.round(1),
        lambda v: v.round(),
        lambda v: (v / 0.25).round() * 0.25,
        lambda v: (v * 100).round(-1),
        lambda v: np.array([float(f"{each:.4g}") for each in v]),
        lambda v: v.astype("float32").astype(float),
        lambda v: v.round(2).astype("float32").astype(float),
        lambda v: v.astype("float32").astype(str).astype(float),
    ],
)
def test_a_shifted_value_is_recorded_as_the_others_are(recorded):
    rng = np.random.default_rng(0)
    values = recorded(rng.lognormal(2, 1, 2_000))
    precision = Precision.of(values[values != 0][:200], values.std())
    moved = precision.rounded(values + np.pi / 10, rng.random(2_000))
    assert (moved - values).mean() == pytest.approx(np.pi / 10, abs=0.15)
    before, after = (np.array([len(repr(v)) for v in each.tolist()]) for each in (values, moved))
    assert stats.mannwhitneyu(before, after).statistic / 2_000**2 == pytest.approx(0.5, abs=0.04)


def test_a_shift_gives_every_site_the_decimals_of_the_wanted_one(leaky):
    model, table = chainer_acvae.load(leaky[0]), leaky[1].copy()
    table["m0"] = np.where(table.site == "a", table.m0.round(1), table.m0.round(3))
    moved = model.transfer(table, to="a", shift=True)
    np.testing.assert_array_equal(moved.m0, moved.m0.round(1))
    assert (moved.m1 != moved.m1.round(8)).mean() > 0.99  # which has all its digits


@pytest.mark.parametrize(
    ("groups", "revealed"),
    [
        (np.arange(20) // 10, True),
        (np.arange(300) % 7, True),
        (np.arange(3_000) % 100, True),
        (np.repeat(np.random.default_rng(0).integers(2, size=60), 5), True),
        (np.random.default_rng(0).random(1_000) < np.linspace(0.25, 0.75, 1_000), True),
        (np.arange(1_000) >= 990, True),
        (np.zeros(50), False),
        (np.arange(2), False),
    ],
)
def test_an_order_that_tells_the_group(groups, revealed):
    assert order.reveals(groups) == revealed
    rng = np.random.default_rng(1)
    assert sum(order.reveals(rng.permutation(groups)) for _ in range(50)) <= 1


@pytest.mark.usefixtures("hasty")
def test_encode_ends_with_what_is_known_of_the_leak(leaky, acvae, capsys, tmp_path):
    run, table = shutil.copytree(leaky[0], tmp_path / "run"), leaky[1]

    def last_line(rows, *flags):
        rows.to_csv(tmp_path / "t.csv", index=False)
        printed = acvae("encode", run, tmp_path / "t.csv", "-o", tmp_path / "z.csv", *flags)
        return [line for line in printed.splitlines() if not line.startswith("Warning")][-1]

    assert "Nobody has measured" in last_line(table) and "order" not in last_line(table)
    assert "order of the rows gives site away" in last_line(table.sort_values("site"))
    assert "Kept" in last_line(table, "--keep=site") and "Kept" not in last_line(table)
    acvae("audit", run, "--quick")
    leaks = chainer_acvae.core.storage.read_json(run / "audit.json")["leak"]
    for kind, flags in ("sampled", ()), ("mean", ["--mean"]):
        assert f"AUC {leaks[kind]['auc']:.3f}" in last_line(table, *flags)
    audit = chainer_acvae.core.storage.read_json(run / "audit.json")
    for kind, auc in ("sampled", 0.9), ("mean", 0.7):
        audit["leak"][kind] |= {"auc": auc, "beyond_chance": True}
    (run / "audit.json").write_text(json.dumps(audit))
    assert "AUC 0.900" in last_line(table, "--mean")
    model = chainer_acvae.load(run)
    model.method.nets["encoder"].l2.b.array[0] += 1
    model.save(run / "model.h5")
    assert "Nobody has measured" in last_line(table)


def test_a_model_and_a_pickle_hold_no_path(leaky, acvae, refused, tmp_path, monkeypatch):
    run, rows = leaky[0], leaky[0].parent / "rows.csv"
    aligned = chainer_acvae.align(run, tmp_path / "aligned", map="none", blur=0.5)
    encoder = InvariantEncoder(nuisance="site", lambda_=1, epochs=1).fit(leaky[1])
    stored = [(folder / "model.h5").read_bytes() for folder in (run, tmp_path / "aligned")]
    for content in *stored, pickle.dumps(aligned), pickle.dumps(encoder):
        assert os.fsencode(run.parent) not in content and os.getcwdb() not in content
    assert "ELBO" in acvae("evaluate", tmp_path / "aligned" / "model.h5")
    alone = shutil.copy(run / "model.h5", tmp_path / "alone.h5")
    assert "rows.csv beside it" in refused("evaluate", alone)
    shutil.copy(rows, tmp_path)
    assert acvae("evaluate", alone, "--json") == acvae("evaluate", run, "--json")


@pytest.mark.parametrize("kind", ["linear", "quantile"])
def test_a_map_shows_no_row_of_a_tiny_group(train, make_sites, kind):
    table = make_sites(200)
    table.loc[0, "site"] = "solo"
    model, dataset = saved.open_run(train(table, latent=2, epochs=1))
    steps = Aligner(model, dataset.train, 0).alignment(kind, None).steps
    solo = model.schema.nuisance.categories.index("solo")
    assert not steps[0].means[solo].any() and steps[0].means[0].any()
    if kind == "quantile":  # the others' pooled shares
        sizes = np.bincount(dataset.train.s[:, 0].astype(int))[:3]
        shares = stats.norm.cdf(steps[1].values)
        np.testing.assert_allclose(shares[solo], np.average(shares[:3], 0, sizes + 1), atol=1e-9)
