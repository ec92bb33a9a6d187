"""Whatever a fork changes, the default engine gives stock's result, or says why it cannot."""

import numpy as np
import pytest

from chainer_acvae import AcvaeError, methods
from chainer_acvae.core.compat import F, chainer
from chainer_acvae.methods import censored
from chainer_acvae.methods.censored import Censored
from chainer_acvae.nn import kinds, losses
from chainer_acvae.nn.networks import MLP
from chainer_acvae.nn.operations import operation
from tests.small_runs import assert_engines_agree, assert_same_bits, made_up, trained

ROWS = made_up("float32")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unchanged():
    return trained(ROWS, lambda_=2).history[-1]["weights_sha256"]


def assert_falls_back(why, prepare=lambda method: None):
    with pytest.warns(UserWarning, match=f"Using the stock engine: .*{why}"):
        fused = trained(ROWS, prepare, lambda_=2)
    assert_same_bits(fused, trained(ROWS, prepare, lambda_=2, engine="stock"))
    return fused


def with_relu(network, *inputs):
    return network.l2(F.relu(network.l1(F.concat(inputs))))


def test_a_relu_trains_is_measured_and_encodes_as_a_relu(monkeypatch):
    monkeypatch.setattr(MLP, "forward", with_relu)
    model = assert_falls_back("the encoder is not linear layers with tanh").model
    weights, rows, (x, s, _) = model.method.networks.weights(), ROWS.test, ROWS.schema.layouts
    h = np.hstack([x.expand(rows.x), s.expand(rows.s)]) @ weights["encoder/l1/W"].T
    h = np.maximum(h + weights["encoder/l1/b"], 0)
    means = (h @ weights["encoder/l2/W"].T + weights["encoder/l2/b"])[:, :4]
    np.testing.assert_allclose(model.codes(rows.x, rows.s, mean=True), means, atol=1e-6)


def test_a_relu_in_one_network_of_one_model():
    def change(method):
        decoder = method.nets["decoder"]
        decoder.forward = lambda *inputs: with_relu(decoder, *inputs)

    assert_falls_back("the decoder is not", change)


def stop_and_go(method):
    """A layer that rests for the first step is then a step behind its optimiser."""
    layer = method.nets["decoder"].l1
    layer.disable_update()
    method.optimizers["main"].add_hook(
        lambda main: (layer.enable_update(), main._hookable.remove_hook("go")), "go", "post"
    )


def by_sgd(method):
    method.optimizers["main"] = chainer.optimizers.SGD().setup(method.optimizers["main"].target)


HOOKS = chainer.optimizer_hooks
OPTIMISERS = {
    "weight decay": lambda m: m.optimizers["main"].add_hook(HOOKS.WeightDecay(0.1)),
    "clipping": lambda m: m.optimizers["adversary"].add_hook(HOOKS.GradientClipping(0.01)),
    "a parameter's hook": lambda m: m.nets["encoder"].l1.W.update_rule.add_hook(HOOKS.Lasso(0.1)),
    "a frozen network": lambda m: m.nets["encoder"].disable_update(),
    "a late layer": stop_and_go,
    "a parameter's rate": lambda m: setattr(
        m.networks.decoder.l2.b.update_rule.hyperparam, "alpha", 0.1
    ),
    "AdamW": lambda m: setattr(m.optimizers["main"], "weight_decay_rate", 0.01),
    "AMSGrad": lambda m: setattr(m.optimizers["main"], "amsgrad", True),
    "other betas": lambda m: setattr(m.optimizers["main"], "beta1", 0.5),
    "SGD": by_sgd,
}


@pytest.mark.parametrize("change", OPTIMISERS)
def test_a_changed_optimiser_is_obeyed(change, unchanged):
    fused = assert_engines_agree(ROWS, prepare=OPTIMISERS[change], lambda_=2)
    assert fused.history[-1]["weights_sha256"] != unchanged


def test_the_adversary_may_move_first(monkeypatch, unchanged):
    def update(self, batch):
        posterior, z = self.encode(batch.x, batch.s, batch.noise)
        for _ in range(2):
            self.minimize("adversary", self.adversary_nll(batch, z.array))
        self.minimize("main", self.loss(batch, posterior, z))

    monkeypatch.setattr(Censored, "update", update)
    fused = assert_engines_agree(ROWS, lambda_=2)
    assert fused.history[-1]["weights_sha256"] != unchanged
    fresh = methods.build(fused.config, ROWS.schema.layouts).networks.weights()
    assert all((fresh[name] != W).any() for name, W in fused.method.networks.weights().items())


def with_term(monkeypatch, term):
    loss = Censored.loss
    monkeypatch.setattr(Censored, "loss", lambda *given: loss(*given) + term(*given))


def test_a_value_may_have_any_number_of_uses(monkeypatch):
    def more(self, batch, posterior, z):
        penalties = 0.3 * losses.pairwise_kl(posterior) - losses.prior_kl(posterior) * 0.1
        return np.float64(0.7) * (penalties + losses.mmd(z, groups=batch.s) + losses.prior_kl(z))

    with_term(monkeypatch, more)
    assert_engines_agree(ROWS, lambda_=2)


@operation
def sparsity(z):
    return F.mean(abs(z))


TERMS = {
    "sparsity has no entry": lambda self, batch, posterior, z: sparsity(z),
    "more than the tape's operations": lambda self, batch, posterior, z: F.mean(abs(z)),
    "other than a loss is added": lambda self, *_: F.sum(self.nets["decoder"].l1.W ** 2),
    "networks twice": lambda self, batch, posterior, z: self.reconstruction_nll(batch, z),
    "one term twice": lambda self, batch, posterior, z: (kl := losses.prior_kl(posterior)) + kl,
}


@pytest.mark.parametrize("why", TERMS)
def test_a_new_loss_falls_back(monkeypatch, why):
    with_term(monkeypatch, TERMS[why])
    assert_falls_back(why)


def test_a_loss_that_leaves_a_network_out(monkeypatch):
    monkeypatch.setattr(Censored, "loss", lambda self, batch, q, z: censored.prior_kl(q))
    assert_falls_back("a network that its loss does not use")


def test_an_edited_likelihood_is_noticed(monkeypatch):
    nll = kinds.Gaussian.nll
    monkeypatch.setattr(kinds.Gaussian, "nll", lambda *given: 1.001 * nll(*given))
    assert_falls_back("gradient of decoder/l1/W is wrong")


def test_a_clamp_that_ordinary_values_do_not_reach_is_noticed(monkeypatch):
    sample = losses.sample.__wrapped__
    monkeypatch.setattr(
        losses.sample, "__wrapped__", lambda q, noise: sample(F.clip(q, -20.0, 20.0), noise=noise)
    )
    assert_falls_back("a network or a loss has changed")


def test_a_new_loss_that_begins_late_stops_with_its_cure(monkeypatch):
    def after_warming_up(self, batch, posterior, z):
        return sparsity(z) if self.optimizers["main"].t > 4 else losses.prior_kl(posterior)

    with_term(monkeypatch, after_warming_up)
    with pytest.raises(AcvaeError, match="sparsity has no entry.*needs --engine stock"):
        trained(ROWS)


def test_what_a_method_reports_is_logged(monkeypatch):
    def reported(self, batch, posterior, z):
        chainer.report({"kl": (kl := losses.prior_kl(posterior)), "rows": len(batch.x)})
        return kl

    with_term(monkeypatch, reported)
    last = assert_engines_agree(ROWS).history[-1]
    assert last["train_rows"] == 10 and last["train_kl"] > 0


def test_a_refusal_shows_its_cause_and_a_bug_of_ours_is_not_taken_for_one(monkeypatch):
    loss = Censored.loss
    monkeypatch.setattr(Censored, "loss", lambda self, b, p, z: loss(self, b, p, z) + F.sum(z * z))
    assert_falls_back(r"more than the tape's operations \(TypeError: unsupported operand")
    monkeypatch.setattr("chainer_acvae.nn.Layout.miniature", lambda layout: layout.sizes + 1)
    with pytest.raises(TypeError, match="concatenate tuple"):
        trained(ROWS, lambda_=2)
