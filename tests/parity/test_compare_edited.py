"""`compare` on an edited paper.py, with batch normalisation and dropout, and its PyTorch port."""

import numpy as np
import pytest

import parity
from chainer_acvae.core.compat import F, L, chainer
from parity import paper
from tests.parity.examples.originals import Network

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.slow
ROWS, PIXELS, HIDDEN, LATENT, CLASSES = 8, 12, 9, 5, 3
X = np.random.default_rng(0).random((ROWS, PIXELS), "float32")
S = np.eye(CLASSES, dtype="float32")[np.arange(ROWS) % CLASSES]


def written_out(mean, ln_var):
    return mean + F.exp(0.5 * ln_var) * np.random.standard_normal(mean.shape).astype("float32")


def original(
    sample=written_out,
    between=lambda norm, h: F.dropout(F.leaky_relu(norm(h)), 0.25),
    rows=len,
    detach=chainer.as_array,
):
    np.random.seed(0)
    vae = Network(
        hidden=L.Linear(PIXELS, HIDDEN),
        norm=L.BatchNormalization(HIDDEN),
        posterior=L.Linear(HIDDEN, 2 * LATENT),
        decoder=L.Linear(LATENT + CLASSES, PIXELS),
    )
    adversary = L.Linear(LATENT, CLASSES)

    def losses(x, s):
        mean, ln_var = F.split_axis(vae.posterior(between(vae.norm, vae.hidden(x))), 2, axis=1)
        z = sample(mean, ln_var)
        nll = F.bernoulli_nll(x, vae.decoder(F.concat([z, s])))
        elbo = (F.gaussian_kl_divergence(mean, ln_var) + nll) / rows(x)
        main = elbo - 20 * paper.cross_entropy(adversary(z), s)
        return main, paper.cross_entropy(adversary(detach(z)), s)

    optimisers = [chainer.optimizers.SGD().setup(each) for each in (vae, adversary)]
    return {"vae": vae, "adversary": adversary}, losses, optimisers


class Port(nn.Module):
    """A right port, each of whose parts a keyword replaces."""

    def __init__(self, **changes):
        super().__init__()
        self.hidden, self.norm = nn.Linear(PIXELS, HIDDEN), nn.BatchNorm1d(HIDDEN, 2e-5)
        self.dropout, self.posterior = nn.Dropout(0.25), nn.Linear(HIDDEN, 2 * LATENT)
        self.decoder = nn.Linear(LATENT + CLASSES, PIXELS)
        self.adversary = nn.Linear(LATENT, CLASSES)
        self.between = lambda norm, h: nn.functional.leaky_relu(norm(h), 0.2)
        self.noise, self.deviation = torch.randn_like, lambda ln_var: (ln_var / 2).exp()
        self.reduce, self.rows, self.detach = lambda kl: kl.sum(1).mean(), len, torch.detach
        for name, part in changes.items():
            setattr(self, name, part)

    def forward(self, x, s):
        h = self.dropout(self.between(self.norm, self.hidden(x)))
        mean, ln_var = self.posterior(h).chunk(2, 1)
        z = mean + self.deviation(ln_var) * self.noise(mean)
        logits = self.decoder(torch.cat([z, s], 1))
        nll = nn.functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        elbo = self.reduce((mean**2 + ln_var.exp() - ln_var - 1) / 2) + nll / self.rows(x)
        main = elbo - 20 * nn.functional.cross_entropy(self.adversary(z), s)
        return main, nn.functional.cross_entropy(self.adversary(self.detach(z)), s)


def compare(port, skip=(), hook=None, **edits):
    vae = [p for name, p in port.named_parameters() if not name.startswith("adversary")]
    optimisers = [torch.optim.SGD(each, 0.01) for each in (vae, port.adversary.parameters())]
    triple, skip = (port, port, optimisers), ["initialisation", *skip]
    ours = original(**edits)
    if hook:
        ours[2][0].add_hook(chainer.optimizer_hooks.GradientClipping(0.5))
        optimisers[0].register_step_pre_hook(lambda *_: hook(vae))
    return parity.compare(ours, triple, (X, S), steps=1, skip=skip)


def causes(report):
    return {each.cause.name for each in report.differences}


def test_the_right_port_passes():
    report = compare(Port())
    assert report, str(report)


def test_a_missing_detach_fails_and_names_the_weights_that_it_reaches():
    (found,) = compare(Port(detach=torch.clone)).differences
    assert (found.place, found.cause.name) == ("loss 2", "not-detached")
    assert "vae/posterior" in found.what and "vae/decoder" not in found.what


@pytest.mark.parametrize("detach", [torch.clone, torch.detach])
def test_where_the_original_does_not_detach_the_port_may(detach):
    assert compare(Port(detach=detach), detach=F.identity)


@pytest.mark.parametrize(
    ("part", "place"), [("", "the model"), *[(n, n) for n in ("norm", "dropout")]]
)
def test_what_is_left_in_evaluation_mode_fails_and_hides_nothing(part, place):
    port = Port(deviation=torch.exp)
    port.get_submodule(part).eval()
    modes = [module.training for module in port.modules()]
    report = compare(port)
    assert causes(report) == {"evaluation-mode", "exponent"}, str(report)
    assert report.differences[0].place == place
    assert [module.training for module in port.modules()] == modes


def holding_still(norm, h):
    with chainer.using_config("train", False):
        h = norm(h)
    return F.dropout(F.leaky_relu(h), 0.25)


def test_evaluation_mode_is_right_where_the_original_has_it_or_it_changes_nothing():
    port = Port()
    port.decoder.eval()
    assert compare(port)
    port.norm.eval()
    assert compare(port, between=holding_still)


@pytest.mark.parametrize(
    "changes",
    [
        {"rows": lambda x: ROWS},
        {"reduce": lambda kl: kl.sum() / ROWS},
        {"noise": lambda mean: torch.randn(ROWS, LATENT)},
    ],
)
def test_a_batch_size_that_is_written_into_the_port_fails(changes):
    assert causes(compare(Port(**changes))) == {"batch-size"}
    assert compare(Port(**changes), skip=["batch_size"])


def test_a_batch_size_may_be_written_into_both():
    fixed = {"rows": lambda x: ROWS}
    assert compare(Port(reduce=lambda kl: kl.sum() / ROWS, **fixed), **fixed)

    def eight_rows(mean, ln_var):
        return F.gaussian(mean.reshape(ROWS, LATENT), ln_var)

    report = compare(Port(), sample=eight_rows)
    assert report and "other batch sizes" in report.unjudged


def seeding_before(mean):
    torch.manual_seed(0)
    return torch.randn_like(mean)


def seeding_after(mean):
    noise = torch.randn_like(mean)
    torch.manual_seed(0)
    return noise


def with_a_new_generator(mean):
    return torch.randn(mean.shape, generator=torch.Generator().manual_seed(0))


def seeding_numpy(mean):
    np.random.seed(0)
    return mean.new_tensor(np.random.randn(*mean.shape))


@pytest.mark.parametrize(
    "noise", [seeding_before, seeding_after, with_a_new_generator, seeding_numpy]
)
def test_noise_that_is_seeded_at_each_call_fails(noise):
    assert causes(compare(Port(noise=noise))) == {"noise-repeated"}


def test_a_generator_that_is_seeded_once_is_right():
    generator = torch.Generator().manual_seed(0)
    assert compare(Port(noise=lambda mean: torch.randn(mean.shape, generator=generator)))
    assert compare(Port(noise=lambda mean: mean.new_tensor(np.random.randn(*mean.shape))))


@pytest.mark.parametrize(
    ("reduce", "name", "factor"),
    [
        (torch.mean, "reduction", 1 / LATENT),
        (torch.sum, "reduction", ROWS),
        (lambda kl: kl.sum(0).mean(), "reduction", ROWS / LATENT),
        (lambda kl: kl.sum(1).mean() / (2 * LATENT), "term-weight", 1 / (2 * LATENT)),
        (lambda kl: kl.sum() / 100, "batch-size", ROWS / 100),
        (lambda kl: ROWS * kl.sum(1).mean(), "term-weight", ROWS),
    ],
)
def test_a_kl_that_is_reduced_otherwise(reduce, name, factor):
    report = compare(Port(reduce=reduce))
    assert causes(report) == {"loss", name}, str(report)
    assert f"{factor:g} times" in report.differences[-1].cause.diagnosis


@pytest.mark.parametrize(
    ("ours", "theirs"), [(F.leaky_relu, nn.LeakyReLU(0.2)), (F.relu, torch.relu)]
)
def test_an_activation_before_the_normalisation_is_told_on_both_sides_of_it(ours, theirs):
    port = Port(between=lambda norm, h: norm(theirs(h)))
    report = compare(port, between=lambda norm, h: F.dropout(ours(norm(h)), 0.25))
    assert causes(report) == {"value"}, str(report)
    before, after = report.differences
    assert "to vae/norm" in before.place and after.place.startswith("from vae/norm")
    assert "ReLU" in after.cause.diagnosis and "ReLU" not in before.cause.diagnosis


def test_a_dropout_of_whole_rows_is_told_by_its_mask():
    (found,) = compare(Port(dropout=nn.Dropout1d(0.25))).differences
    assert found.cause.name == "dropout-shape"
    assert f"({ROWS}, 1)" in found.what and f"({ROWS}, {HIDDEN})" in found.what


@pytest.mark.parametrize("sample", [written_out, F.gaussian])
def test_a_variance_that_is_taken_for_the_deviation(sample):
    report = compare(Port(deviation=torch.exp), sample=sample)
    assert causes(report) == {"exponent"}, str(report)
    assert "exp(2 a)" in report.differences[0].cause.diagnosis


@pytest.mark.parametrize(
    ("groups", "limit", "expected"),
    [
        (lambda port, vae: [vae], 0.5, set()),
        (lambda port, vae: [vae], 0.25, {"clipping"}),
        (lambda port, vae: [port.parameters()], 0.5, {"update"}),
        (lambda port, vae: [vae[:2], vae[2:]], 0.5, {"update"}),
    ],
)
def test_a_hook_must_clip_its_own_weights_together(groups, limit, expected):
    def clip(vae):
        for group in groups(port, vae):
            nn.utils.clip_grad_norm_(group, limit)

    port = Port()
    assert causes(compare(port, hook=clip)) == expected


def test_a_clipping_by_value_is_given_no_norm():
    report = compare(Port(), hook=lambda vae: nn.utils.clip_grad_value_(vae, 0.5))
    assert causes(report) == {"update"}


def test_an_error_is_not_blamed_on_other_differences():
    report = compare(Port(deviation=torch.exp), hook=lambda vae: nn.utils.clip_grad_norm_(vae, 0.5))
    stopped = report.differences[-1].cause
    assert stopped.name == "stopped" and "return None" in stopped.diagnosis and not stopped.cure


@pytest.mark.parametrize(
    ("keep", "right"),
    [(lambda u: u > 0.25, True), (lambda u: u < 0.75, True), (lambda u: u < 0.25, False)],
)
def test_a_mask_that_is_made_by_hand_may_keep_either_end(keep, right):
    port = Port()
    port.dropout.forward = lambda h: h * keep(torch.rand_like(h)) / 0.75 if port.training else h
    assert bool(compare(port)) == right


def test_no_momentum_fails_though_the_tenth_call_agrees():
    found = compare(Port(norm=nn.BatchNorm1d(HIDDEN, 2e-5, None))).differences[0]
    assert "momentum is None" in found.what


def test_a_cure_allows_for_a_draw_with_no_gradient():
    port = Port()
    port.between = lambda norm, h: torch.normal(nn.functional.leaky_relu(norm(h), 0.2), 0)
    cures = {each.cause.name: each.cause.cure for each in compare(port).differences}
    assert "torch.normal" in cures["detached"]
