"""One frozen, validated description of a run. The defaults are those of Wang et al."""

import dataclasses
import math
import numbers
import os
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from chainer_acvae.core.errors import AcvaeError
from chainer_acvae.core.notes import flag

CHOICES = {
    "cond": ("full", "partial", "basic"),
    "dtype": ("float32", "float64"),
    "engine": ("fused", "stock", "portable"),
    "missing": ("drop", "fill"),
}
NETWORKS = ("mlp", "conv")
SHIPPED_DATA = ("mnist", "adult", "german")
RANGES = {
    "k": (1, 1_000),
    "epochs": (1, 1_000_000),
    "batch_size": (1, 1_000_000),
    "latent": (1, 4_096),
    "hidden": (1, 16_384),
    "layers": (1, 16),
    "seed": (0, 2**63 - 1),
    "threads": (1, 1_024),
}
WEIGHTS = ("lambda_", "gamma", "beta", "alpha")
LISTS = ("ignore", "kinds", "na_values", "columns", "other_nuisances", "not_missing")
# How a file is read, for training and afterwards. The later ones need format version 4.
LATER_READING = ("not_missing", "samples", "samples_in_columns")
READING = ("na_values", "encoding", "columns", *LATER_READING)
# A run stays the same run when these change.
ADJUSTABLE = ("epochs", "device", "threads", "engine")


class OwnNetworks(str):
    """The setting "own", with the user's function that makes the networks. Files keep the word."""

    factory: Callable[..., Any]

    @classmethod
    def made_by(cls, factory: Callable[..., Any]) -> "OwnNetworks":
        setting = cls("own")
        setting.factory = factory
        return setting

    def __deepcopy__(self, memo: object) -> "OwnNetworks":
        return self  # `dataclasses.asdict` must not copy what the function holds


@dataclass(frozen=True, kw_only=True)
class Config:
    method: str = "censored"
    cond: str = "full"
    lambda_: float = 0.0
    gamma: float = 1.0
    beta: float = 0.0
    alpha: float = 1.0
    k: int = 1
    epochs: int = 100
    batch_size: int = 100
    latent: int = 20
    hidden: int = 500
    layers: int = 1
    network: str = "mlp"  # one of NETWORKS, or a function that makes them, which becomes "own"
    learning_rate: float = 1e-3
    seed: int = 0
    dtype: str = "float32"

    data: str = "mnist"
    test_data: str | None = None
    nuisance: str | None = None
    other_nuisances: tuple[str, ...] = ()  # a list under `nuisance` puts all but its first here
    target: str | None = None
    ignore: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()  # "COLUMN=KIND"
    missing: str = "drop"  # what training does with a row that lacks a feature
    na_values: tuple[str, ...] = ()  # further spellings of a missing value
    encoding: str | None = None  # of a text file; None is UTF-8
    columns: tuple[str, ...] = ()  # their names, for a text file with no header
    not_missing: tuple[str, ...] = ()  # "COLUMN=TEXT", where text such as NA is a label
    samples: str | None = None  # a sample sheet, to join to the features
    samples_in_columns: bool = False
    split_by: str | None = None  # a column whose groups are held out whole
    validation: bool = False  # measure on rows held out of training, not on the test set

    engine: str = "fused"
    device: str = "auto"
    threads: int | None = None  # None takes the BLAS library's own count

    def __post_init__(self) -> None:
        if isinstance(named := self.nuisance, list | tuple) and named:
            object.__setattr__(self, "nuisance", named[0])
            object.__setattr__(self, "other_nuisances", named[1:])
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field.name, getattr(self, field.name)))
        if self.engine == "portable" and self.dtype != "float32":
            raise AcvaeError(f"{flag('engine', 'portable')} is for float32, not {self.dtype}")
        if self.network != "mlp":
            if self.engine == "portable":
                portable, perceptrons = flag("engine", "portable"), flag("network", "mlp")
                raise AcvaeError(f"{portable} is specified for {perceptrons} alone")
            object.__setattr__(self, "engine", "stock")  # the tape knows only perceptrons

    @property
    def nuisances(self) -> tuple[str, ...]:
        return () if self.nuisance is None else (self.nuisance, *self.other_nuisances)

    @property
    def format_version(self) -> int:
        """Of its files. Releases that know only earlier versions would misread these settings."""
        if self.network != "mlp":
            return 5
        if any(getattr(self, name) for name in LATER_READING):
            return 4
        return 2 if self.other_nuisances or self.split_by else 1

    @property
    def files(self) -> list[str]:
        return list(filter(None, [self.data, self.test_data, self.samples]))

    @property
    def arithmetic(self) -> str:
        """Engines of one arithmetic give the same bits."""
        return "portable" if self.engine == "portable" else "chainer"

    def replace(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, **changes)

    def differences(self, other: "Config") -> list[str]:
        """The settings that make `other` another run."""
        names = (field.name for field in dataclasses.fields(self))
        return [n for n in names if n not in ADJUSTABLE and getattr(self, n) != getattr(other, n)]

    def with_data_of(self, other: "Config") -> "Config":
        """The same run, after its own files have moved to where `other` has them."""
        if self.data in SHIPPED_DATA or other.data in SHIPPED_DATA:
            return self
        test_data, samples = self.test_data and other.test_data, self.samples and other.samples
        return self.replace(data=other.data, test_data=test_data, samples=samples)

    def with_network(self, network: Any) -> "Config":
        """A stored run, with the function that makes its networks handed in again."""
        given = self if network is None else self.replace(network=network)
        if given.network != self.network:
            was = "your own networks" if self.network == "own" else flag("network", self.network)
            raise AcvaeError(f"this run was trained with {was}, and takes no other")
        return given

    def to_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self) | {"network": str(self.network)}
        return {name.rstrip("_"): value for name, value in values.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Config":
        return cls(**{name: stored[key] for key, name in SETTINGS.items() if key in stored})


# From a setting's name in files to its name in Python, where `lambda` is a keyword.
SETTINGS = {field.name.rstrip("_"): field.name for field in dataclasses.fields(Config)}


def _checked(name: str, value: Any) -> Any:
    """The value in its one stored form, or an error that says what is allowed."""

    def require(condition: bool, expected: str) -> None:
        if not condition:
            raise AcvaeError(f"{flag(name)} must be {expected}, not {reprlib.repr(value)}")

    if value is None and getattr(Config, name) is None:
        return None
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if name in CHOICES:
        require(value in CHOICES[name], "one of " + ", ".join(CHOICES[name]))
        return str(value)
    if name == "network":
        if callable(value) and not hasattr(value, "namedparams"):  # a link is no factory
            return OwnNetworks.made_by(value)
        known = isinstance(value, str) and value in (*NETWORKS, "own")
        require(known, "mlp, conv, or a function that makes the networks")
        return value
    if name in RANGES:
        low, high = RANGES[name]
        whole = is_number and isinstance(value, numbers.Integral)
        require(whole and low <= value <= high, f"a whole number from {low} to {high}")
        return int(value)
    if name in WEIGHTS:
        require(is_number and 0 <= value < math.inf, "a finite number, 0 or more")
        return float(value)
    if name == "learning_rate":
        require(is_number and 0 < value < math.inf, "a finite number above 0")
        return float(value)
    if name == "device":
        require(value in ("auto", "cpu") or str(value).isdecimal(), "auto, cpu or a GPU's number")
        return str(value)
    if name in ("validation", "samples_in_columns"):
        require(isinstance(value, bool), "true or false")
        return value
    if name == "encoding":
        require(isinstance(value, str) and _is_encoding(value), "a name such as cp1252 or utf-16")
        return value
    if name in LISTS:
        if isinstance(value, Mapping) and name in ("kinds", "not_missing"):
            value = [f"{column}={kind}" for column, kind in value.items()]
        value = [value] if isinstance(value, str) or is_number else value
        is_list = isinstance(value, list | tuple)
        if is_list and name == "na_values":
            value = [str(item) if isinstance(item, numbers.Real) else item for item in value]
        require(is_list and all(isinstance(item, str) for item in value), "a list of names")
        return tuple(value)
    if name == "data" and hasattr(value, "shape"):
        raise AcvaeError("data must be a file's name; for rows in memory, use InvariantEncoder")
    require(isinstance(value, str | os.PathLike), "text")
    if name in ("test_data", "samples") or (name == "data" and value not in SHIPPED_DATA):
        require(value != "", "a file's name")
        return os.path.abspath(os.path.expanduser(value))  # runs are reopened from elsewhere
    return os.fspath(value)


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
