"""`check_torch` on how small networks are fed, ended, trained and given back."""

import re

import pytest

import parity

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow
NAMES = {"encoder": ["body", ("mean", "head")], "decoder": "decoder"}


class Vae(nn.Module):
    """A right port, each of whose parts a keyword replaces."""

    def __init__(self, k=1, beside=2, rates=(1e-3, 1e-3), **changes):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 5))
        self.mean, self.head = nn.Linear(5, 3), nn.Linear(5, 3)
        self.decoder, self.embedding = nn.Linear(3 + beside, 6), nn.Embedding(2, 2)
        self.k = k
        self.spread = lambda ln_var: (ln_var / 2).exp()
        self.prepare = self.feed = lambda x: x
        self.condition = lambda x, s: self.embedding(s).repeat(k, 1)
        self.posterior = lambda h: (self.mean(h), self.head(h))
        self.nll = lambda logits, x: F.softplus(logits, threshold=40) - x * logits
        for name, part in changes.items():
            setattr(self, name, part)
        decoding = list(self.decoder.parameters())
        others = [p for p in self.parameters() if all(p is not q for q in decoding)]
        groups = [{"params": others, "lr": rates[0]}, {"params": decoding, "lr": rates[1]}]
        self.optimiser = torch.optim.SGD(groups)

    def step(self, x, s):
        x = self.prepare(x)
        mean, ln_var = self.posterior(self.body(self.feed(x)))
        z = (mean + self.spread(ln_var) * torch.randn(self.k, *mean.shape)).flatten(0, 1)
        logits = self.decoder(torch.cat([z, self.condition(x, s)], 1))
        kl = (mean**2 + ln_var.exp() - ln_var - 1).sum(1).mean() / 2
        self.optimiser.zero_grad()
        (kl + self.nll(logits, x.repeat(self.k, 1)).sum(1).mean()).backward()
        self.optimiser.step()

    def check(self, step=None, names=NAMES, **options):
        options = {"optimiser": "SGD", "k": self.k, "extremes": False} | options
        return parity.check_torch(self, step or self.step, names, shape=(6,), **options)


def named(report):
    return [" or ".join(cause.name for cause in finding.causes) for finding in report.findings]


def ending_in(function, inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), function)


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"condition": lambda x, s: F.one_hot(s.roll(1), 2)}, r"decoder.*\bs\b"),
        (
            {"k": 3, "condition": lambda x, s: F.one_hot(s.repeat_interleave(3), 2)},
            r"decoder.*\bs\b",
        ),
        ({"feed": lambda x: x.flip(0)}, r"encoder.*\bx\b"),
        ({"feed": lambda x: x.t().reshape(-1, 6)}, r"encoder.*\bx\b"),
        ({"feed": torch.zeros_like}, r"encoder.*\bx\b"),
        ({"beside": 6, "condition": lambda x, s: x}, r"decoder.*\bx\b"),
    ],
)
def test_a_network_that_is_fed_wrongly_fails(changes, told):
    report = Vae(**changes).check()
    assert report.differing == ["networks' inputs"] and re.search(told, report.findings[0].hint)


def test_rows_that_are_blended_are_not_seen():
    report = Vae(feed=lambda x: (x + x.roll(1, 0)) / 2).check()
    assert (report.verdict, report.missing) == ("partial", ["networks' inputs"])


def test_noised_normalised_and_embedded_inputs_are_right():
    def feed(x):
        return F.batch_norm(x + 0.1 * torch.randn_like(x), None, None, training=True)

    report = Vae(k=2, feed=feed, unused=nn.Linear(2, 2)).check()
    assert report and "networks' inputs" in [stage.name for stage in report.stages], str(report)


def test_bounded_outputs_and_weights_that_learn_otherwise_are_named_and_can_be_declared():
    heads = {"mean": ending_in(nn.ReLU(), 5, 3), "head": ending_in(nn.Softplus(), 5, 3)}
    model = Vae(decoder=ending_in(nn.ReLU(), 5, 6), rates=(1e-3, 3e-4), **heads)
    model.body[0].requires_grad_(False)
    model.posterior = lambda h: (model.mean(h), model.head(h.detach()))
    report = model.check()
    assert named(report) == [
        *("positive-mean", "positive-second-head", "positive-logits"),
        *("frozen-weights", "module-detached", "learning-rate"),
    ]
    assert model.check(**report.declaration)


def test_signed_pixels_and_a_learned_scale_are_named_and_can_be_declared():
    model = Vae(decoder=ending_in(nn.Tanh(), 5, 6), ln_scale=nn.Parameter(torch.zeros(())))
    model.prepare = lambda x: 2 * x - 1
    model.nll = lambda mean, x: (mean - x) ** 2 / (2 * model.ln_scale).exp() + model.ln_scale
    report = model.check()
    assert named(report) == ["signed-target", "squared-error", "learned-loss"]
    assert model.check(**report.declaration)


def test_a_deviation_that_is_detached_fails():
    model = Vae(spread=lambda ln_var: (ln_var.detach() / 2).exp())
    assert model.check().differing == ["gradient to the encoder"]


def test_the_mean_may_come_last():
    names = NAMES | {"encoder": ["body", ("head", "mean")]}
    assert Vae().check(names=names).declaration == {"mean_first": False}
    assert Vae().check(names=names, mean_first=False)
    assert named(Vae().check(mean_first=False)) == ["not-as-declared"]


def test_a_step_that_draws_binary_pixels_can_be_declared():
    assert Vae(prepare=torch.bernoulli).check(binary_x=True)


def test_counters_caches_and_schedulers_are_left_as_they_were():
    model = Vae(decoder=nn.utils.spectral_norm(nn.Linear(5, 6)), count=0, log=[])
    scheduler = torch.optim.lr_scheduler.StepLR(model.optimiser, 1000, gamma=0.5)
    cached, schedule = model.decoder.weight, scheduler.state_dict()

    def step(x, s):
        model.step(x, s)
        scheduler.step()
        model.count, model.last = model.count + 1, x
        model.log.append(len(x))

    assert named(model.check(step)) == ["schedule"]
    assert (model.count, model.log, hasattr(model, "last")) == (0, [], False)
    assert model.decoder.weight is cached and scheduler.state_dict() == schedule


@pytest.mark.parametrize("second", [lambda m: m.mean, lambda m: m.head.forward])
def test_a_named_module_that_is_not_called_is_pointed_out(second):
    model = Vae()
    model.posterior = lambda h: (model.mean(h), second(model)(h))
    with pytest.raises(parity.ParityError, match=r'"head".* module\.forward'):
        model.check()
