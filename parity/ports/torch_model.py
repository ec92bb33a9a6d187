"""The adversarially censored autoencoder in PyTorch."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class MLP(nn.ModuleDict):
    def __init__(self, *sizes: int) -> None:
        super().__init__()
        for number, (fan_in, fan_out) in enumerate(pairwise(sizes), start=1):
            layer = self[f"l{number}"] = nn.Linear(fan_in, fan_out)
            nn.init.normal_(layer.weight, std=fan_in**-0.5)
            nn.init.zeros_(layer.bias)

    def forward(self, h: Tensor) -> Tensor:
        *hidden, last = self.values()
        for layer in hidden:
            h = torch.tanh(layer(h))
        return last(h)


def sample(mean: Tensor, ln_var: Tensor, noise: Tensor) -> Tensor:
    return (mean + torch.exp(ln_var / 2) * noise).flatten(0, 1)


def kl(mean: Tensor, ln_var: Tensor) -> Tensor:
    return (mean.square() + ln_var.exp() - ln_var - 1).sum() / (2 * len(mean))


def bernoulli_nll(logits: Tensor, x: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)


class CensoredVAE(nn.Module):
    def __init__(
        self,
        cond: str = "full",
        lam: float = 0.0,
        gamma: float = 1.0,
        *,
        pixels: int = 784,
        classes: int = 10,
        latent: int = 20,
        hidden: int = 500,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.cond, self.lam, self.gamma = cond, lam, gamma
        middle = [hidden] * layers
        self.encoder = MLP(pixels + classes * (cond == "full"), *middle, 2 * latent)
        self.decoder = MLP(latent + classes * (cond != "basic"), *middle, pixels)
        self.adversary = MLP(latent, *middle, classes)

    def forward(self, x: Tensor, s: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """The main loss and its terms. `s` is one-hot and `noise` is (k, B, latent)."""
        posterior = self.encoder(torch.cat([x, s], dim=1) if self.cond == "full" else x)
        mean, ln_var = posterior.chunk(2, dim=1)
        z = sample(mean, ln_var, noise)
        if len(noise) > 1:
            x, s = x.repeat(len(noise), 1), s.repeat(len(noise), 1)
        logits = self.decoder(z if self.cond == "basic" else torch.cat([z, s], dim=1))
        terms = {"kl": kl(mean, ln_var), "decoder/nll": bernoulli_nll(logits, x)}
        loss = self.gamma * terms["kl"] + terms["decoder/nll"]
        if self.lam:
            terms["adversary/nll"] = self.adversary_loss(z, s)
            loss = loss - self.lam * terms["adversary/nll"]
        return terms | {"mean": mean, "ln_var": ln_var, "z": z, "loss": loss}

    def adversary_loss(self, z: Tensor, s: Tensor) -> Tensor:
        return F.cross_entropy(self.adversary(z), s)

    def players(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """The parameters of the main optimiser, and those of the adversary's."""
        main = [*self.encoder.parameters(), *self.decoder.parameters()]
        return main, list(self.adversary.parameters())

    def chainer_parameters(self) -> dict[str, nn.Parameter]:
        """The parameters under their names in `model.h5`. The layouts are the same."""
        return {
            name.replace(".weight", "/W").replace(".bias", "/b").replace(".", "/"): parameter
            for name, parameter in self.named_parameters()
        }

    @torch.no_grad()
    def load(self, weights: Mapping[str, Any]) -> None:
        """Take weights from a mapping of arrays, such as an open `h5py.File` of `model.h5`."""
        for name, parameter in self.chainer_parameters().items():
            parameter.copy_(torch.as_tensor(weights[name][()]))


class ChainerAdam(torch.optim.Adam):
    """PyTorch adds epsilon after the bias correction and Chainer before; this makes up for it."""

    def __init__(self, params: Iterable[nn.Parameter], **options: Any) -> None:
        super().__init__(params, **options)
        self.register_step_pre_hook(lambda *_: self.rescale_epsilon())

    def rescale_epsilon(self) -> None:
        for group in self.param_groups:
            t = int(self.state[group["params"][0]].get("step", 0)) + 1
            group["eps"] = self.defaults["eps"] / math.sqrt(1 - group["betas"][1] ** t)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


def train_step(
    model: CensoredVAE,
    main: torch.optim.Optimizer,
    adversary: torch.optim.Optimizer,
    x: Tensor,
    s: Tensor,
    noise: Tensor,
) -> tuple[dict[str, Tensor], Tensor]:
    """The VAE's turn, then the adversary's on the same codes. Gives both losses."""
    terms = model(x, s, noise)
    descend(main, terms["loss"])
    cross_entropy = model.adversary_loss(terms["z"].detach(), s.repeat(len(noise), 1))
    descend(adversary, cross_entropy)
    return terms, cross_entropy
