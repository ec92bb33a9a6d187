"""State in users' own links and methods is kept, or the run is refused before its first step."""

import cProfile
import random
import sys

import numpy as np
import pytest

from chainer_acvae import AcvaeError, load, methods
from chainer_acvae.core import F, L, chainer, storage
from chainer_acvae.methods.censored import Censored
from chainer_acvae.training.loop import Training
from tests.small_runs import assert_same_bits, made_up

ROWS = made_up("float32", categories=())
TINY = {"hidden": 5, "latent": 2, "batch_size": 12, "cond": "partial", "device": "cpu"}
CALLS = 0


class Encoder(chainer.Chain):
    """`prepare` and `alter` stand for a user's lines in `__init__` and in `forward`."""

    def __init__(self, prepare, alter):
        super().__init__()
        with self.init_scope():
            self.first, self.last = L.Linear(12, 4), L.Linear(4, 4)
        self.alter = alter
        prepare(self)

    def forward(self, x):
        return self.last(self.alter(self, F.tanh(self.first(x))))


def with_link(prepare=lambda link: None, alter=lambda link, h: h):
    return {"network": lambda spec: Encoder(prepare, alter) if spec.name == "encoder" else None}


def with_method(prepare=lambda method: None, before_step=lambda method: None, **members):
    class Mine(Censored):
        def __init__(self, config, layouts):
            super().__init__(config, layouts)
            prepare(self)

        def update(self, batch):
            before_step(self)
            super().update(batch)

    return {"method": type("Mine", (Mine,), members | {"__module__": __name__})}


@pytest.fixture
def training(monkeypatch):
    def new(case, epochs=2):
        if "method" in case:
            monkeypatch.setitem(methods.METHODS, "mine", case["method"])
            case = {"method": "mine"}
        return Training(methods.configure(**TINY, **case, engine="stock", epochs=epochs), ROWS)

    return new


def setting(**makers):
    def prepare(owner):
        for name, make in makers.items():
            setattr(owner, name, make())

    return prepare


def warming_up(link, h):
    if chainer.config.train:
        link.n += 0.03
    return h * float(link.n)


def counting(owner):
    owner.n += 1


def counting_globally(method):
    global CALLS
    CALLS += 1


def decaying(method):
    method.optimizers["main"].alpha *= 0.95


def decaying_by_numpy(method):
    method.optimizers["main"].alpha *= np.sqrt(0.5)


def annealed_by_epoch(method, batch, posterior, z):
    return (1 + method.optimizers["main"].epoch) * Censored.loss(method, batch, posterior, z)


def freezing_later(method):
    if method.optimizers["main"].t == 1:
        method.nets["encoder"].disable_update()
        method.nets["decoder"].l1.W.update_rule.hyperparam.alpha = 0.1


def with_dropout(method, z, s):
    return Censored.decode(method, F.dropout(z), s)


def noisy_gradients(method):
    method.optimizers["main"].add_hook(chainer.optimizer_hooks.GradientNoise(0.1))


def with_a_layer_of_its_own(method):
    method.nets["decoder"].l1.W.array[...] = L.Linear(5, 5).W.array


def without_an_optimiser_for_the_adversary(method):
    del method.optimizers["adversary"]


def moving_the_adversary_by_hand(method, batch):
    posterior, z = method.encode(batch.x, batch.s, batch.noise)
    method.minimize("main", method.loss(batch, posterior, z))
    method.nets["adversary"].l1.W.array *= 0.5


def keeping_notes(link, h):
    link.last_h, link.mean_h = h, float(h.array.mean())
    link.notes.append(link.mean_h)
    return h


def with_noise(draw):
    return lambda link, h: h * (1 + draw(link)) if chainer.config.train else h


def with_a_scalar(link):
    with link.init_scope():
        link.gain = chainer.Parameter(np.array(0.9, "float32"))


KEPT = {
    "a scalar parameter": with_link(with_a_scalar, lambda link, h: link.gain * h),
    "a persistent 0": with_link(lambda link: link.add_persistent("n", 0), warming_up),
    "a persistent float32": with_link(lambda a: a.add_persistent("n", np.float32(0)), warming_up),
    "Python's generator": with_link(alter=with_noise(lambda link: random.random())),
    "notes that no step reads": with_link(setting(notes=list), keeping_notes),
    "a frozen layer": with_link(lambda link: link.first.disable_update()),
    "a decaying rate": with_method(before_step=decaying),
    "a rate of NumPy's type": with_method(before_step=decaying_by_numpy),
    "a weight for each epoch": with_method(loss=annealed_by_epoch),
    "freezing later": with_method(before_step=freezing_later),
    "a network with no optimiser": with_method(
        without_an_optimiser_for_the_adversary, update=moving_the_adversary_by_hand
    ),
    "dropout": with_method(decode=with_dropout),
    "gradient noise": with_method(noisy_gradients),
    "Chainer's initialiser": with_method(with_a_layer_of_its_own),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KEPT)
def test_a_resumed_run_and_a_loaded_model_have_the_bits(training, tmp_path, name):
    whole, begun, resumed = (training(KEPT[name], epochs) for epochs in (2, 1, 2))
    begun.checks_saving = resumed.checks_saving = False  # once is enough
    whole.run()
    begun.run()
    storage.write_archive(tmp_path / "snapshot.h5", "snapshot", begun.state(), {})
    resumed.restore(storage.read_archive(tmp_path / "snapshot.h5", "snapshot")[0], begun.history)
    resumed.run()
    assert_same_bits(resumed, whole)
    whole.model.save(tmp_path / "model.h5")
    model, (x, s) = load(tmp_path, network=KEPT[name].get("network")), (ROWS.test.x, ROWS.test.s)
    np.testing.assert_array_equal(model.codes(x, s), whole.model.codes(x, s))


def test_the_trial_leaves_a_schedule_where_plain_python_would(training):
    (warming := training(KEPT["a persistent 0"])).run()
    assert warming.method.nets["encoder"].link.n == 0.03 + 0.03 + 0.03 + 0.03
    (decayed := training(KEPT["a decaying rate"])).run()
    assert decayed.method.optimizers["main"].alpha == 0.001 * 0.95 * 0.95 * 0.95 * 0.95


def test_a_link_may_freeze_its_layers_as_it_is_made(training):
    def all_but_the_last(link):
        link.disable_update()
        link.last.enable_update()

    with cProfile.Profile() as profiler:
        outside = sys.getprofile()
        run = training(with_link(all_but_the_last), epochs=1)
        assert sys.getprofile() is outside and outside in (profiler, None)
    before = {name: array.copy() for name, array in run.method.networks.weights().items()}
    run.run()
    kept = {name for name, a in run.method.networks.weights().items() if (a == before[name]).all()}
    assert kept == {"encoder/link/first/W", "encoder/link/first/b"}


def in_a_list(make):
    return with_link(setting(extra=lambda: [make()]), lambda link, h: link.extra[0](h))


def only_statistics():
    return L.BatchNormalization(4, use_gamma=False, use_beta=False)


def counting_every_call(link, h):
    counting(link)
    return h


def scaled_by_the_step(method, z, s):
    return Censored.decode(method, z * (1 + method.optimizers["main"].t), s)


def averaging(link, h):
    if chainer.config.train:
        link.mean = 0.9 * link.mean + 0.1 * h.array.mean(axis=0)
    return h - link.mean


def averaging_one_number(link, h):
    if chainer.config.train:
        link.mean = 0.9 * link.mean + 0.1 * h.array.mean()
    return h - link.mean


def alternating(link, h):
    link.is_on ^= bool(chainer.config.train)
    return 2 * h if link.is_on else h


def starting_from_the_data(link, h):
    if chainer.config.train and not link.has_begun:
        link.last.b.array[...], link.has_begun = h.array.mean(axis=0), True
    return h


REFUSED = {
    "link/mean.*shape": with_link(lambda link: link.add_persistent("mean", 0), averaging),
    "link/mean.*np.float32": with_link(
        lambda a: a.add_persistent("mean", 0.0), averaging_one_number
    ),
    "link.is_on": with_link(setting(is_on=bool), alternating),
    "link/best.*number": with_link(lambda link: link.add_persistent("best", None)),
    "link.has_begun": with_link(setting(has_begun=bool), starting_from_the_data),
    r"encoder.link.n\b.*add_persistent": with_link(setting(n=float), warming_up),
    r"link.extra\[0\].(W|b) .*ChainList": in_a_list(lambda: L.Linear(4, 4)),
    r"link.extra\[0\].(gamma|beta) .*ChainList": in_a_list(lambda: L.BatchNormalization(4)),
    r"link.extra\[0\].avg_": in_a_list(only_statistics),
    r"link.outside.(W|b) .*init_scope": with_link(
        setting(outside=lambda: L.Linear(4, 4)), lambda link, h: link.outside(h)
    ),
    "link.gain .*init_scope": with_link(
        setting(gain=lambda: chainer.Parameter(1.0, 4)), lambda link, h: h * link.gain
    ),
    "link.rng.*np.random": with_link(
        setting(rng=lambda: np.random.default_rng(0)), with_noise(lambda link: link.rng.random())
    ),
    "link.mask": with_link(
        setting(mask=lambda: np.random.default_rng().random(4, "f4")), lambda a, h: h * a.mask
    ),
    "link.n .*chainer.config.train": with_link(
        lambda link: link.add_persistent("n", 0), counting_every_call
    ),
    "saved.*Generator": with_link(lambda a: a.add_persistent("rng", np.random.default_rng(0))),
    "lose something": with_link(alter=with_noise(lambda link: np.random.default_rng().random())),
    r"method.n\b": with_method(setting(n=int), counting),  # which no step has read so far
    r"Mine.n\b": with_method(before_step=lambda method: counting(type(method)), n=0),
    "CALLS": with_method(before_step=counting_globally),
    "optimiser's count": with_method(decode=scaled_by_the_step),
}


@pytest.mark.parametrize("named", REFUSED)
def test_what_would_be_lost_is_named_before_the_first_step(training, named):
    run = training(REFUSED[named])
    with pytest.raises(AcvaeError, match=named) as refusal:
        run.run()
    assert run.updater.iteration == 0 and "\n" not in str(refusal.value)


def test_a_run_that_began_without_the_trial_still_resumes(training):
    case = in_a_list(lambda: L.Linear(4, 4))
    begun, resumed = training(case, epochs=1), training(case)
    begun.checks_saving = False
    begun.run()
    resumed.restore(begun.state(), begun.history)
    with pytest.warns(UserWarning, match=r"link.extra\[0\]"):
        resumed.run()
    assert len(resumed.history) == 2
