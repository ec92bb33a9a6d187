"""The catalogue of mistakes that ports make. To add one, subclass `Mistake` in a module here."""

from parity.mistakes import adam, adversary, layers, likelihoods, posterior, terms
from parity.mistakes.constants import Constant
from parity.mistakes.mistake import Mistake

CATALOGUE: list[type[Mistake]] = [
    mistake
    for module in (layers, posterior, likelihoods, adversary, adam)
    for mistake in Mistake.__subclasses__()
    if mistake.__module__ == module.__name__
]
CONSTANTS: list[type[Constant]] = Constant.__subclasses__()
LIVE_ONLY = [each for each in Mistake.__subclasses__() if each.__module__ == terms.__name__]
