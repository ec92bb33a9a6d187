"""The five methods' losses. Each returns the loss and the codes, and accumulates its gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parity.reference.networks import Networks
from parity.reference.operations import Array, Tensors


class Code(NamedTuple):
    mean: Array
    ln_var: Array
    z: Array
    backward: Callable[[Array, Array, Array], Array]  # takes the gradients of these three


class Objectives(Networks):
    def encoder_input(self, batch: Tensors) -> list[Array]:
        return [batch["x"], batch["s"]] if self.settings["cond"] == "full" else [batch["x"]]

    def draw(self, level: str, noise: Array, *parts: Array) -> Code:
        """Encode and sample. `level` is "" but for the VFAE's second layer of codes, "2"."""
        output, back_network = self.network(f"encoder{level}", *parts)
        mean, ln_var, back_split = self.split(output)
        mean, ln_var = self.keep(f"mean{level}", mean), self.keep(f"ln_var{level}", ln_var)
        z, back_sample = self.sample(mean, ln_var, noise)

        def backward(d_mean: Array, d_ln_var: Array, d_z: Array) -> Array:
            via_mean, via_ln_var = back_sample(d_z)
            return back_network(back_split(d_mean + via_mean, d_ln_var + via_ln_var))

        return Code(mean, ln_var, self.keep(f"z{level}", z), backward)

    def encode(self, batch: Tensors) -> Code:
        return self.draw("", batch["noise"], *self.encoder_input(batch))

    def tiled(self, batch: Tensors, name: str) -> Array:
        return self.tile(batch[name], self.settings["k"])

    def reconstruct(self, z: Array, batch: Tensors) -> tuple[Array, Callable[[float], Array]]:
        parts = [z] if self.settings["cond"] == "basic" else [z, self.tiled(batch, "s")]
        return self.score("decoder", self.settings["x"], self.tiled(batch, "x"), *parts)

    def guess(self, z: Array, batch: Tensors) -> tuple[Array, Callable[[float], Array]]:
        return self.score("adversary", self.settings["s"], self.tiled(batch, "s"), z)

    def predict(self, z: Array, batch: Tensors) -> tuple[Array, Callable[[float], Array]]:
        return self.score("predictor", self.settings["y"], self.tiled(batch, "y"), z)

    def adversary_weight(self) -> float:
        return -self.settings["lambda"]

    def censor(self, z: Array, batch: Tensors) -> tuple[Array | float, Array]:
        """The adversary's term in Wang et al.'s loss, and its gradient in z."""
        weight = self.adversary_weight()
        if weight == 0:
            return 0.0, np.zeros_like(z)
        cross_entropy, backward = self.guess(z, batch)
        return weight * cross_entropy, backward(weight)

    def reverse(self, d_z: Array) -> Array:
        return -self.settings["lambda"] * d_z

    def censored(self, batch: Tensors) -> tuple[Array, Array]:
        """Wang et al., Eq. 6 and 7."""
        gamma = self.settings["gamma"]
        q = self.encode(batch)
        kl, d_mean, d_ln_var = self.kl(q.mean, q.ln_var)
        kl = self.keep("kl", kl)
        nll, back_nll = self.reconstruct(q.z, batch)
        censoring, d_z = self.censor(q.z, batch)
        q.backward(gamma * d_mean, gamma * d_ln_var, back_nll(1) + d_z)
        return gamma * kl + nll + censoring, q.z

    def reconstruction_weight(self) -> float:
        return 1 + self.settings["lambda"]

    def invariant(self, batch: Tensors) -> tuple[Array, Array]:
        """Moyer et al., Eq. 18."""
        lam, weight = self.settings["lambda"], self.reconstruction_weight()
        q = self.encode(batch)
        kl, kl_mean, kl_ln_var = self.kl(q.mean, q.ln_var)
        pairs, pairs_mean, pairs_ln_var = self.pairwise_kl(q.mean, q.ln_var)
        kl, pairs = self.keep("kl", kl), self.keep("pairwise_kl", pairs)
        nll, back_nll = self.reconstruct(q.z, batch)
        q.backward(kl_mean + lam * pairs_mean, kl_ln_var + lam * pairs_ln_var, back_nll(weight))
        return kl + lam * pairs + weight * nll, q.z

    def vib(self, batch: Tensors) -> tuple[Array, Array]:
        """Moyer et al., Eq. 31."""
        lam = self.settings["lambda"]
        weight = self.settings["beta"] + lam
        q = self.encode(batch)
        pairs, d_mean, d_ln_var = self.pairwise_kl(q.mean, q.ln_var)
        pairs = self.keep("pairwise_kl", pairs)
        nll, back_nll = self.reconstruct(q.z, batch)
        error, back_error = self.predict(q.z, batch)
        q.backward(weight * d_mean, weight * d_ln_var, back_error(1) + back_nll(lam))
        return error + weight * pairs + lam * nll, q.z

    def vfae(self, batch: Tensors) -> tuple[Array, Array]:
        """Louizos et al.'s variational fair autoencoder, with every label observed."""
        lam, alpha, k = (self.settings[key] for key in ("lambda", "alpha", "k"))
        y = self.tiled(batch, "y")
        q = self.encode(batch)
        nll, back_nll = self.reconstruct(q.z, batch)
        q2 = self.draw("2", batch["noise2"].reshape(1, *q.z.shape), q.z, y)
        kl2, d_mean2, d_ln_var2 = self.kl(q2.mean, q2.ln_var)
        kl2 = self.keep("kl2", kl2)
        prior, back_prior = self.network("decoder2", q2.z, y)
        prior_mean, prior_ln_var, back_split = self.split(prior)
        kl, d_mean, d_ln_var, *d_prior = self.gaussian_kl(
            np.tile(q.mean, (k, 1)), np.tile(q.ln_var, (k, 1)), prior_mean, prior_ln_var
        )
        kl = self.keep("conditional_kl", kl)
        error, back_error = self.predict(q.z, batch)
        mmd, d_mmd = self.mmd(q.z, self.tiled(batch, "s"))
        mmd = self.keep("mmd", mmd)

        d_z = q2.backward(d_mean2, d_ln_var2, back_prior(back_split(*d_prior)))
        q.backward(
            d_mean.reshape(k, *q.mean.shape).sum(axis=0),
            d_ln_var.reshape(k, *q.mean.shape).sum(axis=0),
            d_z + back_nll(1) + back_error(alpha) + lam * d_mmd,
        )
        return nll + kl2 + kl + alpha * error + lam * mmd, q.z

    def xie(self, batch: Tensors) -> tuple[Array, Array]:
        """Xie et al.: one loss for all three players, with the adversary's gradient reversed."""
        z, back_encoder = self.network("encoder", *self.encoder_input(batch))
        z = self.keep("z", z)
        error, back_error = self.predict(z, batch)
        cross_entropy, back_guess = self.guess(z, batch)
        back_encoder(back_error(1) + self.reverse(back_guess(1)))
        return error + cross_entropy, z
