"""Small Chainer models, each as (model, loss, optimiser) and a batch.

The first three are what Chainer's MNIST, VAE and DCGAN examples train, at a fraction of the size.
"""

import numpy as np

from chainer_acvae.core.compat import F, L, chainer

ROWS, PIXELS, HIDDEN, LATENT, CLASSES = 6, 20, 14, 3, 5
CHANNELS, DECAY = 8, 1e-4  # of the DCGAN, whose images are 3 by 8 by 8


def rows(*shape):
    return np.random.default_rng(0).random((ROWS, *shape), "float32")


def labels(*shape):
    return np.random.default_rng(1).integers(CLASSES, size=(ROWS, *shape), dtype="int32")


class Network(chainer.Chain):
    def __init__(self, **links):
        super().__init__()
        with self.init_scope():
            for name, link in links.items():
                setattr(self, name, link)


class Perceptron(Network):
    def __init__(self):
        sizes = {"l1": HIDDEN, "l2": HIDDEN, "l3": CLASSES}
        super().__init__(**{name: L.Linear(None, size) for name, size in sizes.items()})

    def forward(self, x):
        return self.l3(F.relu(self.l2(F.relu(self.l1(x)))))


def mnist():
    model = L.Classifier(Perceptron())
    return (model, model, chainer.optimizers.Adam().setup(model)), (rows(PIXELS), labels())


def vae():
    net = Network(
        hidden=L.Linear(PIXELS, HIDDEN),
        mean=L.Linear(HIDDEN, LATENT),
        ln_sigma=L.Linear(HIDDEN, LATENT),
        expand=L.Linear(LATENT, HIDDEN),
        logits=L.Linear(HIDDEN, PIXELS),
    )

    def loss(x, samples=2):
        normal, h = chainer.distributions.Normal, F.tanh(net.hidden(x))
        posterior = normal(net.mean(h), log_scale=net.ln_sigma(h))
        prior = normal(np.zeros(LATENT, "float32"), np.ones(LATENT, "float32"))
        z = posterior.sample(samples)
        logits = net.logits(F.tanh(net.expand(z, n_batch_axes=2)), n_batch_axes=2)
        nll = F.bernoulli_nll(np.broadcast_to(x, logits.shape), logits) / (samples * len(x))
        return nll + F.sum(chainer.kl_divergence(posterior, prior)) / len(x)

    return (net, loss, chainer.optimizers.Adam().setup(net)), rows(PIXELS)


def dcgan():
    small = {"initialW": chainer.initializers.Normal(0.02)}
    generator = Network(
        project=L.Linear(LATENT, 4 * CHANNELS, **small),
        norm0=L.BatchNormalization(4 * CHANNELS),
        up1=L.Deconvolution2D(CHANNELS, 4, 4, 2, 1, **small),
        norm1=L.BatchNormalization(4),
        up2=L.Deconvolution2D(4, 3, 4, 2, 1, **small),
    )
    discriminator = Network(
        down1=L.Convolution2D(3, 4, 3, 2, 1, **small),
        down2=L.Convolution2D(4, 6, 4, 2, 1, **small),
        norm=L.BatchNormalization(6, use_gamma=False),
        score=L.Linear(24, 1, **small),
    )

    def noisy(h):
        return h + 0.2 * np.random.randn(*h.shape).astype("float32") if chainer.config.train else h

    def judge(x, net=discriminator):
        h = F.leaky_relu(noisy(net.down1(noisy(x))))
        return net.score(F.leaky_relu(noisy(net.norm(net.down2(h)))))

    def losses(x, net=generator):
        real = judge(x)
        z = np.random.uniform(-1, 1, (len(x), LATENT)).astype("float32")
        h = F.relu(net.norm0(net.project(z))).reshape(len(x), CHANNELS, 2, 2)
        fake = judge(F.sigmoid(net.up2(F.relu(net.norm1(net.up1(h))))))
        return F.mean(F.softplus(-real)) + F.mean(F.softplus(fake)), F.mean(F.softplus(-fake))

    optimisers = [
        chainer.optimizers.Adam(2e-4, beta1=0.5).setup(net) for net in (discriminator, generator)
    ]
    for optimiser in optimisers:
        optimiser.add_hook(chainer.optimizer_hooks.WeightDecay(DECAY))
    return ({"gen": generator, "dis": discriminator}, losses, optimisers), rows(3, 8, 8)


def resnet():
    net = Network(
        stem=L.Convolution2D(3, 4, 3, pad=1, nobias=True),
        norm=L.BatchNormalization(4),
        conv1=L.Convolution2D(4, 6, 3, 2, 1, nobias=True),
        norm1=L.BatchNormalization(6),
        conv2=L.Convolution2D(6, 6, 3, pad=1, nobias=True),
        norm2=L.BatchNormalization(6, initial_gamma=0),
        shortcut=L.Convolution2D(4, 6, 1, 2, nobias=True),
        head=L.Linear(6, CLASSES),
    )

    def loss(x, y):
        h = F.max_pooling_2d(F.relu(net.norm(net.stem(x))), 3, 2)
        h = F.relu(net.norm2(net.conv2(F.relu(net.norm1(net.conv1(h))))) + net.shortcut(h))
        return F.softmax_cross_entropy(net.head(F.dropout(F.mean(h, axis=(2, 3)), 0.3)), y)

    optimiser = chainer.optimizers.MomentumSGD(0.05).setup(net)
    optimiser.add_hook(chainer.optimizer_hooks.WeightDecay(5e-4))
    return (net, loss, optimiser), (rows(3, 10, 10), labels())


def recurrent():
    net = Network(embed=L.EmbedID(CLASSES, 4), cell=L.LSTM(4, 7), out=L.Linear(7, CLASSES))

    def loss(words):
        net.cell.reset_state()
        logits = [net.out(net.cell(net.embed(each))) for each in words.T[:-1]]
        return sum(map(F.softmax_cross_entropy, logits, words.T[1:])) / len(logits)

    optimiser = chainer.optimizers.SGD(1.0).setup(net)
    optimiser.add_hook(chainer.optimizer_hooks.GradientClipping(5))
    return (net, loss, optimiser), labels(4)


def defaults():
    """Each thing in which the frameworks' defaults differ, between two layers of its own."""
    net = Network(
        strided=L.Convolution2D(2, 3, 3, 2, 1),
        norm=L.BatchNormalization(3),
        mix1=L.Convolution2D(3, 3, 1),
        mix2=L.Convolution2D(3, 3, 1),
        mix3=L.Convolution2D(3, 3, 1),
        wide=L.Linear(3, 200),
        layer_norm=L.LayerNormalization(200),
        logits=L.Linear(200, 4),
    )

    def loss(x, target):
        h = net.mix1(F.leaky_relu(net.norm(net.strided(x))))
        h = net.mix2(F.average_pooling_2d(h, 3, 1, 1))
        h = F.mean(net.mix3(F.max_pooling_2d(h, 2)), axis=(2, 3))
        return F.bernoulli_nll(target, net.logits(net.layer_norm(net.wide(h))))

    optimiser = chainer.optimizers.AdamW(weight_decay_rate=1e-4).setup(net)
    return (net, loss, optimiser), (rows(2, 10, 10), rows(4))


def gated():
    net = Network(cell=L.NStepGRU(1, 4, 3, 0), out=L.Linear(3, 2))

    def loss(sequences):
        return F.sum(net.out(net.cell(None, list(sequences))[0][-1]) ** 2)

    return (net, loss, chainer.optimizers.SGD().setup(net)), rows(3, 4)


def gated_with_one_bias():
    """As Flax's cells have for each gate. Linen's has a second for the candidate."""
    (net, loss, optimiser), batch = gated()
    for bias in net.cell[0].b3, net.cell[0].b4:
        bias.update_rule.enabled = False
    return (net, loss, optimiser), batch


def gated_with_no_inner_bias():
    (net, loss, optimiser), batch = gated_with_one_bias()
    net.cell[0].b5.update_rule.enabled = False
    return (net, loss, optimiser), batch
