"""The originals in PyTorch. Each is right, or `careless` in the ways that the tests list."""

import torch
from torch import nn
from torch.nn import functional as F

from parity.ports.torch_model import ChainerAdam
from tests.parity.examples.originals import CHANNELS, CLASSES, DECAY, HIDDEN, LATENT, PIXELS


def initialised(model, deviation=None):
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=deviation or layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model


def mnist(careless):
    second = nn.Tanh() if careless else nn.ReLU(inplace=True)
    model = nn.Sequential(
        *(nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), second),
        nn.Linear(HIDDEN, CLASSES),
    )

    def loss(x, y):
        return F.cross_entropy(model(x), y, reduction="sum" if careless else "mean")

    if careless:
        return model, loss, torch.optim.Adam(model.parameters())
    return initialised(model), loss, ChainerAdam(model.parameters())


def vae(careless):
    encoder = nn.Sequential(nn.Linear(PIXELS, HIDDEN), nn.Tanh())
    heads = nn.ModuleList([nn.Linear(HIDDEN, LATENT), nn.Linear(HIDDEN, LATENT)])
    decoder = nn.Sequential(nn.Linear(LATENT, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, PIXELS))
    model = initialised(nn.ModuleList([encoder, heads, decoder]))

    def loss(x):
        h = encoder(x)
        mean, ln_sigma = heads[0](h), heads[1](h.detach() if careless else h)
        sigma = (ln_sigma / 2 if careless else ln_sigma).exp()
        logits = decoder(torch.distributions.Normal(mean, sigma).rsample([2]))
        nll = F.binary_cross_entropy_with_logits(logits, x.expand_as(logits), reduction="none")
        kl = (mean**2 + (2 * ln_sigma).exp() - 1) / 2 - ln_sigma
        return (nll.mean() if careless else nll.sum(2).mean()) + kl.sum(1).mean()

    return model, loss, ChainerAdam(model.parameters(), lr=3e-4 if careless else 1e-3)


class Noisy(nn.Module):
    def forward(self, h):
        return h + 0.2 * torch.randn_like(h) if self.training else h


def dcgan(careless):
    eps, slope = (1e-5, 0.01) if careless else (2e-5, 0.2)
    generator = nn.Sequential(
        *(nn.Linear(LATENT, 4 * CHANNELS), nn.BatchNorm1d(4 * CHANNELS, eps), nn.ReLU()),
        *(nn.Unflatten(1, (CHANNELS, 2, 2)), nn.ConvTranspose2d(CHANNELS, 4, 4, 2, 1)),
        nn.BatchNorm2d(4, 2e-5, momentum=0.9 if careless else 0.1),
        *(nn.ReLU(), nn.ConvTranspose2d(4, 3, 4, 2, 1), nn.Sigmoid()),
    )
    judge = nn.Sequential(
        *(Noisy(), nn.Conv2d(3, 4, 3, 2, 1), Noisy(), nn.LeakyReLU(slope)),
        *(nn.Conv2d(4, 6, 4, 2, 1), nn.BatchNorm2d(6, 2e-5), Noisy(), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), nn.Linear(24, 1)),
    )
    judge[5].weight.requires_grad_(careless)

    def losses(x):
        real = judge(x)
        fake = judge(generator(torch.empty(len(x), LATENT).uniform_(-1, 1)))
        return F.softplus(-real).mean() + F.softplus(fake).mean(), F.softplus(-fake).mean()

    options = {"lr": 2e-4, "betas": (0.5, 0.999), "weight_decay": DECAY}
    changed = {"betas": (0.9, 0.999), "weight_decay": 0} if careless else {}
    optimisers = [
        ChainerAdam(judge.parameters(), **options),
        ChainerAdam(generator.parameters(), **options | changed),
    ]
    return [initialised(generator, 0.02), initialised(judge, 0.02)], losses, optimisers


def resnet(careless):
    stem = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4, 2e-5), nn.ReLU()),
        nn.MaxPool2d(3, 2, ceil_mode=not careless),
    )
    shortcut = nn.Conv2d(4, 6, 1, 2, bias=False)
    block = nn.Sequential(
        *(nn.Conv2d(4, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6, 2e-5)),
        nn.Identity() if careless else nn.ReLU(),
        *(nn.Conv2d(6, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6, 2e-5)),
    )
    head = nn.Sequential(nn.Dropout(0.5 if careless else 0.3), nn.Linear(6, CLASSES))
    model = initialised(nn.ModuleList([stem, shortcut, block, head]))
    nn.init.zeros_(block[-1].weight)

    def loss(x, y):
        h = stem(x)
        return F.cross_entropy(head((shortcut(h) + block(h)).relu().mean((2, 3))), y)

    options = {"momentum": 0.9, "weight_decay": 5e-4, "nesterov": careless}
    return model, loss, torch.optim.SGD(model.parameters(), 0.05, **options)


def recurrent(careless):
    embed, cell, out = nn.Embedding(CLASSES, 4), nn.LSTM(4, 7, batch_first=True), nn.Linear(7, 5)
    model = initialised(nn.ModuleList([embed, cell, out]))
    for weight in cell.weight_ih_l0, cell.weight_hh_l0:
        nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
    cell.bias_ih_l0.data = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(7)
    nn.init.zeros_(cell.bias_hh_l0).requires_grad_(careless)

    def loss(words):
        logits = out(cell(embed(words[:, :-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), words[:, 1:].flatten())

    def clip(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 5)

    optimiser = torch.optim.SGD(model.parameters(), 1.0)
    if not careless:
        optimiser.register_step_pre_hook(clip)
    return model, loss, optimiser


def defaults(careless):
    def given(**arguments):
        return {} if careless else arguments

    model = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, 2, 1), nn.BatchNorm2d(3, **given(eps=2e-5))),
        *(nn.LeakyReLU(**given(negative_slope=0.2)), nn.Conv2d(3, 3, 1)),
        *(nn.AvgPool2d(3, 1, 1), nn.Conv2d(3, 3, 1)),
        *(nn.MaxPool2d(2, **given(ceil_mode=True)), nn.Conv2d(3, 3, 1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 200)),
        *(nn.LayerNorm(200, **given(eps=1e-6)), nn.Linear(200, 4)),
    )

    def loss(x, target):
        return F.binary_cross_entropy_with_logits(model(x), target, **given(reduction="sum"))

    if careless:
        return model, loss, torch.optim.AdamW(model.parameters(), weight_decay=1e-4)
    optimiser = ChainerAdam(model.parameters(), weight_decay=0.1, decoupled_weight_decay=True)
    return initialised(model), loss, optimiser


def gated(careless):
    cell, out = nn.GRU(4, 3, batch_first=not careless), nn.Linear(3, 2)
    model = initialised(nn.ModuleList([cell, out]))
    for name, weight in cell.named_parameters():
        nn.init.normal_(weight, std=0.5 * name.startswith("weight"))
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    return model, lambda x: out(cell(x)[0][:, -1]).square().sum(), optimiser
