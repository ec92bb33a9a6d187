"""`check_loss` with gradients, on the losses that a Flax model and a Keras 3 model train with."""

import pytest

import parity

pytestmark = pytest.mark.slow
SMALL = {"pixels": 13, "latent": 5, "classes": 4, "batch_size": 6}  # each new shape is compiled


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def named(report):
    return [cause.name for finding in report.findings for cause in finding.causes]


def test_a_flax_model(jax):
    nn, jnp = pytest.importorskip("flax.linen"), jax.numpy

    class Model(nn.Module):
        blocked: bool = False

        @nn.compact
        def __call__(self, x, s, noise):
            mean, ln_var = jnp.split(nn.Dense(10)(x), 2, axis=1)
            z = mean + jnp.exp(ln_var / 2) * noise
            return self.loss(nn.Dense(13)(z), x, mean, ln_var, nn.Dense(4)(z), s)

        @nn.nowrap
        def loss(self, logits, x, mean, ln_var, adversary_logits, s):
            guess = jax.lax.stop_gradient(adversary_logits) if self.blocked else adversary_logits
            terms = (
                (nn.softplus(logits) - x * logits).sum(1),
                (mean**2 + jnp.exp(ln_var) - ln_var - 1).sum(1) / 2,
                3 * (nn.log_softmax(guess) * nn.one_hot(s, 4)).sum(1),
            )
            return sum(terms).mean()

    def check(model, **options):
        return parity.check_loss(jax.jit(model.loss), lambda_=3, **SMALL, **options)

    def reaches_adversary(model):
        batch = jnp.full((2, 13), 0.5), jnp.arange(2), jnp.ones((2, 5))
        weights = jax.jit(model.init)(jax.random.key(0), *batch)
        return bool(
            jax.jit(jax.grad(model.apply))(weights, *batch)["params"]["Dense_2"]["bias"].any()
        )

    right, blocked = Model(), Model(blocked=True)
    assert reaches_adversary(right) and not reaches_adversary(blocked)
    assert check(right).declaration == {"dtype": "float32"}
    assert check(blocked, dtype="float32"), "its values are right"
    assert named(check(blocked, dtype="float32", gradient=jax.grad)) == ["adversary-term-detached"]
    with jax.enable_x64(True):
        assert check(right, gradient=jax.grad)


def test_a_keras_model(jax, monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    keras = pytest.importorskip("keras")
    ops = keras.ops

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = keras.layers.Dense(10, kernel_initializer="zeros")
            self.decoder = keras.layers.Dense(13, "sigmoid", kernel_initializer="zeros")

        def call(self, x):
            mean, ln_var = ops.split(self.encoder(x), 2, axis=1)
            probabilities = self.decoder(mean + ops.exp(ln_var / 2))
            self.add_loss(self.negative_elbo(probabilities, x, mean, ln_var))
            return probabilities

        def negative_elbo(self, probabilities, x, mean, ln_var):
            kl = -0.5 * ops.sum(1 + ln_var - ops.square(mean) - ops.exp(ln_var), axis=1)
            return ops.mean(keras.losses.binary_crossentropy(x, probabilities) + kl)

    model = Model()
    model(ops.ones((6, 13)))
    assert float(model.losses[0]) == pytest.approx(0.693147), "ln 2 for a row: a mean over pixels"
    options = SMALL | {"convert": ops.convert_to_tensor, "gradient": jax.grad, "dtype": "float32"}
    loss = jax.jit(model.negative_elbo)
    report = parity.check_loss(loss, **options)
    assert named(report) == ["nll-averaged-over-pixels", "large-values"]
    assert parity.check_loss(loss, **options, **report.declaration)
