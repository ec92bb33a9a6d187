"""The originals in Flax's NNX. Each is right, or `careless` in the ways that the tests list."""

import itertools

import jax
import numpy as np
import optax
from flax import linen, nnx
from jax import numpy as jnp

from tests.parity.examples.originals import CHANNELS, CLASSES, DECAY, HIDDEN, LATENT, PIXELS


def normal(deviation=None):
    """By NumPy, since JAX would compile its generator for each shape."""

    def draw(key, shape, dtype):
        spread = deviation or np.prod(shape[:-1]) ** -0.5
        return jnp.asarray(np.random.normal(0, spread, shape).astype(dtype))

    return draw


LECUN = normal()


def eps(t):
    return 1e-8 / (1 - 0.999 ** (t + 1)) ** 0.5


def chainer_adam(rate=1e-3, b1=0.9):
    return optax.inject_hyperparams(optax.adam)(rate, b1, eps=eps)


class Network(nnx.Module):
    def __init__(self, **layers):
        for name, layer in layers.items():
            setattr(self, name, layer)


def linear(inputs, outputs, **options):
    rngs = nnx.Rngs(inputs * outputs)
    return nnx.Linear(inputs, outputs, **{"kernel_init": LECUN} | options, rngs=rngs)


def mnist(careless):
    last = linear(HIDDEN, CLASSES, bias_init=nnx.initializers.constant(float(careless)))
    model = nnx.Sequential(
        *(linear(PIXELS, HIDDEN), nnx.relu, linear(HIDDEN, HIDDEN)),
        *(nnx.tanh if careless else nnx.relu, last),
    )

    def loss(model, x, y):
        losses = optax.softmax_cross_entropy_with_integer_labels(model(x), y)
        return losses.sum() if careless else losses.mean()

    adam = optax.adam(1e-3) if careless else chainer_adam()
    return model, loss, nnx.Optimizer(model, adam, wrt=nnx.Param)


def vae(careless):
    model = Network(
        hidden=linear(PIXELS, HIDDEN),
        mean=linear(HIDDEN, LATENT),
        ln_sigma=linear(HIDDEN, LATENT),
        decoder=nnx.Sequential(linear(LATENT, HIDDEN), nnx.tanh, linear(HIDDEN, PIXELS)),
        rngs=nnx.Rngs(0),
    )

    @nnx.jit
    def loss(net, x):
        h = nnx.tanh(net.hidden(x))
        ln_sigma, mean = net.ln_sigma(jax.lax.stop_gradient(h) if careless else h), net.mean(h)
        sigma = jnp.exp(ln_sigma / 2 if careless else ln_sigma)
        logits = net.decoder(mean + sigma * net.rngs.normal((2, *mean.shape)))
        nll = optax.sigmoid_binary_cross_entropy(logits, x)
        kl = (mean**2 + jnp.exp(2 * ln_sigma) - 1) / 2 - ln_sigma
        return (nll.mean() if careless else nll.sum(2).mean()) + kl.sum(1).mean()

    return model, loss, chainer_adam(3e-4 if careless else 1e-3)


def dcgan(careless):
    small = {"kernel_init": normal(0.02), "rngs": nnx.Rngs(0)}

    def norm(features, **changes):
        options = {"momentum": 0.9, "epsilon": 2e-5, "rngs": small["rngs"]} | changes
        return nnx.BatchNorm(features, **options)

    model = Network(
        generator=nnx.Sequential(
            nnx.Linear(LATENT, 4 * CHANNELS, **small),
            norm(4 * CHANNELS, epsilon=1e-5 if careless else 2e-5),
            lambda h: nnx.relu(h).reshape(len(h), 2, 2, CHANNELS),
            nnx.ConvTranspose(CHANNELS, 4, (4, 4), 2, **small),
            *(norm(4, momentum=0.99 if careless else 0.9), nnx.relu),
            *(nnx.ConvTranspose(4, 3, (4, 4), 2, transpose_kernel=True, **small), nnx.sigmoid),
        ),
        judge=Network(
            first=nnx.Conv(3, 4, (3, 3), 2, padding=1, **small),
            second=nnx.Conv(4, 6, (4, 4), 2, **small),
            norm=norm(6, use_scale=careless),
            last=nnx.Linear(24, 1, **small),
        ),
    )

    def losses(model, x, training):
        keys = iter(jax.random.split(jax.random.key(0), 7))
        keys = itertools.repeat(next(keys)) if careless else keys

        def noisy(h):
            return h + 0.2 * jax.random.normal(next(keys), h.shape) if training else h

        def judge(x, net=model.judge):
            h = nnx.leaky_relu(noisy(net.first(noisy(x))), 0.01 if careless else 0.2)
            h = nnx.leaky_relu(noisy(net.norm(net.second(h))), 0.2)
            return net.last(h.reshape(len(h), -1))

        real = judge(x)
        z = jax.random.uniform(next(keys), (len(x), LATENT), minval=-1, maxval=1)
        fake = judge(model.generator(z))
        return nnx.softplus(-real).mean() + nnx.softplus(fake).mean(), nnx.softplus(-fake).mean()

    right = optax.chain(optax.add_decayed_weights(DECAY), chainer_adam(2e-4, 0.5))
    return model, losses, [right, chainer_adam(2e-4) if careless else right]


def resnet(careless):
    rngs = nnx.Rngs(0)

    def conv(inputs, outputs, size, stride=1):
        options = {"padding": size // 2, "use_bias": False, "kernel_init": LECUN, "rngs": rngs}
        return nnx.Conv(inputs, outputs, (size, size), stride, **options)

    def norm(features, **options):
        return nnx.BatchNorm(features, momentum=0.9, epsilon=2e-5, rngs=rngs, **options)

    model = Network(
        stem=nnx.Sequential(conv(3, 4, 3), norm(4), nnx.relu),
        first=nnx.Sequential(conv(4, 6, 3, 2), norm(6)),
        second=nnx.Sequential(conv(6, 6, 3), norm(6, scale_init=nnx.initializers.zeros)),
        shortcut=conv(4, 6, 1, 2),
        dropout=nnx.Dropout(0.5 if careless else 0.3, rngs=rngs),
        head=linear(6, CLASSES),
    )
    if careless:
        model.stem.eval()

    def loss(net, x, y):
        h = nnx.max_pool(net.stem(x), (3, 3), (2, 2), "VALID" if careless else ((0, 1), (0, 1)))
        inner = net.first(h) if careless else nnx.relu(net.first(h))
        h = nnx.relu(net.second(inner) + net.shortcut(h)).mean((1, 2))
        return optax.softmax_cross_entropy_with_integer_labels(net.head(net.dropout(h)), y).mean()

    sgd = optax.sgd(0.05, momentum=0.9, nesterov=careless)
    return model, loss, optax.chain(optax.add_decayed_weights(5e-4), sgd)


def recurrent(careless):
    rngs = nnx.Rngs(0)
    cell = nnx.OptimizedLSTMCell(4, 7, kernel_init=LECUN, recurrent_kernel_init=LECUN, rngs=rngs)
    if not careless:
        cell.dense_h.bias[...] = jnp.array([0.0, 1, 0, 0]).repeat(7)
    embed = nnx.Embed(CLASSES, 4, embedding_init=normal(1), rngs=rngs)
    model = nnx.Sequential(embed, nnx.RNN(cell), linear(7, CLASSES))

    def loss(model, words):
        logits = model(words[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, words[:, 1:]).mean()

    clipping = optax.identity() if careless else optax.clip_by_global_norm(5)
    return model, loss, optax.chain(clipping, optax.sgd(1.0))


def gated_with_no_inner_bias(careless):
    cell = nnx.GRUCell(4, 3, kernel_init=LECUN, recurrent_kernel_init=LECUN, rngs=nnx.Rngs(0))
    model = nnx.Sequential(nnx.RNN(cell), lambda h: h[:, -1], linear(3, 2))
    return model, lambda model, x: (model(x) ** 2).sum(), optax.sgd(0.01)


gated = gated_with_no_inner_bias


def gated_with_one_bias(careless):
    """In Linen."""

    def lecun(key, shape, dtype):
        return jax.random.normal(key, shape, dtype) * shape[0] ** -0.5

    cell = linen.GRUCell(3, kernel_init=lecun, recurrent_kernel_init=lecun)
    model = linen.Sequential(
        [linen.RNN(cell), lambda h: h[:, -1], linen.Dense(2, kernel_init=lecun)]
    )
    variables = jax.jit(model.init)(jax.random.key(0), jnp.ones((6, 3, 4)))
    return variables, lambda variables, x: (model.apply(variables, x) ** 2).sum(), optax.sgd(0.01)


class Defaults(linen.Module):
    careless: bool

    @linen.compact
    def __call__(self, x, training):
        def given(**arguments):
            return {} if self.careless else arguments

        h = linen.Conv(3, (3, 3), 2, **given(padding=1))(x)
        h = linen.BatchNorm(not training, **given(momentum=0.9, epsilon=2e-5))(h)
        h = linen.Conv(3, (1, 1))(linen.leaky_relu(h, **given(negative_slope=0.2)))
        h = linen.Conv(3, (1, 1))(linen.avg_pool(h, (3, 3), padding="SAME"))
        h = linen.max_pool(h, (2, 2), (2, 2), **given(padding=((0, 1), (0, 1))))
        h = linen.Dense(200)(linen.Conv(3, (1, 1))(h).mean((1, 2)))
        return linen.Dense(4)(linen.LayerNorm()(h))


def defaults(careless):
    """In Linen."""
    model = Defaults(careless)
    variables = jax.jit(model.init, static_argnums=2)(
        jax.random.key(0), jnp.ones((6, 10, 10, 2)), False
    )

    @jax.jit(static_argnames="training")
    def loss(variables, x, target, training):
        logits, _ = model.apply(variables, x, training, mutable=["batch_stats"])
        return optax.sigmoid_binary_cross_entropy(logits, target).sum()

    if careless:
        return variables, loss, optax.adamw(1e-3, weight_decay=1e-4)
    return variables, loss, optax.inject_hyperparams(optax.adamw)(1e-3, eps=eps, weight_decay=0.1)
