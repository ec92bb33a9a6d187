"""The adversaries who encode rows of their own making."""

import types

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from chainer_acvae.auditing import batch_effects, invented, patient, synthesis
from chainer_acvae.auditing.rows import Labels, Pair
from chainer_acvae.data import Split


def population(rows, rng):
    """The second group has more zeros, which lie in the midst of a column's other values."""
    c, x = np.arange(rows) % 2, rng.standard_normal((rows, 3))
    x[:, 1] = 0.8 * x[:, 0] + 0.6 * x[:, 1]
    x[rng.random(rows) < np.where(c, 0.6, 0.1), 2] = 0
    x = np.c_[x, rng.integers(3, size=rows)]
    return Split(x.astype("float32"), c[:, None].astype("float32"), None), c


def model_of(codes, columns=4, groups=(3,)):
    """By default its rows have three numbers and one category of three."""
    layout = types.SimpleNamespace(shape=(), columns=columns, groups=groups)
    schema = types.SimpleNamespace(layouts=types.SimpleNamespace(x=layout), image_shape=None)
    return types.SimpleNamespace(codes=codes, schema=schema)


def made_by(way, *arguments):
    return np.concatenate(list(way(*arguments)))


def test_the_copula_keeps_each_groups_zeros_labels_and_correlations():
    rng = np.random.default_rng(0)
    known, c = population(4_000, rng)
    x = made_by(synthesis.by_copula, known.x, c, 10_000, rng)
    assert [(part == 0).mean() for part in np.split(x[:, 2], 2)] == pytest.approx(
        [0.1, 0.6], abs=0.03
    )
    assert np.corrcoef(x[:, 0], x[:, 1])[0, 1] == pytest.approx(0.8, abs=0.02)
    assert stats.kstest(x[:, 0], "norm").statistic < 0.03 and len(np.unique(x[:, 0])) > 15_000
    assert set(x[:, 3]) == {0, 1, 2}


def test_it_reads_the_zeros_in_codes_that_mix_the_columns(monkeypatch):
    """Whether a row has the zero is all that can be known: an AUC of ½ + (0.6 − 0.1) / 2."""
    monkeypatch.setattr(patient, "MOST_STEPS", 600)
    rng, mixing = np.random.default_rng(0), stats.ortho_group.rvs(4, random_state=0)
    model = model_of(lambda x, s, seed: x @ mixing)
    (known, c), (fresh, fresh_c) = population(1_000, rng), population(4_000, rng)
    labels = Labels(Pair(c, fresh_c), False, "s", 0)
    logits = invented.invented_outputs(model, known, "copula", labels, fresh.x @ mixing, rng)
    assert roc_auc_score(fresh_c, logits[:, 1] - logits[:, 0]) == pytest.approx(0.75, abs=0.03)


def test_column_by_column_keeps_a_product_and_each_groups_labels():
    """Pay is hours × grade, within 0.05. The best line through the two misses it by 1.1."""
    rng, c = np.random.default_rng(0), np.arange(2_000) % 2
    hours, grade = np.where(rng.random(2_000) < 0.3, 2, 4 + c), rng.integers(1, 5, 2_000)
    pay = hours * grade + 0.05 * rng.standard_normal(2_000)
    x = made_by(synthesis.by_columns, np.c_[pay, hours, grade].astype("float32"), c, 5_000, rng)
    assert np.std(x[:, 0] - x[:, 1] * x[:, 2]) == pytest.approx(0.05, abs=0.02)
    for full_time, rows in zip((4, 5), np.split(x, 2), strict=True):
        shares = [np.mean(rows[:, 1] == value) for value in (2, full_time)]
        assert shares == pytest.approx([0.3, 0.7], abs=0.04)


def test_clusters_stay_apart_and_each_group_has_its_share_of_them():
    rng, c = np.random.default_rng(0), np.arange(2_000) % 2
    is_high = rng.random(2_000) < np.where(c, 0.8, 0.3)
    x = np.where(is_high, 5, -5)[:, None] + rng.standard_normal((2_000, 2))
    made = made_by(synthesis.by_clusters, x, c, 5_000, rng)
    assert (np.sign(made[:, 0]) == np.sign(made[:, 1])).all()
    shares = [np.mean(rows[:, 0] > 0) for rows in np.split(made, 2)]
    assert shares == pytest.approx([0.3, 0.8], abs=0.04)
    assert stats.kstest(abs(made[:, 0]) - 5, "norm").statistic < 0.04


def test_batch_effects_keep_many_clusters_and_each_groups_offset_and_scale():
    rng, c = np.random.default_rng(0), np.arange(2_400) % 2
    centres, offsets = 4 * rng.standard_normal((12, 30)), 0.5 * rng.standard_normal((2, 30))
    noise = rng.standard_normal((2_400, 30)) + rng.standard_normal((2_400, 1))
    x = centres[rng.integers(12, size=2_400)] + offsets[c] + np.where(c, 0.4, 0.3)[:, None] * noise
    made = made_by(batch_effects.by_offsets, x, c, 4_000, rng)
    for rows, offset, scale in zip(np.split(made, 2), offsets, (0.3, 0.4), strict=True):
        apart = rows[:, None] - centres - offset
        left = apart[np.arange(4_000), np.square(apart).sum(axis=2).argmin(axis=1)]
        assert abs(left.mean(axis=0)).max() < 0.08
        assert left.std() == pytest.approx(scale * 2**0.5, rel=0.05)
        assert np.corrcoef(left.T)[0, 1:].mean() == pytest.approx(0.5, abs=0.05)


def test_a_wide_table_of_intensities_stays_log_normal_and_correlated(monkeypatch):
    monkeypatch.setattr(synthesis, "MOST_CELLS", 400_000)
    rng, c = np.random.default_rng(0), np.arange(1_000) % 2
    logs = 0.6 * rng.standard_normal((1_000, 1)) + 0.8 * rng.standard_normal((1_000, 520))
    made = np.log(made_by(synthesis.by_copula, np.exp(logs + 0.5 * c[:, None]), c, 1_000, rng))
    for rows, mean in zip(np.split(made, 2), (0, 0.5), strict=True):
        assert stats.kstest(rows.ravel() - mean, "norm").statistic < 0.04
        assert np.corrcoef(rows.T)[0, 1:].mean() == pytest.approx(0.36, abs=0.05)


def test_offsets_that_are_only_the_rows_chance_are_not_passed_on():
    """The two groups' means over 50 rows differ by 0.2 in a column, and over 4,000 by 0.022."""
    rng, c = np.random.default_rng(0), np.arange(100) % 2
    made = made_by(batch_effects.by_offsets, rng.standard_normal((100, 300)), c, 4_000, rng)
    assert np.std(made[:4_000].mean(axis=0) - made[4_000:].mean(axis=0)) < 0.05


@pytest.mark.parametrize("way", invented.SYNTHESISERS)
def test_the_model_is_given_whole_categories_and_each_rows_group(way, monkeypatch):
    monkeypatch.setattr(patient, "MOST_STEPS", 40)
    rng, given = np.random.default_rng(0), []
    model = model_of(lambda x, s, seed: given.append((x, s)) or x)
    known, c = population(200, rng)
    invented.invented_outputs(model, known, way, Labels(Pair(c, c), False, "s", 0), known.x, rng)
    x, s = map(np.concatenate, zip(*given, strict=True))
    assert set(x[:, 3]) == {0, 1, 2}
    assert s[:, 0].tolist() == [0] * 400 + [1] * 400


@pytest.mark.parametrize(("way", "columns"), [("copula", 900), ("mixture", 220), ("offsets", 900)])
def test_a_wide_table_is_attacked_too(way, columns, monkeypatch):
    """The first column's means differ by √2, so the best AUC is Φ(1)."""
    monkeypatch.setattr(patient, "MOST_STEPS", 200)
    monkeypatch.setattr(batch_effects, "BLOCK_CELLS", 300_000)
    rng, c = np.random.default_rng(0), np.arange(4_400) % 2
    x = rng.standard_normal((4_400, columns), "float32")
    x[:, 0] += 2**0.5 * c
    model = model_of(lambda x, s, seed: x[:, :1], columns=columns, groups=())
    known, labels = Split(x[:400], c[:400, None]), Labels(Pair(c[:400], c[400:]), False, "s", 0)
    logits = invented.invented_outputs(model, known, way, labels, x[400:, :1], rng)
    found = roc_auc_score(c[400:], logits[:, 1] - logits[:, 0])
    assert found == pytest.approx(stats.norm.cdf(1), abs=0.02)
