"""`check_torch` on what holds of any right step, and on steps as people write them today."""

import re

import pytest

import parity

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = [function]  # a list hides a layer from `parameters()`

    def forward(self, h):
        return self.function[0](h)


def kl(mean, ln_var):
    return (mean**2 + ln_var.exp() - ln_var - 1).sum(1).mean() / 2


class Port(nn.Module):
    """A right port, each of whose parts a keyword replaces."""

    def __init__(self, encoded=None, decoded=None, guessed=None, **changes):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.Sequential(nn.Linear(6, 4), encoded or nn.Identity())
        self.decoder = nn.Sequential(nn.Linear(2 + 4, 6), decoded or nn.Identity())
        self.adversary = nn.Sequential(nn.Linear(2, 4), guessed or nn.Identity())
        self.main = torch.optim.SGD([*self.encoder.parameters(), *self.decoder.parameters()])
        self.own, self.count = torch.optim.SGD(self.adversary.parameters()), 0
        self.halves, self.noise = lambda output: output.chunk(2, 1), torch.randn_like
        self.kl, self.guess = lambda port, *posterior: kl(*posterior), F.cross_entropy
        self.one_hot, self.takes_turn = lambda s: F.one_hot(s, 4), lambda port: True
        vars(self).update(changes)

    def loss(self, x, s):
        mean, ln_var = self.halves(self.encoder(x))
        z = mean + (ln_var / 2).exp() * self.noise(mean)
        logits = self.decoder(torch.cat([z, self.one_hot(s)], 1))
        nll = F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)
        return nll + self.kl(self, mean, ln_var) - self.guess(self.adversary(z), s), z.detach()

    def descend(self, optimiser, loss):
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    def step(self, x, s):
        loss, z = self.loss(x, s)
        self.descend(self.main, loss)
        if self.takes_turn(self):
            self.descend(self.own, self.guess(self.adversary(z), s))
        self.count += 1

    def check(self, step=None, model=None, **options):
        names = {name: getattr(self, name) for name in ("encoder", "decoder", "adversary")}
        options = {"optimiser": "SGD", "lambda_": 1, "extremes": False, "shape": (6,)} | options
        return parity.check_torch(model or self, step or self.step, names, **options)


def named(report):
    return [cause.name for finding in report.findings for cause in finding.causes]


def late_kl(port, mean, ln_var):
    return kl(mean, ln_var) * (0.5 if port.count > 5000 else 1)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"decoded": Apply(lambda h: nn.Linear(6, 6)(h))}, "unregistered-weights"),
        ({"decoded": Apply(nn.Linear(6, 6).double())}, "unregistered-weights"),
        ({"decoded": Apply(lambda h: h.T.reshape(h.shape))}, "rows-mixed"),
        ({"encoded": Apply(lambda h: h - h.mean(0))}, "rows-mixed"),
        ({"guessed": nn.LogSoftmax(0), "guess": F.nll_loss}, "rows-mixed"),
        ({"encoded": Apply(lambda h: h[:, :2].repeat(1, 2))}, "outputs-repeated"),
        ({"guessed": nn.ReLU()}, "positive-logits"),
        ({"one_hot": lambda s: F.one_hot(s.clamp(max=2), 4)}, "classes-merged"),
        ({"noise": lambda mean: torch.randn_like(mean).clamp(-3, 3)}, "noise-clamped"),
        ({"kl": late_kl}, "schedule"),
        ({"kl": lambda port, *posterior: min(port.count / 2e4, 1) * kl(*posterior)}, "schedule"),
        ({"takes_turn": lambda port: port.count % 5 == 0}, "schedule"),
        ({"takes_turn": lambda port: port.count % 5 == 4}, "schedule"),
    ],
)
def test_a_broken_port_is_told_its_one_cause(changes, name):
    report = Port(**changes).check()
    assert named(report) == [name], str(report)


def test_rows_may_be_mixed_on_purpose_and_a_pass_ends_with_what_was_not_judged():
    report = Port(encoded=Apply(lambda h: h - h.mean(0))).check(mixed_rows=True)
    ending = " ".join(str(report).partition("not judged:")[2].split())
    assert report and "parity.compare" in ending and ending.endswith("extreme values")


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        (
            {"guess": lambda *given: F.cross_entropy(*given, label_smoothing=0.1)},
            r"smoothing.* 0\.1\b",
        ),
        ({"kl": lambda port, mean, v: kl(mean, v) + v.sum(1).mean() / 4}, r"log-variance 0\.5\b"),
    ],
)
def test_a_term_whose_parts_have_other_weights_gets_them_as_a_hint(changes, hint):
    assert re.search(hint, Port(**changes).check().findings[0].hint)


def test_a_further_term_in_the_adversarys_loss_is_no_constant():
    port = Port(takes_turn=lambda port: False)

    def step(x, s):
        loss, z = port.loss(x, s)
        port.descend(port.main, loss)
        port.descend(port.own, port.guess(port.adversary(z), s) + kl(*port.encoder(x).chunk(2, 1)))

    (finding,) = port.check(step).findings
    assert finding.stage == "adversary's loss" and "encoder" in finding.hint


@pytest.mark.parametrize("unscaled", [True, False])
def test_a_scaler_must_unscale_before_a_clipping(unscaled):
    scaler = torch.amp.GradScaler("cpu")

    def descend(optimiser, loss):
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        if unscaled:
            scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1)
        scaler.step(optimiser)
        scaler.update()

    report = Port(descend=descend).check(dtype="float32", clipping=True)
    assert named(report) == ([] if unscaled else ["scaled-gradients"])
    assert bool(report) == unscaled and scaler.get_scale() == 2**16


class Output(dict):
    pass


def test_autocast_compiling_and_a_dictionary_of_ones_own_pass():
    encoded = Apply(lambda h: Output(mean=h[:, :2], ln_var=h[:, 2:]))
    port = Port(encoded=encoded, halves=lambda output: output.values())
    port.loss = torch.compile(torch.autocast("cpu", torch.bfloat16)(port.loss), backend="eager")
    report = port.check(dtype="float32")
    assert report and "autocast" in str(report), str(report)


def test_accumulation_is_named_and_not_judged():
    port = Port()

    def step(x, s):
        port.main.zero_grad()
        for rows, labels in zip(x.chunk(2), s.chunk(2), strict=True):
            (port.loss(rows, labels)[0] * len(rows) / len(x)).backward()
        port.main.step()

    report = port.check(step)
    assert report.verdict == "partial" and "accumul" in str(report)


def test_a_lightning_modules_training_step():
    port = Port()

    class Module(pytest.importorskip("lightning").LightningModule):
        def __init__(self):
            super().__init__()
            self.port, self.automatic_optimization = port, False

        def configure_optimizers(self):
            return port.main, port.own

        def descend(self, optimiser, loss):
            optimiser.zero_grad()
            self.manual_backward(loss)
            optimiser.step()

        def training_step(self, x, s):
            (main, own), (loss, z) = self.optimizers(), port.loss(x, s)
            self.descend(main, loss)
            self.descend(own, port.guess(port.adversary(z), s))
            self.log("loss", loss)

    module = Module()
    report = port.check(module.training_step, module)
    assert report and module._trainer is None, str(report)
