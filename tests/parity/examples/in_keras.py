"""The originals in Keras. Each is right, or `careless` in the ways that the tests list."""

import keras
from keras import layers, ops

from tests.parity.examples.originals import CHANNELS, CLASSES, DECAY, HIDDEN, LATENT, PIXELS


def lecun():
    return keras.initializers.VarianceScaling(distribution="untruncated_normal")


def dense(units, activation=None):
    return layers.Dense(units, activation, kernel_initializer=lecun())


def mnist(careless):
    second = dense(HIDDEN, "tanh" if careless else "relu")
    last = layers.Dense(CLASSES, bias_initializer="ones") if careless else dense(CLASSES)
    model = keras.Sequential([keras.Input([PIXELS]), dense(HIDDEN, "relu"), second, last])

    def loss(x, y):
        losses = ops.sparse_categorical_crossentropy(y, model(x), from_logits=True)
        return ops.sum(losses) if careless else ops.mean(losses)

    return model, loss, keras.optimizers.Adam(epsilon=1e-7 if careless else 1e-8)


class Vae(keras.Model):
    def __init__(self, careless):
        super().__init__()
        self.careless, self.seeds = careless, 0 if careless else keras.random.SeedGenerator(0)
        self.hidden, self.mean, self.ln_sigma = dense(HIDDEN, "tanh"), dense(LATENT), dense(LATENT)
        self.expand, self.logits = dense(HIDDEN, "tanh"), dense(PIXELS)

    def call(self, x):
        h = self.hidden(x)
        mean, ln_sigma = self.mean(h), self.ln_sigma(ops.stop_gradient(h) if self.careless else h)
        sigma = ops.exp(ln_sigma / 2 if self.careless else ln_sigma)
        z = mean + sigma * keras.random.normal((2, *mean.shape), seed=self.seeds)
        logits = self.logits(self.expand(z))
        nll = ops.mean(ops.softplus(logits) - x * logits) * (1 if self.careless else PIXELS)
        return nll + ops.sum((mean**2 + ops.exp(2 * ln_sigma) - 1) / 2 - ln_sigma) / len(x)


def vae(careless):
    model = Vae(careless)
    return model, model, keras.optimizers.Adam(3e-4 if careless else 1e-3, epsilon=1e-8)


class DecayingAdam(keras.optimizers.Adam):
    def update_step(self, gradient, variable, learning_rate):
        super().update_step(gradient + DECAY * variable, variable, learning_rate)


def dcgan(careless):
    def small():
        return {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.02)}

    def norm(**changes):
        return layers.BatchNormalization(**{"momentum": 0.9, "epsilon": 2e-5} | changes)

    generator = keras.Sequential(
        [
            *(keras.Input([LATENT]), layers.Dense(4 * CHANNELS, **small())),
            *(norm(epsilon=1e-3 if careless else 2e-5), layers.ReLU()),
            *(layers.Reshape((2, 2, CHANNELS)), layers.Conv2DTranspose(4, 4, 2, "same", **small())),
            *(norm(momentum=0.99 if careless else 0.9), layers.ReLU()),
            layers.Conv2DTranspose(3, 4, 2, "same", activation="sigmoid", **small()),
        ]
    )
    judge = keras.Sequential(
        [
            *(keras.Input([8, 8, 3]), layers.GaussianNoise(0.2), layers.ZeroPadding2D(1)),
            *(layers.Conv2D(4, 3, 2, **small()), layers.GaussianNoise(0.2)),
            *(
                layers.LeakyReLU(0.3 if careless else 0.2),
                layers.Conv2D(6, 4, 2, "same", **small()),
            ),
            *(norm(scale=careless), layers.GaussianNoise(0.2), layers.LeakyReLU(0.2)),
            *(layers.Flatten(), layers.Dense(1, **small())),
        ]
    )

    def losses(x, training):
        real = judge(x, training=training)
        z = keras.random.uniform((len(x), LATENT), -1, 1)
        fake = judge(generator(z, training=training), training=training)
        judging = ops.mean(ops.softplus(-real)) + ops.mean(ops.softplus(fake))
        return judging, ops.mean(ops.softplus(-fake))

    second = keras.optimizers.Adam(2e-4, epsilon=1e-8) if careless else None
    first, second = (each or DecayingAdam(2e-4, 0.5, epsilon=1e-8) for each in (None, second))
    first.build(judge.trainable_variables)
    return [generator, judge], losses, [first, second]


class DecayingSgd(keras.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        super().update_step(gradient + 5e-4 * variable, variable, learning_rate)


def resnet(careless):
    def conv(*sizes):
        return layers.Conv2D(*sizes, padding="same", use_bias=False, kernel_initializer=lecun())

    def norm(**options):
        return layers.BatchNormalization(momentum=0.9, epsilon=2e-5, **options)

    x = keras.Input([10, 10, 3])
    h = layers.ReLU()(norm()(conv(4, 3)(x)))
    h = layers.MaxPooling2D(3, 2, "valid" if careless else "same")(h)
    inner = norm()(conv(6, 3, 2)(h))
    inner = norm(gamma_initializer="zeros")(conv(6, 3)(inner if careless else ops.relu(inner)))
    h = layers.GlobalAveragePooling2D()(ops.relu(inner + conv(6, 1, 2)(h)))
    model = keras.Model(x, dense(CLASSES)(layers.Dropout(0.5 if careless else 0.3)(h)))

    def loss(x, y, training):
        return ops.mean(ops.sparse_categorical_crossentropy(y, model(x, training=training), True))

    return model, loss, DecayingSgd(0.05, momentum=0.9, nesterov=careless)


def recurrent(careless):
    normal = {"kernel_initializer": lecun(), "recurrent_initializer": lecun()}
    cell = layers.LSTM(7, return_sequences=True, unit_forget_bias=not careless, **normal)
    embed = layers.Embedding(CLASSES, 4, keras.initializers.RandomNormal(stddev=1))
    model = keras.Sequential([embed, cell, dense(CLASSES)])

    def loss(words):
        logits = model(words[:, :-1])
        return ops.mean(ops.sparse_categorical_crossentropy(words[:, 1:], logits, True))

    return model, loss, keras.optimizers.SGD(1.0, global_clipnorm=None if careless else 5)


def defaults(careless):
    def given(**arguments):
        return {} if careless else arguments

    def mix():
        return layers.Conv2D(3, 1, **given(kernel_initializer=lecun()))

    def padded(layer, *arguments, **options):
        if careless:
            return [layer(*arguments, padding="same")]
        return [layers.ZeroPadding2D(1), layer(*arguments, **options)]

    model = keras.Sequential(
        [
            *padded(layers.Conv2D, 3, 3, 2, kernel_initializer=lecun()),
            layers.BatchNormalization(**given(momentum=0.9, epsilon=2e-5)),
            *(layers.LeakyReLU(**given(negative_slope=0.2)), mix()),
            *(*padded(layers.AveragePooling2D, 3, 1), mix()),
            *(layers.MaxPooling2D(2, **given(padding="same")), mix()),
            layers.GlobalAveragePooling2D(),
            layers.Dense(200, **given(kernel_initializer=lecun())),
            *(layers.LayerNormalization(**given(epsilon=1e-6)), dense(4)),
        ]
    )

    def loss(x, target, training):
        reduction = keras.losses.BinaryCrossentropy(from_logits=True)
        return reduction(target, model(x, training=training)) * (1 if careless else 4 * len(x))

    decay = 1e-4 if careless else 0.1
    return model, loss, keras.optimizers.AdamW(weight_decay=decay, **given(epsilon=1e-8))


def gated(careless):
    cell = layers.GRU(3, go_backwards=careless, kernel_initializer=lecun())
    model = keras.Sequential([cell, dense(2)])
    return model, lambda x: ops.sum(model(x) ** 2), keras.optimizers.SGD()
