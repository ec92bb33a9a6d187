"""Wang, Koike-Akino and Erdogmus, Invariant Representations from Adversarially Censored
Autoencoders, in plain Chainer: a VAE learns codes z of MNIST images x that hide the digit s.

    python parity/paper.py --cond full --lambda 20

On the same machine and threads it gives the weights of train.py, bit for bit. A comment that
begins with "Bits" marks a spelling that decides them: an equal formula would round differently.
"""

import argparse
import gzip
import hashlib
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import chainer_acvae
from chainer_acvae.core.compat import F, L, chainer  # unmodified Chainer, made to import today

MNIST = Path(chainer_acvae.__file__).parent / "data" / "public" / "mnist"
PIXELS, DIGITS, HIDDEN, LATENT, BATCH_SIZE = 784, 10, 500, 20, 100


def read_mnist(prefix: str) -> list[np.ndarray]:
    """Grey pixels in 0..1, and one-hot digits."""
    images = gzip.decompress((MNIST / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((MNIST / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(images, "uint8", offset=16).reshape(-1, PIXELS).astype("float32") / 255
    return [x, np.eye(DIGITS, dtype="float32")[np.frombuffer(labels, "uint8", offset=8)]]


def stream(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    """Bits: each purpose and epoch has random numbers of its own, drawn in float64 on the CPU."""
    key = zlib.crc32(purpose.encode()), epoch
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class MLP(chainer.Chain):
    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__()

        def linear(fan_in: int, fan_out: int) -> Any:
            weights = rng.standard_normal((fan_out, fan_in)) / np.sqrt(fan_in)  # LeCun normal
            return L.Linear(fan_in, fan_out, initialW=weights)

        with self.init_scope():
            self.l1, self.l2 = linear(inputs, HIDDEN), linear(HIDDEN, outputs)

    def forward(self, *inputs: Any) -> Any:
        return self.l2(F.tanh(self.l1(F.concat(inputs))))


class VAE(chainer.Chain):
    """Full conditioning gives s to both networks, partial to the decoder, and basic to neither."""

    def __init__(self, cond: str, seed: int) -> None:
        super().__init__()
        self.cond = cond
        with self.init_scope():
            self.encoder = MLP(
                PIXELS + DIGITS * (cond == "full"), 2 * LATENT, stream(seed, "encoder")
            )
            self.decoder = MLP(LATENT + DIGITS * (cond != "basic"), PIXELS, stream(seed, "decoder"))

    def forward(self, x: Any, s: Any, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """A code for each row, and the two terms of the ELBO (Eq. 4) as means over the rows."""
        posterior = self.encoder(x, s) if self.cond == "full" else self.encoder(x)
        noise = self.device.send(rng.standard_normal((len(x), LATENT)).astype("float32"))
        mean, ln_var = F.split_axis(posterior, 2, axis=1)
        z = mean + F.exp(0.5 * ln_var) * noise  # Eq. 2
        # Bits: a second split, so that the KL's gradient is summed apart from the sample's.
        kl = F.gaussian_kl_divergence(*F.split_axis(posterior, 2, axis=1)) / len(x)
        logits = self.decoder(z) if self.cond == "basic" else self.decoder(z, s)
        return z, kl, F.bernoulli_nll(x, logits) / len(x)


def cross_entropy(logits: Any, s: Any) -> Any:
    """The adversary's loss (Eq. 5). Bits: not F.softmax_cross_entropy."""
    return -F.sum(F.log_softmax(logits) * s) / len(s)


def minimize(optimizer: Any, loss: Any) -> None:
    optimizer.target.cleargrads()
    loss.backward()
    optimizer.update()


def weights_sha256(*networks: Any) -> str:
    weights = (weight for network in networks for _, weight in sorted(network.namedparams()))
    on_cpu = (chainer.backends.cuda.to_cpu(weight.array) for weight in weights)
    return hashlib.sha256(b"".join(array.tobytes() for array in on_cpu)).hexdigest()


def train(cond: str, lambda_: float, gamma: float, seed: int, epochs: int, device: Any) -> None:
    images, digits = device.send(read_mnist("train"))
    test_images, test_digits = device.send(read_mnist("t10k"))
    vae = VAE(cond, seed).to_device(device)
    adversary = MLP(LATENT, DIGITS, stream(seed, "adversary")).to_device(device)
    vae_optimizer = chainer.optimizers.Adam().setup(vae)
    adversary_optimizer = chainer.optimizers.Adam().setup(adversary)

    for epoch in range(epochs):
        order, noise = stream(seed, "order", epoch), stream(seed, "noise", epoch)
        for rows in device.send(order.permutation(len(images)).reshape(-1, BATCH_SIZE)):
            x, s = images[rows], digits[rows]
            z, kl, nll = vae(x, s, noise)
            # The VAE's turn: Eq. 6, with the KL weight of Eq. 7. It gains by the adversary's loss.
            minimize(vae_optimizer, gamma * kl + nll - lambda_ * cross_entropy(adversary(z), s))
            # The adversary's turn, on the same codes. `z.array` keeps its gradient from the VAE.
            minimize(adversary_optimizer, cross_entropy(adversary(z.array), s))

        with chainer.no_backprop_mode():
            z, kl, nll = vae(test_images, test_digits, stream(seed, "evaluation"))
            accuracy = F.accuracy(adversary(z), test_digits.argmax(axis=1))
        scores = f"ELBO {-(kl + nll).item():.2f}  adversary {accuracy.item():.1%}"
        sha256 = weights_sha256(adversary, vae.decoder, vae.encoder)
        print(f"epoch {epoch + 1}  {scores}  weights {sha256}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cond", choices=("full", "partial", "basic"), default="full")
    parser.add_argument(
        "--lambda", dest="lambda_", type=float, default=0, help="adversarial weight"
    )
    parser.add_argument("--gamma", type=float, default=1, help="weight of the KL term")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--device", default="cpu", help="cpu, or a GPU's number")
    given = parser.parse_args()
    if given.seed < 0 or not (given.device == "cpu" or given.device.isdecimal()):
        parser.error("--seed is 0 or more, and --device is cpu or a GPU's number")
    if given.device != "cpu" and not chainer.backends.cuda.available:
        parser.error("a GPU needs CuPy, which did not load")
    device = chainer.get_device("@numpy" if given.device == "cpu" else f"@cupy:{given.device}")
    with chainer.using_device(device):
        train(given.cond, given.lambda_, given.gamma, given.seed, given.epochs, device)


if __name__ == "__main__":
    main()
