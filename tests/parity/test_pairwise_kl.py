"""Moyer et al.'s bound, in the package and in the reference."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from scipy import special, stats

from chainer_acvae.core.compat import chainer
from chainer_acvae.nn import losses
from parity.reference.operations import Operations

both = pytest.mark.parametrize(
    "pairwise_kl",
    [
        lambda mean, ln_var: losses.pairwise_kl(chainer.Variable(np.hstack([mean, ln_var]))).item(),
        lambda mean, ln_var: Operations().pairwise_kl(mean, ln_var)[0],
    ],
    ids=["package", "reference"],
)


@both
@hypothesis.settings(max_examples=25)
@hypothesis.given(st.integers(1, 7), st.integers(1, 5), st.floats(0, 5), st.floats(-100, 100))
def test_it_equals_a_double_loop(pairwise_kl, rows, latent, spread, centre):
    mean, ln_var = spread * np.random.default_rng(rows).normal(size=(2, rows, latent))
    mean += centre
    total = 0
    for i in range(rows):
        for j in range(rows):
            ratio, gap = np.exp(ln_var[i] - ln_var[j]), mean[i] - mean[j]
            total += np.sum(ratio - np.log(ratio) + gap**2 / np.exp(ln_var[j]) - 1) / 2
    assert pairwise_kl(mean, ln_var) == pytest.approx(total / rows**2, rel=1e-10, abs=1e-12)


@both
@pytest.mark.parametrize("spread", [0.1, 0.5, 3.0])
def test_it_bounds_the_divergence_from_the_mixture(pairwise_kl, spread):
    rng, rows, draws = np.random.default_rng(0), 6, 5000
    mean, ln_var = spread * rng.normal(size=(2, rows, 3))
    deviation = np.exp(ln_var / 2)
    z = mean + deviation * rng.normal(size=(draws, rows, 3))
    log_q = stats.norm.logpdf(z[:, :, None], mean, deviation).sum(axis=3)  # [draw, i, j]
    own = np.diagonal(log_q, axis1=1, axis2=2)

    def estimate(log_ratio):
        per_draw = log_ratio.mean(axis=1)
        return per_draw.mean(), 5 * per_draw.std() / np.sqrt(draws)

    to_mixture, mixture_error = estimate(own - special.logsumexp(log_q, axis=2) + np.log(rows))
    to_members, members_error = estimate(own - log_q.mean(axis=2))
    bound = pairwise_kl(mean, ln_var)
    assert 0 < to_mixture - mixture_error < to_mixture + mixture_error < bound
    assert bound == pytest.approx(to_members, abs=members_error)
