"""`compare` on PyTorch ports as people write them, and the manual's examples."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest

import parity
from chainer_acvae.core.compat import F, L, chainer
from tests.parity.examples import originals

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
LOADED = ["initialisation"]


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    torch.manual_seed(0)


def causes(report):
    return [each.cause.name for each in report.differences]


def blocks(page):
    return re.findall(r"```(\w+)\n([^`]*)\n```", (ROOT / page).read_text(encoding="utf-8"))


def test_the_manual_leads_from_a_failing_port_to_one_that_passes():
    found, printed = blocks("docs/porting.md"), []
    scope = {"print": printed.append}
    for language, code in found[:5]:
        if language == "python":
            exec(code, scope)
    shown = re.findall(r"\[[a-z-]+\]", next(text for kind, text in found if kind == "text"))
    assert re.findall(r"\[[a-z-]+\]", str(printed[0])) == shown
    assert len(printed) == 3 and all(printed[1:]), str(printed[-1])


def test_with_no_original_it_is_ours():
    from parity.ports.torch_model import CensoredVAE, ChainerAdam

    def compare(weight):
        model = CensoredVAE("partial", lam=weight)

        def losses(x, s):
            terms = model(x, s, torch.randn(1, len(x), 20))
            return terms["loss"], model.adversary_loss(terms["z"].detach(), s)

        port = model, losses, [ChainerAdam(each) for each in model.players()]
        options = {"steps": 1, "skip": [] if weight == 20 else ["updates"]}
        return parity.compare(port=port, cond="partial", lambda_=20, **options)

    assert compare(20)
    assert " 0.1 " in str(compare(2))


@pytest.mark.parametrize("joined", ["original", "port"])
def test_one_layer_may_stand_for_two_side_by_side(joined):
    net = originals.Network(both=L.Linear(4, 6))
    port = nn.ModuleDict({"mean": nn.Linear(4, 3), "spread": nn.Linear(4, 3)})
    if joined == "port":
        net, port = originals.Network(mean=L.Linear(4, 3), spread=L.Linear(4, 3)), nn.Linear(4, 6)

    def loss(x):
        if joined == "port":
            return F.gaussian_kl_divergence(net.mean(x), net.spread(x))
        return F.gaussian_kl_divergence(*F.split_axis(net.both(x), 2, 1))

    def compare(least=-100, **options):
        def port_loss(x):
            mean, v = port(x).chunk(2, 1) if joined == "port" else (port.mean(x), port.spread(x))
            return (mean**2 + v.exp() - v.clamp(min=least) - 1).sum() / 2

        given = (net, loss, None), (port, port_loss, None), originals.rows(4)
        return parity.compare(*given, skip=LOADED, **options)

    report = compare()
    assert report, str(report)
    assert set(causes(compare(least=-10))) == {"large-values"}
    if joined == "original":
        np.testing.assert_array_equal(report.weights["spread.weight"], net.both.W.array[3:])
        assert "term" in causes(compare(layers={"both": ("spread", port.mean)}))
    else:
        np.testing.assert_array_equal(report.weights["weight"][3:], net.spread.W.array)


def test_a_trained_resnet_moves_over_and_the_port_is_left_as_it_was(tmp_path):
    from safetensors.torch import load_file

    from tests.parity.examples import in_torch

    (net, loss, optimiser), batch = originals.resnet()
    for _ in range(20):
        optimiser.update(loss, *batch)
    model, port_loss, _ = port = in_torch.resnet(careless=False)
    before = copy.deepcopy([model.state_dict(), port[2].state_dict()["state"]])
    report = parity.compare((net, loss, optimiser), port, batch)
    assert report, str(report)
    torch.testing.assert_close([model.state_dict(), port[2].state_dict()["state"]], before)
    report.save_weights(tmp_path / "weights.safetensors")
    model.eval().load_state_dict(load_file(tmp_path / "weights.safetensors"))
    with chainer.using_config("train", False):
        expected = loss(batch[0], batch[1][::-1]).item()
    got = port_loss(torch.tensor(batch[0]), torch.tensor(batch[1][::-1].copy()).long())
    assert got.item() == pytest.approx(expected, rel=1e-5)


def test_a_trained_classifiers_gradients_are_mostly_rounding_and_pass():
    weights = 12 * np.eye(4) + np.random.default_rng(0).normal(size=(4, 4))
    link, layer = L.Linear(4, 4, initialW=weights), nn.Linear(4, 4)
    original = link, lambda x, y: F.softmax_cross_entropy(link(x), y), None
    port = layer, lambda x, y: nn.functional.cross_entropy(layer(x), y), None
    report = parity.compare(original, port, (np.eye(4), np.arange(4)), skip=LOADED)
    assert report, str(report)


def under_autocast(loss):
    return torch.autocast("cpu", torch.bfloat16)(loss)


def compiled(loss):
    return torch.compile(loss, backend="eager")


def with_a_layer_made_anew(loss):
    return lambda x, y: loss(nn.Linear(20, 20)(x), y)


def with_rows_shuffled(loss):
    return lambda x, y: loss(x[torch.randperm(len(x))], y)


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (under_autocast, None),
        (compiled, None),
        (with_a_layer_made_anew, "unsteady"),
        (with_rows_shuffled, "unsteady"),
    ],
)
def test_a_wrapped_loss(wrap, cause):
    from tests.parity.examples import in_torch

    original, batch = originals.mnist()
    model, loss, optimiser = in_torch.mnist(careless=False)
    report = parity.compare(original, (model, wrap(loss), optimiser), batch, steps=1)
    assert cause in causes(report) if cause else report, str(report)


def test_float64_shows_a_constant_that_float32_cannot():
    def compare(dtype):
        with chainer.using_config("dtype", np.dtype(dtype)):
            link = L.Linear(4, 2)
        layer = nn.Linear(4, 2, dtype=getattr(torch, dtype))
        original = link, lambda x: F.sum(F.sqrt(1 + link(x) ** 2)), None
        port = layer, lambda x: (1 + layer(x) ** 2 + 1e-8).sqrt().sum(), None
        return parity.compare(original, port, originals.rows(4), skip=LOADED)

    assert "5e-05" in str(compare("float32")) and compare("float32")
    assert not compare("float64")


@pytest.mark.parametrize(
    ("ignored", "options", "wrong"),
    [(-1, {"padding_idx": 0}, True), (0, {"padding_idx": 0}, False), (-1, {"max_norm": 99}, True)],
)
def test_an_embeddings_arguments_count_though_the_batch_does_not_show_them(ignored, options, wrong):
    link, layer = L.EmbedID(5, 2, ignore_label=ignored), nn.Embedding(5, 2, **options)
    original, port = (link, lambda w: F.sum(link(w)), None), (layer, lambda w: layer(w).sum(), None)
    report = parity.compare(original, port, np.arange(1, 4), skip=LOADED)
    assert causes(report) == ["argument"] * wrong
    assert (next(iter(options)) in str(report)) == wrong


@pytest.mark.parametrize("options", [{"bias": False}, {"padding_mode": "reflect"}])
def test_a_padding_of_the_right_size_is_not_blamed(options):
    link, layer = L.Convolution2D(1, 2, 3, 2, 1), nn.Conv2d(1, 2, 3, 2, 1, **options)
    original, port = (link, lambda x: F.sum(link(x)), None), (layer, lambda x: layer(x).sum(), None)
    report = parity.compare(original, port, originals.rows(1, 4, 4), skip=LOADED)
    assert "value" in causes(report) and "padding" not in causes(report)


@pytest.mark.parametrize("declared", [(0, 1, 2), (2, 0, 1)])
def test_layers_that_are_never_called_pair_as_declared_and_a_failure_says_so(declared):
    ours = [chainer.Sequential(L.Linear(4, 4), L.LayerNormalization(4)) for _ in range(3)]
    net = chainer.Sequential(*ours)
    theirs = [nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4, 1e-6)) for _ in range(3)]

    def loss(x):
        for linear, norm in theirs:
            x = nn.functional.layer_norm(linear(x), [4], norm.weight, norm.bias, 1e-6)
        return (x**3).sum()

    original = net, lambda x: F.sum(net(x) ** 3), chainer.optimizers.SGD().setup(net)
    port = [theirs[number] for number in declared], loss, None
    report = parity.compare(original, port, originals.rows(4), steps=1, skip=LOADED)
    assert bool(report) == (declared == (0, 1, 2)), str(report)
    assert report or "layers=" in report.differences[-1].cause.cure
