"""Schedules that lie outside the code of a step, where reading that code alone would miss them."""

import itertools

import pytest

from chainer_acvae import methods
from chainer_acvae.methods.censored import Censored
from chainer_acvae.nn import losses
from tests.portable.test_replay import ROWS, assert_not_replayed, assert_replayed, on_the_tape
from tests.small_runs import assert_same_bits

LATE = 33  # every kind of step has been recorded by then


class Weighted(Censored):
    def __init__(self, config, layouts):
        super().__init__(config, layouts)
        self.prepare()

    def prepare(self): ...

    def loss(self, batch, posterior, z):
        return self.weight() * losses.prior_kl(posterior) + self.reconstruction_nll(batch, z)


class Schedule:
    def __init__(self, method):
        self.method, self.settings = method, method.config

    def __getattr__(self, name):
        return getattr(self.settings, name)

    @property
    def gamma(self):
        return 1 + (self.method.optimizers["main"].t > LATE)

    def value(self):
        return self.gamma


class Growing(float):
    def __mul__(self, term):
        return self.schedule.gamma * term


class InAHelper(Weighted):
    def prepare(self):
        self.weight = Schedule(self).value


class InTheSettings(Censored):
    def __init__(self, config, layouts):
        super().__init__(config, layouts)
        self.config = Schedule(self)


class InANumber(Weighted):
    def prepare(self):
        self.factor = Growing(1)
        self.factor.schedule = Schedule(self)

    def weight(self):
        return self.factor


class InTheOptimiser(Weighted):
    def prepare(self):
        self.optimizers["main"].beta = itertools.count()

    def weight(self):
        for step in self.optimizers["main"].beta:
            return 1 + (step > LATE)


class InANetwork(Weighted):
    def prepare(self):
        self.nets["encoder"].beta = itertools.count()

    def weight(self):
        for step in self.nets["encoder"].beta:
            return 1 + (step > LATE)


class UnderAModulesName(Weighted):
    def prepare(self):
        self.losses = []

    def weight(self):
        seen = self.losses
        seen += [1]
        return 1 + (len(seen) > LATE)


class InASpecialMethod(Weighted):
    def __call__(self):
        return 1 + (self.optimizers["main"].t > LATE)

    def weight(self):
        return self()


class InTheSeedingOfAStep(Censored):
    def seeded_step(self):
        self.optimizers["main"].alpha = 1e-4 if self.optimizers["main"].t == LATE else 1e-3
        return super().seeded_step()


class InTheSeeding(Censored):
    def seeded(self, purpose, number=0):
        self.optimizers["main"].alpha = 1e-4 if number == LATE else 1e-3
        return super().seeded(purpose, number)


@pytest.mark.parametrize(
    ("kind", "why"),
    [
        (InAHelper, "`weight`"),
        (InTheSettings, "`config`"),
        (InANumber, "`factor`"),
        (InTheOptimiser, "`beta`"),
        (InANetwork, "`beta`"),
        (UnderAModulesName, "`losses`"),
        (InASpecialMethod, "`t`"),
        (InTheSeedingOfAStep, "seeded_step stores"),
        (InTheSeeding, "seeded stores"),
    ],
)
def test_a_schedule_is_named_and_obeyed(monkeypatch, kind, why):
    monkeypatch.setitem(methods.METHODS, "censored", kind)
    assert_same_bits(assert_not_replayed(why), on_the_tape(ROWS, epochs=1))


def test_a_method_may_keep_one_of_its_own_functions_under_another_name(monkeypatch):
    class Steady(Weighted):
        def prepare(self):
            self.weight = self.half

        def half(self):
            return 0.5

    monkeypatch.setitem(methods.METHODS, "censored", Steady)
    assert_replayed(ROWS)
