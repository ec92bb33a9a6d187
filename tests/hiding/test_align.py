import json
import pickle
from types import SimpleNamespace

import h5py
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import cross_val_score

import chainer_acvae
from chainer_acvae import data
from chainer_acvae.aligning import aligner
from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.aligning.flow import Flow, Size
from chainer_acvae.core import stream
from chainer_acvae.data import Column, Split
from chainer_acvae.inference.alignment import Alignment, Coupling, Whitening
from chainer_acvae.inference.model import copied
from chainer_acvae.training import saved
from parity.checking.tolerances import RELATIVE

pytestmark = pytest.mark.filterwarnings("ignore:Warning. with lambda")


def accuracy(codes, labels):
    return cross_val_score(ExtraTreesClassifier(30, random_state=0), codes, labels, cv=3).mean()


@pytest.fixture(scope="module")
def aligned(leaky, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aligned")
    return chainer_acvae.align(leaky[0], folder), folder


def test_aligned_codes_hide_the_site_and_keep_the_state(leaky, aligned, make_sites):
    fresh, (model, folder) = make_sites(600, seed=1), aligned
    assert accuracy(chainer_acvae.load(leaky[0]).encode(fresh), fresh.site) > 0.6
    assert accuracy(model.encode(fresh), fresh.site) < 0.45  # a third is chance
    assert accuracy(model.encode(fresh), fresh.state) > 0.95
    assert json.loads((folder / "align.json").read_text())["map"] == "linear"


@pytest.mark.filterwarnings("ignore:Warning. without fresh noise")
def test_decoding_undoes_the_map(leaky, aligned):
    (run, table), model = leaky, aligned[0]
    before = chainer_acvae.load(run)
    expected = before.decode(before.encode(table, mean=True), table.site)
    found = model.decode(model.encode(table, mean=True), table.site)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    moved = model.transfer(table, to="b").groupby(table.site).m2.mean()
    np.testing.assert_allclose(moved, 3, atol=0.3)


def test_the_kl_is_to_each_groups_own_gaussian(leaky, aligned):
    model, dataset = saved.open_run(aligned[1])
    (shift, whitening), rows = model.alignment.steps, dataset.train
    mean, ln_var = np.hsplit(chainer_acvae.load(leaky[0]).encoded(rows.x, rows.s).astype(float), 2)
    expected = []
    for m, variances, group in zip(mean, np.exp(ln_var), rows.s[:, 0].astype(int), strict=True):
        precision = whitening.matrices[group] @ whitening.matrices[group]
        prior = stats.multivariate_normal(shift.means[[group, -1]].sum(0), np.linalg.inv(precision))
        entropy = stats.norm(m, variances**0.5).entropy().sum()
        expected.append(precision.diagonal() @ variances / 2 - prior.logpdf(m) - entropy)
    many = data.Dataset(dataset.schema, rows, rows[np.tile(np.arange(len(rows)), 20)])
    assert saved.evaluate(model, many)["kl"] == pytest.approx(np.mean(expected), abs=0.05)


@pytest.mark.usefixtures("one_noise")
def test_an_aligned_model_is_stored_whole_under_a_version_of_its_own(leaky, aligned):
    (model, folder), table = aligned, leaky[1]
    for again in chainer_acvae.load(folder), pickle.loads(pickle.dumps(model)):
        assert again.encode(table).tobytes() == model.encode(table).tobytes()
    for path, version in (folder, 6), (leaky[0], 6):
        with h5py.File(path / "model.h5") as file:
            assert file.attrs["format_version"] == version


@pytest.mark.parametrize("deviation", [None, 0.3])
def test_onnx_runtime_follows_every_kind_of_step(aligned, acvae, tmp_path, deviation):
    model, dataset = saved.open_run(aligned[1])
    rng, rows = np.random.default_rng(0), dataset.test
    flow = Flow(4, 4, Size(4, 6, 0), rng)
    for matrix in flow.matrices:
        matrix += 0.1 * rng.standard_normal(matrix.shape)
    sizes = (6, 5), (5, 5), 5, (5, 4), 4
    old = Coupling(np.arange(2), np.arange(2, 4), *(0.3 * rng.standard_normal(n) for n in sizes))
    bends = Aligner(model, dataset.train, 0).alignment("quantile", 0.5).steps[1]
    model = copied(model, Alignment((*model.alignment.steps, *flow.layers, old, bends), deviation))
    model.save(tmp_path / "model.h5")
    assert "aligned" in acvae("export", tmp_path, "-o", tmp_path / "m.onnx")
    feed = {"x": rows.x, "s": np.eye(3)[rows.s[:, 0].astype(int)], "to": np.eye(3)[[1] * len(rows)]}
    feed = {name: array.astype("float32") for name, array in feed.items()}
    feed["noise"] = stream(0, "codes").standard_normal((len(rows), 4))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    z, decoded = session.run(None, feed)
    redrawn = model.reconstructions(z, np.ones_like(rows.s))
    for found, expected in (z, model.codes(rows.x, rows.s)), (decoded[:, :4], redrawn):
        np.testing.assert_allclose(found, expected, 0, RELATIVE["float32"] * abs(expected).max())
    acvae("export", tmp_path, "-o", tmp_path / "m.safetensors", "--part", "encoder")
    tensors = safetensors.numpy.load_file(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(tensors["alignment/1/matrices"], model.alignment.steps[1][1])


def test_the_blur_is_a_share_of_the_means_widest_deviation(leaky):
    model, dataset = saved.open_run(leaky[0])
    means = model.codes(dataset.train.x, dataset.train.s, mean=True)
    widest = np.linalg.eigvalsh(np.cov(means.T, bias=True)).max() ** 0.5
    found = Aligner(model, dataset.train, 0).alignment("none", 0.25).deviation
    assert found == pytest.approx(0.25 * widest, rel=1e-5) and abs(widest - 1) > 0.1


def test_the_adversary_learns_again_on_the_aligned_codes(aligned):
    """With nothing to go on, the best that it can do is the groups' entropy."""
    model, dataset = saved.open_run(aligned[1])
    assert saved.evaluate(model, dataset)["mutual_information"] == pytest.approx(0, abs=0.04)


def test_the_predictor_learns_again_on_the_aligned_codes(train, make_sites):
    """The map turns the codes round, so that the old predictor would always be wrong."""
    model, dataset = saved.open_run(train(make_sites(400)))
    turned = Alignment((Whitening(np.array([3]), -np.eye(3)[None]),))
    fresh = make_sites(300, seed=1)
    assert (copied(model, turned).predict(fresh) == fresh.state).mean() < 0.1
    again = Aligner(model, dataset.train, 0).aligned_model(turned)
    assert (again.predict(fresh) == fresh.state).mean() > 0.95


@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        ("none", []),
        ("linear", ["Shift", "Whitening"]),
        ("quantile", ["Shift", "Quantiles"]),
        ("flow", ["Shift", "Whitening", "SiluCoupling", "SiluCoupling"]),
    ],
)
def test_each_map_has_its_steps_and_a_blur_is_kept_even_without_any(
    leaky, monkeypatch, kind, steps
):
    layers = Flow(4, 4, Size(2, 2, 0), np.random.default_rng(0)).layers
    monkeypatch.setattr(aligner, "flow_steps", lambda *arguments: layers)
    monkeypatch.setattr(aligner, "HEAD_STEPS", 5)
    model, dataset = saved.open_run(leaky[0])
    fitted = Aligner(model, dataset.train, 0)
    blurred, sharp = (fitted.aligned_model(fitted.alignment(kind, blur)) for blur in (0.5, None))
    assert blurred.alignment.kinds() == steps and blurred.alignment.deviation > 0
    assert sharp.alignment.kinds() == steps and sharp.alignment.deviation is None


def test_the_quantile_map_is_given_the_target_and_the_room(train, make_sites, monkeypatch):
    model, dataset = saved.open_run(train(make_sites(100), epochs=1))
    monkeypatch.setattr(aligner, "quantile_steps", lambda *given: given[3:])
    room, target = Aligner(model, dataset.train, 0).alignment("quantile", None, room=0.03).steps
    assert room == 0.03 and list(target) == list(dataset.train.y[:, 0])


def test_the_rows_held_out_leave_one_of_every_group_beside_a_continuous_nuisance():
    site, age = Column("site", "categorical", tuple(map(str, range(60)))), Column("age", "gaussian")
    s = np.column_stack([np.r_[np.arange(60), np.zeros(40)], np.arange(100.0)])

    def held(columns, values):
        model = SimpleNamespace(schema=SimpleNamespace(stored_nuisances=columns))
        return aligner.held_rows(model, Split(values, values), 0)

    both = held([age, site], s[:, ::-1])
    assert both.sum() == 15 and not s[both, 0].any()
    ages = s[held([age], s[::-1, 1:])[::-1], 1]  # one from each fifteenth of their range
    assert list(ages * 15 // 100) == list(range(15))


def test_codes_without_fresh_noise_are_warned_of(leaky, aligned):
    for options in {"mean": True}, {"noise": "row", "seed": 1}:
        with pytest.warns(UserWarning, match="gives the group away"):
            aligned[0].encode(leaky[1], **options)


def test_what_cannot_be_done_is_refused_and_nothing_is_lost(leaky, aligned, refused, tmp_path):
    (run, table), folder, new = leaky, aligned[1], tmp_path / "new"
    before = (run / "model.h5").read_bytes()
    assert "already holds" in refused("align", run, "--out", run)
    assert "already holds" in refused("align", run, "--out", folder)
    assert "from 1e-12" in refused("align", run, "--out", new, "--blur", 0)
    assert "to 1e+06" in refused("align", run, "--out", new, "--blur", 1e300)
    assert "align.json says which" in refused("verify", folder)
    table.drop(columns="site").to_csv(tmp_path / "rows.csv", index=False)
    error = refused("encode", folder, tmp_path / "rows.csv", "-o", tmp_path / "z.csv")
    assert "aligned model also needs the nuisance" in error
    assert (run / "model.h5").read_bytes() == before and not (new / "model.h5").exists()


@pytest.mark.slow
def test_a_target_that_depends_on_the_site_is_spared(train, make_sites, acvae, tmp_path):
    table = make_sites(1_500, confounded=True)
    run = train(table, beta=0.001, lambda_=0.0001)
    assert "state depends on the nuisance" in acvae("align", run, "--out", tmp_path / "auto")
    assert (chainer_acvae.load(tmp_path / "auto").predict(table) == table.state).mean() > 0.97
    with pytest.warns(UserWarning, match="map='sparing' keeps it"):
        forced = chainer_acvae.align(run, tmp_path / "linear", map="linear")
    assert (forced.predict(table) == table.state).mean() < 0.9


@pytest.mark.slow
def test_few_valued_inputs_are_not_given_away_by_where_they_fall(train, acvae, tmp_path):
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=3_000)
    answers = rng.random((3_000, 3)) < np.array([0.35, 0.65])[site, None]
    table = pd.DataFrame(answers).add_prefix("q").assign(site=site, state=answers[:, 0])
    run, raw = train(table, method="xie", lambda_=0.01, latent=2), accuracy(answers, site)
    assert "gets --blur 0.3" in acvae("align", run, "--out", tmp_path / "auto")
    assert accuracy(chainer_acvae.load(tmp_path / "auto").encode(table), site) < raw
    sharp = "align", run, "--blur", 1e-4, "--out"
    assert "Warning: the linear map raises" in acvae(*sharp, tmp_path / "b", "--map", "linear")
    assert accuracy(chainer_acvae.load(tmp_path / "b").encode(table), site) > 0.95
    assert "none is applied" in acvae(*sharp, tmp_path / "c")


@pytest.mark.slow
def test_every_command_works_with_several_nuisances(train, make_sites, acvae, tmp_path, device):
    table = make_sites(600)
    table["age"] = table.m0 + np.random.default_rng(0).standard_normal(600)
    run, out = train(table, nuisance=["site", "age"], k=2), tmp_path / "aligned"
    acvae("align", run, "--out", out, "--map", "flow", "--device", device)
    rows = run.parent / "rows.csv"
    acvae("encode", out, rows, "-o", tmp_path / "z.csv", "--device", device)
    correlations = pd.read_csv(tmp_path / "z.csv").corrwith(table.age)
    assert correlations.abs().max() < 0.15
    acvae("predict", out, rows, "-o", tmp_path / "y.csv")
    acvae("transfer", out, rows, "--to", "site=a", "--to", "age=1", "-o", tmp_path / "x.csv")
    assert "adversary_r2[age]" in acvae("evaluate", out, "--json", "--device", device)


@pytest.mark.slow
def test_a_blur_that_drowns_the_signal_is_warned_of(leaky, acvae, tmp_path):
    assert "Warning: --blur 5" in acvae("align", leaky[0], "--out", tmp_path / "a", "--blur", 5)
    assert "Warning" not in acvae("align", leaky[0], "--out", tmp_path / "b", "--blur", 0.1)


@pytest.mark.slow
def test_new_groups_cannot_be_aligned(train, make_sites, refused, tmp_path):
    table = make_sites(300).assign(site=[f"s{n % 10}" for n in range(300)])
    assert "new ones" in refused("align", train(table, split_by="site"), "--out", tmp_path)
