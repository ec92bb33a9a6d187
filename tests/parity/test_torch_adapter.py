"""`check_torch` on models written as PyTorch's users write them."""

import pytest

import parity

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow
NAMES = {"encoder": ["a", ("mu", "logvar")], "decoder": ["b", "c"]}


class VAE(nn.Module):
    def __init__(self, pixels=784, hidden=400, latent=20, activation=F.relu, clamp=None):
        super().__init__()
        self.activation, self.clamp = activation, clamp
        self.a, self.b = nn.Linear(pixels, hidden), nn.Linear(latent, hidden + 1)
        self.mu, self.logvar = nn.Linear(hidden, latent), nn.Linear(hidden, latent)
        self.c = nn.Linear(hidden + 1, pixels)

    def forward(self, x):
        h = self.activation(self.a(x))
        mu, logvar = self.mu(h), self.logvar(h)
        logvar = logvar.clamp(*self.clamp) if self.clamp else logvar
        z = mu + torch.randn_like(mu) * torch.exp(0.5 * logvar)
        return self.c(self.activation(self.b(z))), mu, logvar


def usual_loss(logits, x, mu, logvar):
    bce = F.binary_cross_entropy(torch.sigmoid(logits), x, reduction="sum")
    return bce - 0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())


def right_loss(logits, x, mu, logvar):
    bce = F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
    return (bce - 0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())) / len(x)


def chainer_adam(parameters, **options):
    from parity.ports.torch_model import ChainerAdam

    return ChainerAdam(parameters, **options)


def ten_lines(model, loss=right_loss, adam=chainer_adam, clip=None, **options):
    optimizer = adam(model.parameters(), lr=1e-3)

    def step(x):
        optimizer.zero_grad()
        logits, mu, logvar = model(x)
        loss(logits, x, mu, logvar).backward()
        clip and nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()

    return parity.check_torch(model, step, NAMES, **options)


def small(**changes):
    return VAE(30, 17, 5, **{"activation": torch.tanh} | changes)


def named(report):
    return [cause.name for finding in report.findings for cause in finding.causes]


def test_the_usual_vae_is_told_of_every_difference_at_once():
    torch.manual_seed(0)
    model = VAE(100, 50)
    report = ten_lines(model, usual_loss, torch.optim.Adam, initialisation=True)
    assert named(report) == [
        *("kl-summed-over-rows", "nll-summed-over-rows", "torch-adam"),
        *("torch-initialisation", "large-values"),
    ]
    for layer in model.children():
        nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        nn.init.zeros_(layer.bias)
    assert ten_lines(model, usual_loss, torch.optim.Adam, initialisation=True, **report.declaration)


def test_a_right_port_of_400_hidden_units_stays_far_within_its_tolerances():
    report = ten_lines(VAE(activation=torch.tanh))
    assert report and report.worst < 0.01, str(report)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("options", "names", "told"),
    [
        ({"weight_decay": 2e-2}, ["adam-options"], "weight_decay=0.02"),
        ({"betas": (0.9, 0.99)}, ["adam-options"], "0.99)"),
        ({"lr": 3e-4, "eps": 1e-3}, ["learning-rate", "adam-options"], "0.0003"),
    ],
)
def test_wrong_constants_are_all_told(options, names, told, dtype):
    def adam(parameters, lr):
        return chainer_adam(parameters, **options)

    report = ten_lines(small(clamp=(-10, 20)), adam=adam, clip=5, gamma=4, dtype=dtype)
    assert set(named(report)) == {"kl-weight", "clipping", "large-values", *names}
    assert told in str(report)


class OwnAdam(torch.optim.Optimizer):
    def __init__(self, parameters, lr, beta1=0.9):
        super().__init__(parameters, {"lr": lr, "beta1": beta1})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        beta1 = group["beta1"]
        for weight in group["params"]:
            t, m, v = self.state[weight].get("all", (0, 0, 0))
            t, m = t + 1, beta1 * m + (1 - beta1) * weight.grad
            v = 0.999 * v + 0.001 * weight.grad**2
            self.state[weight]["all"] = t, m, v
            weight -= group["lr"] * (1 - 0.999**t) ** 0.5 / (1 - beta1**t) * m / (v.sqrt() + 1e-8)


@pytest.mark.parametrize(("beta1", "differing"), [(0.9, []), (0.8, ["main update"])])
def test_an_adam_that_is_written_by_hand(beta1, differing):
    report = ten_lines(small(), adam=lambda parameters, lr: OwnAdam(parameters, lr, beta1))
    assert report.differing == differing and bool(report) == (not differing)


class Censored(nn.Module):
    def __init__(self, cond):
        super().__init__()

        def mlp(inputs, outputs):
            return nn.Sequential(nn.Linear(inputs, 11), nn.Tanh(), nn.Linear(11, outputs))

        self.cond, self.adversary = cond, mlp(5, 3)
        self.encoder = mlp(30 + 3 * (cond == "full"), 10)
        self.decoder = mlp(5 + 3 * (cond != "basic"), 30)


def check_censored(cond, k=1, sign=-1, sample="rsample"):
    model = Censored(cond)
    main = chainer_adam([*model.encoder.parameters(), *model.decoder.parameters()])
    own = chainer_adam(model.adversary.parameters())

    def step(x, labels):
        s = F.one_hot(labels, 3).float()
        mu, logvar = model.encoder(torch.cat([x, s], 1) if cond == "full" else x).chunk(2, 1)
        z = getattr(torch.distributions.Normal(mu, (logvar / 2).exp()), sample)([k]).flatten(0, 1)
        logits = model.decoder(z if cond == "basic" else torch.cat([z, s.repeat(k, 1)], 1))
        loss = right_loss(logits, *(a.repeat(k, 1) for a in (x, mu, logvar)))
        main.zero_grad()
        (loss + sign * 7 * F.cross_entropy(model.adversary(z), labels.repeat(k))).backward()
        main.step()
        own.zero_grad()
        F.cross_entropy(model.adversary(z.detach()), labels.repeat(k)).backward()
        own.step()

    names = dict(model.named_children())
    return parity.check_torch(model, step, names, lambda_=7, k=k)


@pytest.mark.parametrize(("cond", "k"), [("full", 1), ("partial", 3), ("basic", 1)])
def test_a_model_with_an_adversary_passes(cond, k):
    report = check_censored(cond, k)
    assert report, str(report)


def test_mistakes_in_the_game_are_named():
    report = check_censored("full", sign=1, sample="sample")
    assert named(report) == ["sample-detached", "adversary-sign-flipped"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (NAMES | {"encoder": "aa"}, r"\baa\b.*\ba\b"),
        (NAMES | {"encoder/l1": "a"}, "encoder/l1.*parity.compare"),
        ({"enc": "a"}, "names.*encoder"),
        (NAMES, "torch.optim"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(names, message):
    with pytest.raises(parity.ParityError, match=message):
        parity.check_torch(small(), lambda x: None, names)


def test_a_pytorch_loss_alone():
    def loss(logits, x, mean, ln_var):
        return right_loss(logits, x, mean, ln_var)

    assert parity.check_loss(loss, convert=torch.as_tensor, gradient=torch.func.grad)
