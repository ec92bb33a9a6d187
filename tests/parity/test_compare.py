"""`compare` with a port that is in Chainer too, so that no other framework is needed."""

import re

import numpy as np
import pytest
import safetensors.numpy
from scipy.stats import chi2

import parity
from chainer_acvae.core.compat import F, L, chainer
from parity.comparing.initial import alike
from tests.parity.examples import originals

X, Y = originals.rows(5), originals.labels()


class Model(chainer.Chain):
    """Each of its parts is replaced by a keyword."""

    def __init__(self, hidden=4, rate=0.01, **changes):
        super().__init__()
        self.between = lambda h: F.dropout(F.leaky_relu(h), 0.25)
        self.score = F.softmax_cross_entropy
        with self.init_scope():
            self.first, self.norm = L.Linear(5, hidden), L.BatchNormalization(hidden)
            self.last = L.Linear(hidden, originals.CLASSES)
            for name, part in changes.items():
                delattr(self, name)
                setattr(self, name, part)
        self.optimiser = chainer.optimizers.MomentumSGD(rate).setup(self)

    def forward(self, x, y):
        return self.score(self.last(self.between(self.norm(self.first(x)))), y)

    def triple(self):
        return self, self, self.optimiser


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def compare(port, original=None, **options):
    options = {"steps": 1} | options
    return parity.compare((original or Model()).triple(), port.triple(), (X, Y), **options)


def causes(report):
    return [each.cause.name for each in report.differences]


def test_a_pass_ends_with_what_was_not_judged_and_leaves_everything_as_it_was():
    original, port = Model(), Model()
    original.optimiser.update(original, X, Y)

    def state():
        serializer = chainer.serializers.DictionarySerializer()
        for number, part in enumerate([original, port, original.optimiser]):
            serializer[str(number)].save(part)
        return {name: np.array(a) for name, a in serializer.target.items()}, np.random.get_state()

    before = state()
    report = compare(port, original, steps=2, skip=["extremes"])
    np.testing.assert_equal(state(), before)
    assert report and report.verdict == "pass" and report.worst == 0
    ending = " ".join(str(report).partition("not judged:")[2].split())
    assert "training loop" in ending and "large values" in ending


def test_differences_in_every_piece_hide_none_of_the_others():
    port = Model(
        rate=0.03,
        norm=L.BatchNormalization(4, eps=1e-3, decay=0.5),
        between=lambda h: F.dropout(F.leaky_relu(h, 0.15), 0.5),
        score=lambda logits, y: 3 * F.softmax_cross_entropy(logits, y),
    )
    report = compare(port)
    assert causes(report) == [
        *("normalisation-epsilon", "normalisation-momentum", "leaky-slope", "loss", "dropout"),
        *("term-weight", "learning-rate"),
    ]
    found = {each.cause.name: each for each in report.differences}
    assert found["term-weight"].size == pytest.approx(2, rel=0.5)
    assert found["leaky-slope"].place == "from norm to last"
    assert "0.15" in found["leaky-slope"].cause.diagnosis
    assert "slope=0.2" in found["leaky-slope"].cause.cure


def always_dropping(h):
    with chainer.using_config("train", True):
        return F.dropout(F.leaky_relu(h), 0.25)


def clamped(logits, y):
    return F.softmax_cross_entropy(F.clip(logits, -20.0, 20.0), y)


def mixing(h):
    return F.dropout(F.leaky_relu(h), 0.25).T.reshape(h.shape)


@pytest.mark.parametrize(
    ("changes", "cause", "told"),
    [
        ({"between": always_dropping}, "dropout", "evaluation mode"),
        ({"between": F.leaky_relu}, "dropout", "0.25"),
        ({"between": lambda h: F.dropout(F.leaky_relu(h.array), 0.25)}, "detached", "norm"),
        ({"between": mixing}, "order", "from norm to last"),
        ({"between": lambda h: F.dropout(F.leaky_relu(h), 0.25) / 2}, "factor", " 0.5 "),
        ({"score": clamped}, "large-values", "extremes"),
        ({"last": L.Linear(4, 5, nobias=True)}, "missing-weights", "last"),
        ({"last": L.Linear(4, 5, initial_bias=0.1)}, "initialisation", "last/b"),
        ({"norm": F.identity}, "unpaired", "norm"),
        ({"hidden": 6}, "size", "(6, 5)"),
    ],
)
def test_one_difference_is_named(changes, cause, told):
    report = compare(Model(**changes))
    assert report.verdict == "fail" and cause in causes(report), str(report)
    assert told in " ".join(str(report).split())


def test_a_layer_that_is_not_trained():
    port = Model()
    port.first.disable_update()
    assert {(d.place, d.cause.name) for d in compare(port).differences} == {
        ("first/W", "untrained"),
        ("first/b", "untrained"),
    }


def test_a_penalty_on_the_weights_is_seen_though_no_layer_shows_it():
    port = Model()
    port.score = lambda *given: F.softmax_cross_entropy(*given) + 1e-2 * F.sum(port.first.W**2)
    assert any("first/W" in each.what for each in compare(port).differences)


def test_weights_that_start_at_zero_hide_nothing():
    port = Model()
    port.score = lambda logits, y: F.softmax_cross_entropy(logits + 1000 * port.last.b**2, y)
    assert "loss" in causes(compare(port, skip=["evaluation"]))


def test_a_slight_difference_that_only_the_other_batch_shows_is_not_blamed_on_its_size():
    def triple(slip):
        link = L.Linear(5, 1, initialW=0.1, initial_bias=10)
        return link, lambda x: F.mean(link(x)) + slip / len(x), None

    # The loss is 10.3, so the tolerance is 5.1e-4, which lies between a sixth and a fifth of this.
    assert causes(parity.compare(triple(0), triple(2.8e-3), X, steps=1)) == ["loss"]


def test_a_second_call_moves_the_running_statistics_and_nothing_else():
    port = Model()

    def forward(x, y):
        port.norm(port.first(x))
        return Model.forward(port, x, y)

    port.forward = forward
    assert causes(compare(port)) == ["running-statistics"] * 2


def test_like_layers_with_one_input_may_be_called_in_either_order():
    ours = originals.Network(mean=L.Linear(5, 2), ln_var=L.Linear(5, 2))
    theirs = originals.Network(a=L.Linear(5, 2), b=L.Linear(5, 2))
    original = ours, lambda x: F.gaussian_kl_divergence(ours.mean(x), ours.ln_var(x)), None
    port = theirs, lambda x: F.gaussian_kl_divergence(ln_var=theirs.a(x), mean=theirs.b(x)), None
    report = parity.compare(original, port, X, steps=1)
    assert report and report.pairs == {"mean": "b", "ln_var": "a"}


def test_a_slope_is_found_behind_a_pooling_that_changes_the_shape():
    def triple(slope, cover_all):
        net = originals.Network(conv=L.Convolution2D(1, 2, 2), last=L.Linear(None, 1))

        def loss(x):
            h = F.max_pooling_2d(F.leaky_relu(net.conv(x), slope), 2, cover_all=cover_all)
            return F.sum(net.last(h))

        return net, loss, None

    np.random.seed(0)
    report = parity.compare(triple(0.2, True), triple(0.01, False), originals.rows(1, 6, 6) - 0.5)
    assert causes(report) == ["size", "pooling-border", "leaky-slope"]


def test_a_right_port_may_have_its_rows_in_another_order():
    plain = {"between": F.tanh}
    port = Model(**plain)
    port.forward = lambda x, y: Model.forward(port, x[::-1], y[::-1])
    assert compare(port, Model(**plain))


def test_a_trained_model_moves_over(tmp_path):
    original, port = Model(), Model()
    original.optimiser.update(original, X, Y)
    report = compare(port, original)
    report.save_weights(tmp_path / "weights.safetensors")
    saved = safetensors.numpy.load_file(tmp_path / "weights.safetensors")
    np.testing.assert_array_equal(saved["norm/avg_var"], original.norm.avg_var)
    report.copy_weights()
    with chainer.using_config("train", False):
        assert port(X, Y).item() == original(X, Y).item()
    with pytest.raises(parity.ParityError, match="partner"):
        compare(Model(hidden=6)).copy_weights()


@pytest.mark.parametrize("size", [1, 2, 5, 50, 200])
@pytest.mark.parametrize(("draw", "draws"), [("normal", 1), ("normal", 50), ("laplace", 50)])
def test_first_weights_that_are_drawn_alike_are_reported_at_the_stated_rate(size, draw, draws):
    samples = getattr(np.random.default_rng(0), draw)(size=(300, 1 + draws, size))
    # At 1 in 100, three are expected, and over nine come once in 1000 times.
    assert sum(not alike(each[0], each[1:], 0.01) for each in samples) <= 9


def chain(count, width, factor=1):
    """Its weights' mean square is exactly factor ** 2 times what Chainer's default expects."""
    net = chainer.Sequential(*(L.Linear(width, width) for _ in range(count)))
    for link in net:
        link.W.array *= factor / np.sqrt(width * np.mean(link.W.array**2))
    return net, lambda x: F.sum(net(x)), None


@pytest.mark.parametrize(("count", "factor"), [(1, 1.35), (1, 0.7), (8, 1.15)])
def test_first_weights_of_another_size_show_in_100_weights_or_over_several_layers(count, factor):
    report = parity.compare(chain(count, 10), chain(count, 10, factor), originals.rows(10), steps=1)
    assert causes(report) == ["initialisation"]


def test_a_pass_names_the_layers_that_are_too_small_to_judge():
    factor = np.sqrt(chi2.ppf(0.9, 25) / chi2.ppf(1e-3 / 4, 25))  # two tests, with two tails each
    report = parity.compare(chain(1, 5), chain(1, 5, 1.3), X, steps=1)
    (told,) = re.findall(r"0/W \(up to ([\d.]+)", " ".join(report.unjudged))
    assert report and float(told) == pytest.approx(factor, abs=0.15)
    assert "0/W" not in str(parity.compare(chain(1, 60), chain(1, 60), originals.rows(60), steps=1))


def test_the_originals_weights_may_be_set_by_hand():
    assert parity.compare(chain(3, 10, 0.5), chain(3, 10, 0.5), originals.rows(10), steps=1)


def test_fixed_first_weights_in_other_places_are_told_by_their_place():
    ours, theirs = (Model(last=L.Linear(4, 5, initial_bias=np.eye(5)[n])) for n in (3, 4))
    (found,) = compare(theirs, ours).differences
    assert found.place == "last/b" and "element 3" in found.what


def drawing_apart(h, rng=np.random.default_rng(0)):  # noqa: B008
    return h + rng.standard_normal(h.shape)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda m: {"port": m}, r"port.*\(model, loss, optimiser\)"),
        (lambda m: {"port": (3, m, None)}, "PyTorch.*not int"),
        (lambda m: {"port": (m, 0.5, None)}, "loss.*function"),
        (lambda m: {"port": (m, lambda x, y: m.first(x), None)}, r"port's loss.*\(6, 4\)"),
        (lambda m: {"port": (m, lambda x: m(x), None)}, "port.*TypeError"),
        (lambda m: {"port": (m, [m, m], m.optimiser)}, "1 optimiser.*2 number"),
        (lambda m: {"port": (m, m, Model().optimiser)}, "optimiser.*model"),
        (lambda m: {"original": Model(between=drawing_apart).triple()}, "Generator"),
        (lambda m: {"batch": None}, "batch"),
        (lambda m: {"batch": (np.nan * X, Y)}, "NaN"),
        (lambda m: {"layers": {"frist": "first"}}, "frist.*first"),
        (lambda m: {"skip": ["extreme"]}, "skip.*extremes"),
        (lambda m: {"steps": 0}, "steps"),
        (lambda m: {"lambda_": 3}, "lambda_"),
    ],
)
def test_what_cannot_be_compared_is_refused_in_one_line(arguments, message):
    given = {"original": Model().triple(), "port": Model().triple(), "batch": (X, Y)}
    with pytest.raises(parity.ParityError, match=message) as refusal:
        parity.compare(**given | arguments(Model()))
    assert "\n" not in str(refusal.value)


def test_a_chainer_loss_has_its_gradients_judged():
    def check(cut):
        def loss(logits, x, mean, ln_var):
            kl = F.gaussian_kl_divergence(cut(mean), cut(ln_var))
            return (F.bernoulli_nll(x, logits) + kl) / len(x)

        return parity.check_loss(loss, convert=chainer.Variable, pixels=6, latent=2)

    assert check(F.identity) and "gradient" not in str(check(F.identity))
    (finding,) = check(chainer.as_array).findings
    assert finding.causes[0].name == "kl-detached"
