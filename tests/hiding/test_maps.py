"""The maps' arithmetic, against closed forms, finite differences and Chainer's gradients."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from chainer_acvae.aligning import flow, linear, quantiles
from chainer_acvae.core import F, chainer
from chainer_acvae.inference.alignment import (
    Alignment,
    Quantiles,
    Shift,
    Whitening,
    through,
    with_one,
)
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.nn import Layout


def random_flow(latent, rng):
    layers = flow.Flow(latent, 3, flow.Size(4, 5, 0), rng, "float64")
    for matrix in layers.matrices:
        matrix += 0.3 * rng.standard_normal(matrix.shape)
    return layers


def posteriors(z, groups, deviation=1e-3):
    return Posteriors(z, np.full_like(z, deviation), with_one(np.eye(groups.max() + 1)[groups]))


@pytest.mark.parametrize("latent", [1, 2, 5])
def test_a_map_is_undone_and_knows_its_jacobian(latent):
    rng = np.random.default_rng(0)
    roots = rng.standard_normal((2, latent, latent))
    whitening = Whitening(np.arange(2), roots @ roots.transpose(0, 2, 1) + np.eye(latent))
    shift = Shift(rng.standard_normal((3, latent)))
    knots = np.tile(np.linspace(-2, 2, 5), (latent, 1))
    bends = Quantiles(np.arange(2), knots, rng.uniform(0.2, 1, (2, latent, 5)).cumsum(axis=2) - 2)
    alignment = Alignment((shift, whitening, bends, *random_flow(latent, rng).layers))
    z, s = rng.standard_normal((7, latent)), np.eye(2)[np.arange(7) % 2]
    u, log_determinant = alignment.forward(z, s)
    np.testing.assert_allclose(alignment.inverse(u, s), z, atol=1e-9)
    slopes = [
        (alignment.forward(z + step, s)[0] - alignment.forward(z - step, s)[0]) / 2e-6
        for step in 1e-6 * np.eye(latent)
    ]
    expected = np.linalg.slogdet(np.stack(slopes, axis=2))[1]
    np.testing.assert_allclose(log_determinant, expected, atol=1e-6)


def test_the_flows_gradient_is_chainers():
    rng = np.random.default_rng(1)
    layers = random_flow(5, rng)
    z, given = rng.standard_normal((9, 5)), with_one(np.eye(2)[np.arange(9) % 2])
    u, loss, variables = chainer.Variable(z), 0, []
    for layer in layers.layers:
        variables += (matrices := [chainer.Variable(array.copy()) for array in layer[2:]])
        h = F.concat([fixed := u[:, layer.fixed], given])
        for number, matrix in enumerate(matrices):
            h = F.linear(h * F.sigmoid(h) if number else h, matrix[:-1].T, matrix[-1])
        shift, raw = F.split_axis(h, 2, axis=1)
        moved = u[:, layer.moved] * F.exp(F.tanh(raw)) + shift
        u = F.concat([fixed, moved])[:, np.argsort([*layer.fixed, *layer.moved])]
        loss -= F.sum(F.tanh(raw))
    (loss := (loss + F.sum(u * u) / 2) / 9).backward()
    assert layers.loss(z, given) == pytest.approx(loss.item())
    for found, expected in zip(layers.gradients(z, given), variables, strict=True):
        np.testing.assert_allclose(found, expected.grad, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("room", [0, 0.04])
def test_the_quantile_map_makes_each_group_normal_but_for_the_room_that_it_is_given(
    room, monkeypatch
):
    monkeypatch.setattr(quantiles, "ROWS_AT_ONCE", 1_500)
    rng, groups = np.random.default_rng(7), np.arange(4_000) % 2
    z = np.where(groups, 1 + rng.exponential(size=4_000), rng.choice([-2, 0], 4_000))
    rows = posteriors(z[:, None], groups, 0.2)
    held, high = np.arange(4_000) < 500, z > np.quantile(z, 0.7)
    steps = quantiles.quantile_steps(rows, held, Layout.of(categorical=(2,)), room, high)
    u = rows.then(*steps).repeated(100_000).sample(rng)[:, 0]
    for own in u[::2], u[1::2]:
        found = stats.kstest(own, "norm")
        assert found.statistic == pytest.approx(room, abs=0.01)
        assert not room or found.statistic_location == pytest.approx(stats.norm.ppf(0.7), abs=0.1)
    auc = stats.mannwhitneyu(u[1::2], u[::2]).statistic / 50_000**2
    assert auc == pytest.approx(0.5 + room, abs=0.005)


def test_the_quantile_map_reaches_the_tails_of_the_noise_and_serves_a_group_with_no_row():
    rng = np.random.default_rng(8)
    rows = Posteriors(np.zeros((50, 1)), np.full((50, 1), 30.0), with_one(np.eye(2)[[0] * 50]))
    steps = quantiles.quantile_steps(rows, np.arange(50) < 9, Layout.of(categorical=(2,)), 0, None)
    z = 30 * rng.uniform(-2.5, 2.5, (40, 1))
    for group in np.eye(2):
        np.testing.assert_allclose(Alignment(steps).forward(z, [group] * 40)[0], z / 30, atol=0.02)


def test_a_room_wider_than_the_groups_gap_leaves_that_gap_as_it_is():
    rng, groups = np.random.default_rng(9), np.arange(4_000) % 2
    rows = posteriors((0.5 * groups + rng.standard_normal(4_000))[:, None], groups)
    held, layout = np.arange(4_000) < 500, Layout.of(categorical=(2,))
    u = rows.then(*quantiles.quantile_steps(rows, held, layout, 0.4, None)).sample(rng)[:, 0]
    below = [(u[group::2] < 0).mean() for group in (0, 1)]
    assert below == pytest.approx(stats.norm.cdf([0.25, -0.25]), abs=0.02)


def test_the_linear_map_finds_each_groups_mean_and_symmetric_root():
    rng = np.random.default_rng(2)
    groups, means = np.arange(20_000) % 2, np.array([[3.0, -1], [0, 2]])
    roots = np.array([[[2, 0.5], [0.5, 1]], [[0.5, 0], [0, 3]]])
    white = rng.standard_normal((len(groups), 2))
    rows = posteriors(means[groups] + np.einsum("ni,nij->nj", white, roots[groups]), groups)
    steps = linear.linear_steps(rows, rng.random(len(rows)) < 0.2, Layout.of(categorical=(2,)), rng)
    assert np.square(through(steps, rows.mean, rows.given)[0] - white).mean() < 1e-3


def test_tiny_groups_that_do_not_differ_are_not_made_to():
    rng = np.random.default_rng(3)
    groups = np.arange(200) % 50  # four rows each, in six dimensions
    rows = posteriors(rng.standard_normal((200, 6)), groups)
    steps = linear.linear_steps(rows, np.arange(200) < 50, Layout.of(categorical=(50,)), rng)
    fresh = through(steps, rng.standard_normal((200, 6)), rows.given)[0]
    assert 0.85 < fresh.var() < 1.2


def test_a_continuous_nuisance_is_regressed_out():
    rng = np.random.default_rng(4)
    age, rest = rng.standard_normal((5_000, 1)), rng.standard_normal((5_000, 2))
    rows = Posteriors(rest + age * [2, -1], np.full((5_000, 2), 1e-3), with_one(age))
    steps = linear.linear_steps(rows, np.arange(5_000) < 999, Layout.of(gaussian=1), rng)
    assert np.square(through(steps, rows.mean, rows.given)[0] - rest).mean() < 5e-3


def test_the_sparing_map_takes_the_sites_effect_and_leaves_the_targets():
    rng = np.random.default_rng(5)
    site = np.arange(6_000) % 3
    ill = np.where(site < 2, site, rng.integers(2, size=len(site)))
    effects = np.array([[0, 1.0], [0, -2], [1, 0]])
    z = np.outer(ill, [5, 0]) + effects[site] + 0.1 * rng.standard_normal((len(site), 2))
    shift, _ = linear.sparing_steps(posteriors(z, site), site.cumsum() % 5 == 0, np.eye(2)[ill])
    np.testing.assert_allclose(shift.means[:3] - shift.means[0], effects - effects[0], atol=0.03)


def test_the_sparing_map_whitens_the_codes_with_their_noise():
    rng, site = np.random.default_rng(5), np.arange(20_000) % 2
    z = rng.standard_normal((len(site), 2)) @ [[2, 1], [0, 0.5]] + 3 * site[:, None]
    rows, target = posteriors(z, site, 0.7), rng.standard_normal((len(site), 1))
    u = rows.then(*linear.sparing_steps(rows, np.arange(len(site)) < 999, target)).sample(rng)
    np.testing.assert_allclose(u.T @ u / len(u), np.eye(2), atol=0.03)


def test_a_small_groups_mean_is_drawn_toward_the_others_and_not_toward_zero():
    rng, groups = np.random.default_rng(3), np.arange(200) % 50
    rows = posteriors(100 + rng.standard_normal((200, 6)), groups)
    means = rows.given @ linear.regression_shift(rows, np.arange(200) < 50).means
    assert np.square(means - 100).mean() < 0.05  # each group's own would be off by a quarter


@pytest.mark.slow
def test_the_flow_matches_groups_whose_first_two_moments_agree_already():
    rng = np.random.default_rng(6)
    groups, (a, b) = np.arange(12_000) % 2, rng.standard_normal((2, 12_000))
    bend = np.where(groups, 1, -1) * (a * a - 1) / 2**0.5
    rows = posteriors(np.column_stack([a, 0.8 * bend + 0.6 * b]), groups)
    steps = flow.flow_steps(rows, np.arange(len(rows)) < 2_000, rng)
    u = through(steps, rows.mean, rows.given)[0]

    def gap(codes):
        telling = (codes[:, 0] ** 2 - 1) * codes[:, 1]
        return stats.ks_2samp(telling[groups == 0], telling[groups == 1]).statistic

    assert gap(rows.mean) > 0.4 and gap(u) < 0.05


def test_a_flow_keeps_the_mean_of_weights_that_jitter(monkeypatch):
    """These weights lie 0.3 to either side of the best shift, in turn, and never on it."""

    class Jittering:
        def __init__(self, matrices, decay):
            self.last, self.side = matrices[-1], 1

        def update(self, gradients, rate):
            self.side *= -1
            self.last[-1, 0] = -2 + 0.3 * self.side

    monkeypatch.setattr(flow, "Soap", Jittering)
    monkeypatch.setattr(flow, "size_for", lambda *shape: flow.Size(2, 4, 2 * flow.CHECKS))
    rng = np.random.default_rng(0)
    rows = posteriors(2 + rng.standard_normal((400, 2)), np.arange(400) % 2)
    steps = flow.flow_steps(rows, np.arange(400) < 100, rng)
    moved = through(steps, rows.mean, rows.given)[0] - rows.mean
    np.testing.assert_allclose(moved.sum(axis=1), -2, atol=1e-5)


def test_a_flow_learns_from_the_rows_not_held_by_bounded_gradients_at_a_falling_rate(monkeypatch):
    steps, seen, gradients = [], [], flow.Flow.gradients

    class Watching:
        def __init__(self, matrices, decay):
            pass

        def update(self, gradients, rate):
            steps.append((np.linalg.norm(np.concatenate(gradients, None)), rate))

    monkeypatch.setattr(flow, "Soap", Watching)
    monkeypatch.setattr(flow, "size_for", lambda *shape: flow.Size(2, 4, 40, rate=0.01))
    monkeypatch.setattr(flow.Flow, "gradients", lambda *a: seen.append(a[1]) or gradients(*a))
    held = np.arange(400) < 100
    rows = posteriors(np.where(held[:, None], -9.0, [9, 9]), np.arange(400) % 2)
    assert flow.flow_steps(rows, held, np.random.default_rng(0)) == []  # nothing was gained
    norms, rates = np.transpose(steps)
    assert np.min(seen) > 0 and norms == pytest.approx(10, rel=1e-5)
    assert rates == pytest.approx(np.linspace(0.01, 0, 40, endpoint=False))


def test_only_many_rows_of_many_axes_get_the_large_flow():
    shapes = (54_000, 20), (5_000, 9), (4_999, 20), (54_000, 8)
    assert [flow.size_for(*shape)[:3] for shape in shapes] == [
        (15, 112, 7_000),
        (15, 64, 714),
        (6, 48, 333),
        (6, 48, 1_000),
    ]


def test_the_shift_is_ridge_regression(monkeypatch):
    monkeypatch.setattr(linear, "MEAN_PRIORS", (4,))
    rows = posteriors(np.random.default_rng(0).standard_normal((30, 2)), np.arange(30) % 5)
    expected = Ridge(4).fit(rows.given[:, :-1], rows.mean).predict(rows.given[:, :-1])
    found = rows.given @ linear.regression_shift(rows, np.arange(30) < 5).means
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("differ", [False, True])
def test_held_out_rows_say_whether_small_groups_get_covariances_of_their_own(differ):
    rng, groups = np.random.default_rng(0), np.arange(1_200) % 40
    a, b = rng.standard_normal((2, 1_200))
    rows = posteriors(np.c_[a, (-1) ** (groups * differ) * a + 0.5 * b], groups)
    steps = linear.linear_steps(rows, np.arange(1_200) < 400, Layout.of(categorical=(40,)), rng)
    assert (np.ptp(steps[1].matrices[:, 0, 1]) > 1) == differ


def test_many_groups_alike_do_not_outvote_a_small_one_that_differs():
    rng, groups = np.random.default_rng(11), np.arange(4_000) % 100
    white = rng.standard_normal((len(groups), 8))
    z = white.copy()
    z[groups == 0, 0] += 2.5
    z[groups == 1, 1] *= 4
    rows, layout = posteriors(z, groups), Layout.of(categorical=(100,))
    steps = linear.linear_steps(rows, rng.random(len(rows)) < 0.15, layout, rng)
    u = through(steps, z, rows.given)[0]
    assert abs(u[groups == 0, 0].mean()) < 0.3
    assert u[groups == 1, 1].std() < 1.4  # 40 rows and a prior of 32 leave 4 / √((640 + 32) / 72)
    assert np.square(u - white)[groups > 1].mean() < 0.005  # and the others stay as they are
