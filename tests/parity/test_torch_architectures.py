"""`check_torch` with whole networks, which have convolutions, batch normalisation and dropout."""

import copy
import re
from functools import partial

import pytest

import parity
from parity.cases.files import VECTORS

torch = pytest.importorskip("torch")
nn, F, Normal = torch.nn, torch.nn.functional, torch.distributions.Normal
pytestmark = pytest.mark.slow


def draw(mean, ln_var):
    return mean + (ln_var / 2).exp() * torch.randn_like(mean)


def kl(mean, ln_var):
    return (mean**2 + ln_var.exp() - ln_var - 1).sum(1).mean() / 2


def pairwise_kl(mean, ln_var):
    q, p = Normal(mean[:, None], (ln_var[:, None] / 2).exp()), Normal(mean, (ln_var / 2).exp())
    return torch.distributions.kl_divergence(q, p).sum(2).mean()


def nll(logits, x):
    return F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)


class Reverse(nn.Module):
    def forward(self, z):
        return 8 * z.detach() - 7 * z


class Trainer(nn.Module):
    """A right port at lambda = 7, each of whose parts a keyword replaces."""

    cond, k = "partial", 1
    draw, kl, nll = map(staticmethod, (draw, kl, nll))

    def __init__(self, optimiser=None, squash=None, reverse=False, **changes):
        from parity.ports.torch_model import ChainerAdam

        super().__init__()
        vars(self).update(changes)
        torch.manual_seed(0)
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1 + (self.cond == "full"), 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True)),
            *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(5 + 3 * (self.cond != "basic"), 64), nn.ReLU(), nn.Unflatten(1, (4, 4, 4))),
            *(nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 1, 4, 2, 1), squash or nn.Identity()),
        )
        self.adversary = nn.Sequential(Reverse() if reverse else nn.Identity(), nn.Linear(5, 3))
        self.vae = [*self.encoder.parameters(), *self.decoder.parameters()]
        optimiser = optimiser or ChainerAdam
        self.main = optimiser(self.vae, lr=1e-3)
        self.own = optimiser(self.adversary.parameters(), lr=1e-3)

    def elbo(self, x, s):
        planes = [x, s.view(-1, 1, 1, 1).expand_as(x).float()] if self.cond == "full" else [x]
        mean, ln_var = self.encoder(torch.cat(planes, 1)).chunk(2, 1)
        z = self.draw(mean, ln_var)
        labels = [F.one_hot(s.repeat(self.k), 3).float()] * (self.cond != "basic")
        logits = self.decoder(torch.cat([z, *labels], 1))
        return self.kl(mean, ln_var) + self.nll(logits, x.repeat(self.k, 1, 1, 1)), z

    def guess(self, z, s):
        return F.cross_entropy(self.adversary(z), s.repeat(self.k))

    def censor(self, model, z, s):
        return -7 * model.guess(z, s)

    def main_turn(self, x, s):
        elbo, z = self.elbo(x, s)
        descend(self.main, elbo + self.censor(self, z, s))
        return z.detach()

    def step(self, model, x, s):
        descend(model.own, model.guess(model.main_turn(x, s), s))

    def check(self, **options):
        names = {name: name for name in ("encoder", "decoder", "adversary")}
        options = {"lambda_": 7, "k": self.k, "shape": (1, 8, 8)} | options
        return parity.check_torch(self, partial(self.step, self), names, **options)


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def named(report):
    return [" or ".join(cause.name for cause in finding.causes) for finding in report.findings]


def test_one_report_names_three_unrelated_mistakes_in_a_convolutional_vae():
    model = Trainer(
        draw=lambda mean, ln_var: mean * torch.randn_like(mean) + (ln_var / 2).exp(),
        kl=lambda mean, ln_var: len(mean) * kl(mean, ln_var),
        censor=lambda model, z, s: -7 * model.guess(z.detach(), s),
    )
    names = {"encoder": model.encoder, "decoder": model.decoder, "adversary": model.adversary}
    report = parity.check_torch(
        model, partial(model.step, model), names, shape=(1, 8, 8), lambda_=7
    )
    planted = ["mean-and-deviation-swapped", "adversary-term-detached", "kl-summed-over-rows"]
    assert named(report) == planted


def test_the_manuals_first_example():
    manual = (VECTORS.parents[1] / "docs" / "oracle.md").read_text()
    script, shown = re.search(r"```python\n([^`]*)```\s+```text\n([^`]*)\n```", manual).groups()
    model, printed = Trainer(torch.optim.Adam, censor=lambda model, z, s: 7 * model.guess(z, s)), []
    given = {"model": model, "train_step": partial(model.step, model)}
    exec(script.replace("28, 28", "8, 8"), given | {"print": printed.append})
    names = r'\[[a-z-]+\]|\w+="\w+"'
    assert re.findall(names, str(printed[0])) == re.findall(names, shown) != []


def freezing(model, x, s):
    model.requires_grad_(True).adversary.requires_grad_(False)
    z = model.main_turn(x, s)
    model.requires_grad_(False).adversary.requires_grad_(True)
    descend(model.own, model.guess(z, s))


def with_a_closure_and_autograd(model, x, s):
    def closure():
        elbo, closure.z = model.elbo(x, s)
        model.main.zero_grad()
        torch.autograd.backward(elbo - 7 * model.guess(closure.z, s))

    model.main.step(closure)
    weights = list(model.adversary.parameters())
    gradients = torch.autograd.grad(model.guess(closure.z.detach(), s), weights)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    model.own.step()


def one_loss(sign):
    def step(model, x, s):
        elbo, z = model.elbo(x, s)
        model.zero_grad()
        (elbo + sign * model.guess(z, s)).backward()
        model.main.step()
        model.own.step()

    return step


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"cond": "full"}, {"cond": "full"}),
        ({"cond": "basic"}, {"cond": "basic", "dtype": "float32"}),
        ({"step": with_a_closure_and_autograd}, {}),
        ({"step": one_loss(1), "reverse": True}, {}),
        ({"k": 3, "draw": lambda m, v: Normal(m, (v / 2).exp()).rsample([3]).flatten(0, 1)}, {}),
        (
            {
                "kl": lambda mean, ln_var: kl(mean, ln_var) + 0.5 * pairwise_kl(mean, ln_var),
                "nll": lambda logits, x: 1.5 * nll(logits, x),
                "censor": lambda *_: 0,
            },
            {"method": "invariant", "lambda_": 0.5},
        ),
    ],
)
def test_a_right_port_passes_however_it_is_written(changes, options):
    report = Trainer(**changes).check(**options)
    assert report and report.worst < 0.1, str(report)


def test_a_step_may_freeze_networks_and_all_is_left_as_it_was():
    model = Trainer(step=freezing)
    model.step(model, torch.rand(4, 1, 8, 8), torch.arange(4) % 3)
    model.requires_grad_(True).eval()

    def state():
        optimisers = [optimiser.state_dict()["state"] for optimiser in (model.main, model.own)]
        flags = [p.requires_grad for p in model.parameters()] + [
            m.training for m in model.modules()
        ]
        grads = [p.grad for p in model.parameters()]
        epsilon = model.main.param_groups[0]["eps"]
        return [model.state_dict(), optimisers, grads, flags, epsilon, torch.get_rng_state()]

    before = copy.deepcopy(state())
    assert model.check()
    with pytest.raises(parity.ParityError, match=r"\(7, 1, 9, 9\)"):
        model.check(shape=(1, 9, 9))
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert torch.get_default_dtype() == torch.float32


def reseeded(mean, ln_var):
    torch.default_generator.manual_seed(0)
    return draw(mean, ln_var)


def leaking(model, x, s):
    elbo, z = model.elbo(x, s)
    model.zero_grad()
    (elbo - 7 * model.guess(z, s)).backward(retain_graph=True)
    model.guess(z, s).backward()
    model.main.step()
    model.own.step()


def moving_the_encoder(model, x, s):
    if len(model.own.param_groups) == 1:
        model.own.add_param_group({"params": model.encoder.parameters()})
    model.main_turn(x, s)
    descend(model.own, model.guess(model.elbo(x, s)[1], s))


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        (
            {"draw": reseeded, "squash": nn.Sigmoid(), "step": leaking},
            ["noise-repeated", "sigmoid-twice", "adversary-loss-leaks", "adversary-gradients-kept"],
        ),
        (
            {"draw": lambda m, v: draw(m, 2 * v), "step": moving_the_encoder},
            ["variance-as-deviation", "adversary-on-fresh-codes", "adversary-turn-moves-others"],
        ),
        (
            {"draw": lambda m, v: m + (v / 2).exp() * torch.rand(5), "step": one_loss(-7)},
            ["noise-uniform", "noise-broadcast", "adversary-minimises-main-loss"],
        ),
        (
            {"draw": lambda m, v: m, "step": lambda model, x, s: model.main_turn(x, s)},
            ["no-noise", "never-updated"],
        ),
        (  # Behind three differences that have no name.
            {
                "draw": lambda m, v: draw(m, v).tanh(),
                "kl": lambda m, v: kl(m, v).sqrt(),
                "nll": F.smooth_l1_loss,
                "censor": lambda model, z, s: 7 * model.guess(z, s),
            },
            ["", "", "", "adversary-sign-flipped"],
        ),
    ],
)
def test_every_mistake_is_named(changes, names):
    assert named(Trainer(**changes).check()) == names


def adversary_first_with_clipping(model, x, s):
    descend(model.own, model.guess(model.elbo(x, s)[1].detach(), s))
    elbo, z = model.elbo(x, s)
    model.main.zero_grad()
    (elbo - 7 * model.guess(z, s)).backward()
    nn.utils.clip_grad_norm_(model.vae, 5000)
    model.main.step()


@pytest.mark.parametrize(
    ("changes", "declaration"),
    [
        (
            {
                "draw": lambda m, head: Normal(m, F.softplus(head)).rsample(),
                "kl": lambda m, head: kl(m, 2 * F.softplus(head).log()),
                "squash": nn.Tanh(),
                "nll": F.mse_loss,
                "optimiser": lambda weights, lr: torch.optim.SGD(weights, 0.01, momentum=0.9),
            },
            {"sigma": "softplus", "likelihood": "squared_error", "optimiser": "SGD"}
            | {"reduction": {"reconstruction": "mean"}, "learning_rate": 0.01},
        ),
        (
            {"step": adversary_first_with_clipping},
            {"turns": ("adversary", "main"), "adversary_codes": "fresh", "clipping": True},
        ),
    ],
)
def test_choices_are_no_mistakes_and_pass_once_declared(changes, declaration):
    report = Trainer(**changes).check()
    assert report.declaration == declaration
    assert not any(finding.causes[0].inconsistent for finding in report.findings)
    assert report.verdict == "fail" and Trainer(**changes).check(**declaration)


def test_a_step_for_one_batch_size_is_refused_until_that_is_declared():
    model = Trainer(draw=lambda m, v: m + (v / 2).exp() * torch.randn(12, 5))
    with pytest.raises(parity.ParityError, match="batch_size"):
        model.check()
    assert model.check(batch_size=12)


def test_moyers_vib_with_a_chain_of_modules_and_the_wrong_conditioning():
    sizes = {"body": (9, 6), "mean": (6, 4), "ln_var": (6, 4), "decoder": (4, 9), "head": (4, 2)}
    net = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})
    optimiser = torch.optim.RMSprop(net.parameters(), lr=1e-3)

    def step(x, s, y):
        h = net.body(x).relu()
        z = draw(mean := net.mean(h), ln_var := net.ln_var(h))
        loss = F.cross_entropy(net.head(z), y) + 0.5 * pairwise_kl(mean, ln_var)
        descend(optimiser, loss + 0.3 * nll(net.decoder(z), x))

    names = {"encoder": ["body", ("mean", "ln_var")], "decoder": "decoder", "predictor": "head"}
    options = {"method": "vib", "lambda_": 0.3, "beta": 0.2, "optimiser": "RMSprop"}
    report = parity.check_torch(net, step, names, **options)
    assert named(report) == ["cond-basic"]
    right = {stage.name for stage in report.stages if stage.status == "right"}
    assert {"pairwise KL", "prediction", "predictor's codes", "main update"} <= right
