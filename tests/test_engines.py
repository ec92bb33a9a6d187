"""The fused engine gives stock Chainer's bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainer_acvae import methods
from chainer_acvae.core.compat import chainer
from chainer_acvae.data import Dataset
from chainer_acvae.engines.kernels import cpu
from chainer_acvae.engines.kernels.fused import FusedKernels
from chainer_acvae.engines.tape import Tape
from chainer_acvae.nn import Layout, losses
from chainer_acvae.nn.networks import weights_sha256
from chainer_acvae.training.loop import Training
from parity.checking.tolerances import RELATIVE
from tests.small_runs import assert_engines_agree, assert_same_bits, made_up, trained

SETTINGS = [
    {"method": "censored", "cond": cond, **weights}
    for cond in ("full", "partial", "basic")
    for weights in ({}, {"lambda_": 20}, {"gamma": 7.3}, {"lambda_": 0.3, "gamma": 2, "k": 3})
] + [
    {"method": "invariant", "lambda_": 0.7},
    {"method": "invariant", "lambda_": 3, "k": 3, "layers": 2},
    {"method": "vib"},
    {"method": "vib", "k": 2, "beta": 0.3},
    {"method": "vfae", "cond": "full", "alpha": 1.7},
    {"method": "vfae", "cond": "partial", "k": 3},
    {"method": "xie", "cond": "full", "lambda_": 0.7},
    {"method": "xie", "cond": "partial"},
]


def test_every_method_is_among_the_settings():
    assert {options["method"] for options in SETTINGS} == set(methods.METHODS)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", SETTINGS, ids=lambda o: "-".join(map(str, o.values())))
def test_weights_moments_and_log_are_identical(options, dtype):
    is_replayed = dtype == "float32"
    fused = assert_engines_agree(
        made_up(dtype), dtype=dtype, epochs=7 if is_replayed else 3, **options
    )
    assert replayed_kinds(fused) == (3 if is_replayed else 0)


def replayed_kinds(training):
    """Of steps: a whole batch with its losses or without, and a short one."""
    return sum(map(bool, training.updater._replay._recorded.values()))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("train", [True, False])
def test_each_loss_has_chainers_value(dtype, train):
    rng, tape = np.random.default_rng(0), Tape(FusedKernels(np))
    mixed, pixels = Layout.of(bernoulli=5, gaussian=3, categorical=(2, 11)), Layout.of(bernoulli=40)
    for rows in range(1, 140, 7):
        posterior, prior, z, outputs, logits = (
            3 * rng.standard_normal((rows, width)).astype(dtype) for width in (6, 6, 3, 24, 40)
        )
        x = rng.random((rows, 40)).astype(dtype)
        for loss, inputs, constants in (
            (losses.prior_kl, [posterior], {}),
            (losses.pairwise_kl, [posterior], {}),
            (losses.conditional_kl, [posterior, prior], {}),
            (losses.mmd, [z], {"groups": np.eye(3, dtype=dtype)[np.arange(rows) % 3]}),
            (losses.nll, [outputs], {"observed": x[:, :21], "layout": mixed}),
            (losses.nll, [logits], {"observed": x, "layout": pixels}),
        ):
            with chainer.using_config("train", train):
                expected = loss(*map(chainer.Variable, inputs), **constants).array
                assert tape.apply(loss, *inputs, **constants).array.tobytes() == expected.tobytes()


@pytest.mark.parametrize("sizes", [{"latent": 1}, {"hidden": 1}, {"batch_size": 1}])
def test_a_product_with_a_side_of_one_is_not_replayed(sizes):
    assert not replayed_kinds(
        assert_engines_agree(made_up("float32"), epochs=7, lambda_=2, **sizes)
    )


@pytest.mark.parametrize("method", ["censored", "invariant", "vib", "xie"])
def test_continuous_nuisance_and_target(method):
    assert_engines_agree(made_up("float32", continuous=True), method=method, lambda_=2, epochs=7)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    method=st.sampled_from(list(methods.METHODS)),
    k=st.integers(1, 9),
    sizes=st.fixed_dictionaries(
        {name: st.sampled_from([1, 2, 11, 40]) for name in ("hidden", "latent", "batch_size")}
    ),
)
def test_any_shape(method, k, sizes):
    """Sizes of 1 send NumPy to other BLAS routines and other summation orders."""
    k = 1 if method == "xie" else k
    assert_engines_agree(
        made_up("float32", rows=12), method=method, lambda_=1.1, k=k, epochs=1, **sizes
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_paper_size_on_mnist(mnist, threads):
    dataset = Dataset(mnist.schema, mnist.train[:1550], mnist.test[:100])
    paper = {"hidden": 500, "latent": 20, "batch_size": 100}
    assert replayed_kinds(
        assert_engines_agree(dataset, lambda_=20, epochs=1, threads=threads, **paper)
    )


@pytest.mark.slow
def test_three_whole_epochs_of_mnist(mnist):
    """Long enough for Adam's first moment to reach denormals on rarely lit pixels."""
    assert_engines_agree(mnist, lambda_=20, hidden=500, latent=20, batch_size=100, threads=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adam_keeps_its_bits_as_the_first_moment_decays_to_rest(dtype):
    tiny = np.finfo(dtype).smallest_normal
    start = np.array([0.3, -0.3, 0.0, 1e-37, 0.3, 0.3], dtype)
    first_gradient = (tiny * np.array([50, -50, 50, 50, 0, 1e8])).astype(dtype)
    link = chainer.Link()
    with link.init_scope():
        link.w = chainer.Parameter(start.copy())
    stock = chainer.optimizers.Adam().setup(link)
    weights, m, v = start.copy(), np.zeros_like(start), np.zeros_like(start)
    for step in range(500):
        link.w.grad = first_gradient * dtype(step in (0, 490))
        stock.update()
        scalars = map(dtype, (stock.alpha_t, 1 - stock.beta1, 1 - stock.beta2, stock.eps))
        cpu.adam(link.w.grad, *scalars, weights, m, v)
        state = link.w.update_rule.state
        assert [a.tobytes() for a in (weights, m, v)] == [
            a.tobytes() for a in (link.w.array, state["m"], state["v"])
        ]
        if step == 480:
            assert 0 < m[0] <= 5 * np.finfo(dtype).smallest_subnormal


def test_either_engine_resumes_the_other():
    dataset = made_up("float32")
    whole = trained(dataset, lambda_=2)
    for first, second in (("fused", "stock"), ("stock", "fused")):
        begun = trained(dataset, lambda_=2, epochs=1, engine=first)
        resumed = Training(whole.config.replace(engine=second), dataset)
        resumed.restore(begun.state(), begun.history)
        resumed.run()
        assert_same_bits(resumed, whole)


@pytest.mark.parametrize("method", list(methods.METHODS))
def test_a_device_repeats_its_own_bits_and_agrees_with_the_cpu(method, device):
    dataset = made_up("float32")
    first, again = (trained(dataset, method=method, lambda_=2, device=device) for _ in range(2))
    weights = first.method.networks.weights()
    assert weights_sha256(weights) == again.history[-1]["weights_sha256"]
    expected = trained(dataset, method=method, lambda_=2, engine="stock").method.networks.weights()
    for name, array in expected.items():
        assert np.abs(weights[name] - array).max() <= RELATIVE["float32"] * np.abs(array).max(), (
            name
        )


@pytest.mark.filterwarnings("ignore:Using the stock engine")
def test_a_rate_that_is_changed_while_a_run_is_stopped_acts_at_once():
    def interrupted(engine):
        sizes = {"hidden": 5, "latent": 2, "batch_size": 2, "epochs": 1, "device": "cpu"}
        training = Training(methods.configure(engine=engine, **sizes), made_up("float32", rows=100))
        training.run(until=lambda: training.updater.iteration >= 20)
        assert training.updater.iteration == 20
        training.method.optimizers["main"].alpha = 0.1
        training.run()
        return training

    assert_same_bits(interrupted("fused"), interrupted("stock"))
