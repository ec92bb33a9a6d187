"""`check_torch`, with mapped layers, on models written as PyTorch's users write them."""

import pytest

import parity

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow
NAMES = {"encoder/l1": "a", "encoder/l2": ("mu", "logvar"), "decoder/l1": "b", "decoder/l2": "c"}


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
        *("relu", "kl-summed-over-rows", "nll-summed-over-rows", "torch-adam"),
        *("torch-initialisation", "logarithm-clamped"),
    ]
    for layer in model.children():
        nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        nn.init.zeros_(layer.bias)
    assert ten_lines(model, usual_loss, torch.optim.Adam, initialisation=True, **report.declaration)


def test_a_right_port_of_400_hidden_units_stays_far_within_its_tolerances():
    report = ten_lines(VAE(activation=torch.tanh))
    assert report and report.worst < 0.01, str(report)


def test_dropout_and_a_slope_are_recognised_and_can_be_declared():
    model = small(activation=lambda a: F.dropout(F.leaky_relu(a, 0.3), 0.2))
    declaration = ten_lines(model).declaration
    assert declaration == {"activation": "leaky_relu(0.3)", "dropout": True}
    assert ten_lines(model, **declaration)


def test_an_activation_with_a_wrong_slope_fails():
    (finding,) = ten_lines(small(activation=lambda a: a + (a.tanh() - a).detach())).findings[:1]
    assert (finding.difference.tensor, finding.causes) == ("the slope of encoder/h1", [])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("adam", "told"),
    [
        (lambda p, lr: chainer_adam(p, weight_decay=2e-2), "adds 0.02 times"),
        (lambda p, lr: chainer_adam(p, lr=3e-4, betas=(0.5, 0.999)), "beta1 is 0.5."),
    ],
)
def test_wrong_constants_are_fitted(adam, told, dtype):
    report = str(ten_lines(small(clamp=(-10, 20)), adam=adam, clip=5, gamma=4, dtype=dtype))
    clamps = "clamped from below at -10.", "clamped from above at 20."
    for diagnosis in told, *clamps, "clipped to a joint norm of 5.", "with weight 1.":
        assert diagnosis in report
    assert ("rate is 0.0003." in report) == ("beta1" in told)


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

    names = {
        f"{net}/l{n + 1}": f"{net}.{2 * n}" for net, _ in model.named_children() for n in (0, 1)
    }
    return parity.check_torch(model, step, names, lambda_=7, k=k)


@pytest.mark.parametrize(("cond", "k"), [("full", 1), ("partial", 3), ("basic", 1)])
def test_a_model_with_an_adversary_passes(cond, k):
    report = check_censored(cond, k)
    assert report, str(report)


def test_mistakes_in_the_game_are_named():
    report = check_censored("full", sign=1, sample="sample")
    assert named(report) == ["adversary-sign-flipped", "sample-detached"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (NAMES | {"encoder/l1": "aa"}, "no layer aa; did you mean a?"),
        (NAMES | {"encoder/l2": "mu"}, "logvar.weight belongs to no layer"),
        (NAMES | {"decoder/l1": "c", "decoder/l2": "b"}, "30 outputs, but decoder/l2 5 inputs"),
        ({"enc": "a"}, "names needs the keys encoder/l1"),
        (NAMES, "must end with the step"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(names, message):
    with pytest.raises(parity.ParityError, match=message):
        parity.check_torch(small(), lambda x: None, names)


def test_a_pytorch_loss_alone():
    def loss(logits, x, mean, ln_var):
        return right_loss(logits, x, mean, ln_var)

    assert parity.check_loss(loss, convert=torch.as_tensor, gradient=torch.func.grad)
