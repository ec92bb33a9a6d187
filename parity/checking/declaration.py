"""What the author of a port meant, where that is not what the paper says."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from parity.cases.files import suggestion
from parity.cases.suite import DTYPES
from parity.errors import ParityError
from parity.mistakes import choices

# The terms of the main loss, and last the adversary's own loss.
TERMS = ("reconstruction", "kl", "pairwise_kl", "censoring", "prediction", "adversary")
NETWORKS = ("encoder", "decoder", "adversary", "predictor")
TURNS = ("main", "adversary")
# A setting of these may be a dictionary, with a value for each of its parts.
PARTS = {
    "reduction": TERMS,
    "weights": TERMS,
    "optimiser": TURNS,
    "learning_rate": TURNS,
}
# Beside the turns, these may name a network, or `model` for the weights outside the networks.
BY_OWNER = ("optimiser", "learning_rate")
WORDS: dict[str, tuple[str, ...]] = {
    "method": ("censored", "invariant", "vib"),
    "cond": ("full", "partial", "basic"),
    "activation": ("relu", "leaky_relu", *choices.ACTIVATIONS),
    "sigma": tuple(choices.SIGMAS),
    "kl": ("exact", "sampled"),
    "likelihood": ("bernoulli", *choices.ERRORS, "gaussian", "gaussian_without_floor"),
    "reduction": ("batchmean", "sum", "mean"),
    "censoring": ("cross_entropy", "entropy", "uniform"),
    "adversary_codes": ("same", "fresh", "means"),
}


@dataclass(frozen=True)
class Declaration:
    """The defaults are Wang et al.'s."""

    method: str = "censored"
    cond: str | None = None
    lambda_: float = 0.0
    gamma: float = 1.0
    beta: float = 0.0
    k: int = 1
    batch_size: int | None = None
    activation: str = "tanh"
    sigma: str = "log_variance"
    kl: str = "exact"
    likelihood: str = "bernoulli"
    reduction: str | Mapping[str, str] = "batchmean"
    weights: Mapping[str, float] = field(default_factory=dict)
    constant: bool = False
    censoring: str = "cross_entropy"
    adversary: bool = True
    adversary_codes: str = "same"
    turns: tuple[str, ...] = TURNS
    optimiser: str | Mapping[str, str] = "chainer_adam"
    learning_rate: float | Mapping[str, float] = 1e-3
    clipping: bool = False
    extremes: bool = True
    signed_x: bool = False
    binary_x: bool = False
    mean_first: bool = True
    positive_outputs: bool = False
    mixed_rows: bool = False
    frozen: bool = False
    learned_loss: bool = False

    def of(self, setting: str, part: str) -> Any:
        value = getattr(self, setting)
        if isinstance(value, Mapping):
            return value.get(part, getattr(Declaration, setting, None))
        return value

    def of_owner(self, setting: str, owner: str, turn: str) -> Any:
        value = getattr(self, setting)
        return self.of(setting, owner if isinstance(value, Mapping) and owner in value else turn)

    def weight(self, term: str) -> float:
        """By Wang et al.'s Eq. 6 and 7, or Moyer et al.'s Eq. 18 or 31."""
        lam = self.lambda_
        papers = {
            "censored": {"reconstruction": 1, "kl": self.gamma, "censoring": -lam},
            "invariant": {"reconstruction": 1 + lam, "kl": self.gamma, "pairwise_kl": lam},
            "vib": {"reconstruction": lam, "pairwise_kl": self.beta + lam, "prediction": 1},
        }
        return self.weights.get(term, papers[self.method].get(term, float(term == "adversary")))


SETTINGS = tuple(setting.name for setting in fields(Declaration))


def require(acceptable: bool, setting: str, wanted: str, value: Any) -> None:
    if not acceptable:
        raise ParityError(f"{setting} must be {wanted}, not {value!r}")


def require_dtype(dtype: str) -> None:
    require(dtype in DTYPES, "dtype", " or ".join(map(repr, DTYPES)), dtype)


def require_count(setting: str, value: Any, least: int = 1) -> None:
    whole = isinstance(value, Real) and hasattr(value, "__index__")
    require(whole and value >= least, setting, f"a whole number from {least} up", value)


def validate(setting: str, value: Any) -> None:
    if setting in WORDS:
        leaky = setting == "activation" and choices.LEAKY_RELU.fullmatch(str(value))
        words = WORDS[setting]
        require(bool(leaky) or value in words, setting, f"one of {', '.join(words)}", value)
    elif isinstance(getattr(Declaration, setting, None), bool):
        require(isinstance(value, bool), setting, "True or False", value)
    elif setting in ("k", "batch_size"):
        require_count(setting, value, least=1 if setting == "k" else 2)
    elif setting == "turns":
        listed = isinstance(value, list | tuple) and all(turn in TURNS for turn in value)
        require(listed and "main" in value, setting, 'a list of "main" and "adversary"', value)
    elif setting == "optimiser":
        require(isinstance(value, str), setting, 'a name, such as "RMSprop"', value)
    else:
        require(isinstance(value, Real) and math.isfinite(value), setting, "a number", value)


def declared(given: Mapping[str, Any], allowed: Collection[str]) -> Declaration:
    for setting, value in given.items():
        if setting not in allowed:
            others = suggestion(setting, allowed) or f"; you can declare {', '.join(allowed)}"
            raise ParityError(f"{setting} cannot be declared here{others}")
        if isinstance(value, Mapping) and setting in PARTS:
            for part, each in value.items():
                owners = (*NETWORKS, "model") * (setting in BY_OWNER)
                parts = dict.fromkeys((*PARTS[setting], *owners))
                require(part in parts, f"a key of {setting}", f"one of {', '.join(parts)}", part)
                validate(setting, each)
        else:
            require(setting != "weights", setting, 'a dictionary, such as {"kl": 2}', value)
            validate(setting, value)
    return Declaration(**given)


def merged(declarations: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for declaration in declarations:
        for setting, value in declaration.items():
            both = isinstance(value, dict) and isinstance(whole.get(setting), dict)
            whole[setting] = whole[setting] | value if both else value
    return whole


def as_arguments(declaration: Mapping[str, Any]) -> str:
    words = (f"{key}={value!r}".replace("'", '"') for key, value in declaration.items())
    return f"the declaration {', '.join(words)}"


def as_option(declaration: Mapping[str, Any]) -> str:
    words = []
    for setting, value in declaration.items():
        parts = value if isinstance(value, dict) else {"": value}
        for part, each in parts.items():
            word = f"{setting}{'.' * bool(part)}{part}=" + json.dumps(each).strip('"')
            words.append(f"'{word}'" if "(" in word else word)
    return f"--declare {' '.join(words)}"
