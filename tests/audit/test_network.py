"""The hand-differentiated adversary against the same network in stock Chainer."""

import numpy as np
import pytest

from chainer_acvae.auditing import training
from chainer_acvae.auditing.rows import Task
from chainer_acvae.core.compat import F, L, chainer
from chainer_acvae.engines.perceptron import NormalisedRelu, loss_and_gradient


def stock_copy(network):
    """The network as a `chainer.Sequential`, with its weights."""
    steps = []
    with chainer.using_config("dtype", network.layers[0].dtype):
        for number, layer in enumerate(network.layers):
            hidden = number < len(network.units)
            normalised = hidden and isinstance(network.units[number], NormalisedRelu)
            matrix, scale, shift = layer[: -1 - normalised], layer[-2], layer[-1]
            weights = {"initialW": matrix.T.copy(), "initial_bias": shift.copy()}
            if normalised:
                steps.append(L.Linear(*matrix.shape, nobias=True, initialW=matrix.T.copy()))
                norm = {"initial_gamma": scale.copy(), "initial_beta": shift.copy()}
                steps.append(L.BatchNormalization(len(scale), **norm))
            else:
                steps.append(L.Linear(*matrix.shape, **weights))
            steps += [F.relu] * hidden
    return chainer.Sequential(*steps)


def stock_loss(outputs, c, absolute):
    classes = outputs.shape[1]
    if classes == 1:
        error = F.mean_absolute_error if absolute else F.mean_squared_error
        return error(outputs, c[:, None].astype(outputs.dtype))
    if absolute:
        return F.mean_absolute_error(F.softmax(outputs), np.eye(classes, dtype=outputs.dtype)[c])
    return F.softmax_cross_entropy(outputs, c)


@pytest.mark.parametrize("absolute", [True, False])
@pytest.mark.parametrize("outputs", [1, 2, 5])
@pytest.mark.parametrize(("depth", "batch_norm"), [(0, True), (1, True), (3, True), (2, False)])
def test_losses_gradients_and_running_moments_are_chainers(depth, batch_norm, outputs, absolute):
    rng = np.random.default_rng(0)
    recipe = training.Recipe((6,) * depth, batch_norm, learning_rate=0, published=True)
    task = Task(*[np.eye(4)] * 5, classes=outputs)
    network, weights = training.initial_network(recipe, task, rng, "float64")
    weights.array += 0.3 * rng.standard_normal(weights.shape)
    stock = stock_copy(network)
    descent = chainer.optimizers.SGD(0.5).setup(stock)
    for _ in range(3):
        z = rng.standard_normal((16, 4))
        c = rng.integers(outputs, size=16) if outputs > 1 else rng.standard_normal(16)
        loss, gradient = loss_and_gradient(network.forward(z), c, absolute)
        weights.array -= 0.5 * np.concatenate(network.backward(gradient)[0], axis=None)
        expected = stock_loss(stock(z), c, absolute)
        descent.update(lambda expected=expected: expected)
        assert loss == pytest.approx(float(expected.array), rel=1e-11)
    with chainer.using_config("train", False):
        np.testing.assert_allclose(network.infer(z), stock(z).array, rtol=1e-10, atol=1e-11)


def test_the_papers_adversary_trains_as_it_would_in_chainer(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 4)  # one pass, and so one check
    z = np.random.default_rng(0).standard_normal((128, 5)).astype("float32")
    c = (z[:, 0] > 0).astype(int)
    recipe = training.Recipe((8, 8), batch_norm=True, learning_rate=1e-3, published=True)
    task = Task(z, z, z, c, c, 2)
    outputs = training.network_outputs(recipe, task, np.random.default_rng(1))

    rng = np.random.default_rng(1)
    stock = stock_copy(training.initial_network(recipe, task, rng)[0])
    adam = chainer.optimizers.Adam().setup(stock)
    for rows in rng.permutation(128).reshape(4, 32):
        adam.update(lambda rows=rows: stock_loss(stock(z[rows]), c[rows], absolute=True))
    with chainer.using_config("train", False):
        np.testing.assert_allclose(outputs, stock(z).array, atol=1e-5)
