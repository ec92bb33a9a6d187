"""One frozen, validated description of a run. The defaults are those of Wang et al."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from chainer_acvae.core import forms
from chainer_acvae.core.errors import AcvaeError
from chainer_acvae.core.notes import flag

NETWORKS = ("mlp", "conv")
SHIPPED_DATA = ("mnist", "adult", "german")
WEIGHTS = ("lambda_", "gamma", "beta", "alpha")
# How a file is read, for training and afterwards.
FOR_TABLE_FILES = ("not_missing", "samples", "samples_in_columns", "partial_sheet")
READING = ("na_values", "encoding", "columns", "array", *FOR_TABLE_FILES)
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


def _is_network(value: object) -> bool:
    if isinstance(value, str):
        return value in (*NETWORKS, "own")
    return callable(value) and not hasattr(value, "namedparams")  # a link is no factory


NETWORK = forms.Form(
    "mlp, conv, or a function that makes the networks",
    _is_network,
    lambda value: OwnNetworks.made_by(value) if callable(value) else value,
    {"metavar": "NAME"},
)


def _setting(group: str | None, default: object, form: forms.Form, meaning: str) -> Any:
    """Its check, its flag and its place in --help all follow from this."""
    about = {"group": group, "form": form, "meaning": meaning}
    return dataclasses.field(default=default, metadata=about)


_model, _training, _data = (functools.partial(_setting, g) for g in ("model", "training", "data"))


@dataclass(frozen=True, kw_only=True)
class Config:
    method: str = _model(
        "censored", forms.text("NAME"), "censored is Wang et al.; the others are from Moyer et al."
    )
    cond: str = _model(
        "full",
        forms.choice("full", "partial", "basic"),
        "which networks are given the nuisance: encoder and decoder, decoder, neither",
    )
    lambda_: float = _model(
        0.0, forms.WEIGHT, "weight of the invariance penalty; for Wang, of the adversary (Eq. 6)"
    )
    gamma: float = _model(1.0, forms.WEIGHT, "censored: weight of the KL term (Eq. 7)")
    beta: float = _model(0.0, forms.WEIGHT, "vib: weight of compression (Eq. 31)")
    alpha: float = _model(1.0, forms.WEIGHT, "vfae: weight of the prediction loss")
    k: int = _model(1, forms.whole(1, 1_000), "samples of z per row")
    epochs: int = _training(100, forms.whole(0, 1_000_000), "passes over the training set")
    batch_size: int = _training(100, forms.whole(1, 1_000_000), "rows per step")
    latent: int = _model(20, forms.whole(1, 4_096), "dimensions of z")
    hidden: int = _model(500, forms.whole(1, 16_384), "tanh units per hidden layer")
    layers: int = _model(
        1, forms.whole(1, 16), "hidden layers; not of a predictor, nor of xie's adversary"
    )
    network: str = _model(
        "mlp",
        NETWORK,
        "mlp, as in the papers; conv, our addition, for signals and images; "
        "or FILE.py:FUNCTION, which makes your own",
    )
    weights: str | None = _model(
        None,
        forms.file(),
        "start from weights that Chainer saved: save_npz, save_hdf5 or a snapshot",
    )
    learning_rate: float = _training(1e-3, forms.RATE, "Adam's step size")
    seed: int = _training(
        0, forms.whole(0, 2**63 - 1), "seed of the weights, the batch order and the noise"
    )
    dtype: str = _training("float32", forms.choice("float32", "float64"), "precision")
    map: str = _model(
        "none",
        forms.choice("auto", "none", "linear", "flow", "sparing", "quantile"),
        "our addition: align the model once it is trained, as acvae align does",
    )
    blur: float | None = _model(
        None, forms.BLUR, "our addition: noise in place of the encoder's own, as for acvae align"
    )

    data: str = _data(
        "mnist",
        forms.file(*SHIPPED_DATA),
        "adult, german; a table; arrays in .npz, .mat or HDF5; or a folder of IDX files",
    )
    test_data: str | None = _data(
        None, forms.file(), "the test set (default: 20% of the rows, by --seed)"
    )
    nuisance: str | None = _data(
        None,
        forms.text("COLUMN", action="append"),
        "what the codes should not show; repeat it for several",
    )
    other_nuisances: tuple[str, ...] = _setting(
        None, (), forms.names("COLUMN"), "a list under `nuisance` puts all but its first here"
    )
    target: str | None = _data(
        None, forms.text("COLUMN"), "what a supervised method predicts; never an input"
    )
    ignore: tuple[str, ...] = _data(
        (),
        forms.names("COLUMNS", several=True),
        "columns to leave out, such as identifiers: id,name or 'note*'",
    )
    kinds: tuple[str, ...] = _data(
        (),
        forms.names("COLUMN=KIND", several=True, pairs=True),
        "a column's likelihood: bernoulli, gaussian, categorical; or pixel, for 0..255 or 0..1",
    )
    missing: str = _data(
        "drop",
        forms.choice("drop", "fill"),
        "drop a row that lacks a feature, or fill in the mean or commonest category",
    )
    na_values: tuple[str, ...] = _data(
        (),
        forms.names("VALUES", pairs=True, codes=True),
        "further values that stand for a missing one: --na-values=-9999,refused; or "
        "in some columns alone, as COLUMN=CODE: --na-values='intensity*=0'",
    )
    encoding: str | None = _data(
        None, forms.ENCODING, "of a text file that is not UTF-8, such as cp1252 or utf-16"
    )
    columns: tuple[str, ...] = _data(
        (),
        forms.names("NAMES"),
        "names for a text file with no header: a,b,site; one such as 'x*' fills the rest",
    )
    not_missing: tuple[str, ...] = _data(
        (),
        forms.names("COLUMN=TEXT", pairs=True),
        "text that is a label in this column, not a missing value: region=NA",
    )
    samples: str | None = _data(
        None, forms.file(), "a sample sheet with the nuisance or target, joined by identifier"
    )
    samples_in_columns: bool = _data(
        False, forms.SWITCH, "the table has a column for each sample, and a row for each feature"
    )
    partial_sheet: bool = _data(
        False, forms.SWITCH, "the sample sheet leaves out many samples on purpose, so drop them"
    )
    array: str | None = _data(
        None, forms.text("NAME"), "the array of features, in a file with several and none named x"
    )
    split_by: str | None = _data(
        None, forms.text("COLUMN"), "hold out whole groups, such as subjects; with no name, rows"
    )
    validation: bool = _data(
        False, forms.SWITCH, "measure on 20% of the training rows, and never on the test set"
    )

    engine: str = _training(
        "fused",
        forms.choice("fused", "stock", "portable"),
        "stock is plain Chainer, and fused gives its bits faster; portable, "
        "our addition, gives other bits, which are the same on every machine",
    )
    device: str = _training("auto", forms.DEVICE, "auto, cpu, or a GPU's number")
    threads: int | None = _training(
        None, forms.whole(1, 1_024), "these change the bits, except on portable (default: all)"
    )

    def __post_init__(self) -> None:
        if isinstance(named := self.nuisance, list | tuple) and named:
            object.__setattr__(self, "nuisance", named[0])
            object.__setattr__(self, "other_nuisances", named[1:])
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if not (self.epochs or self.weights):
            raise AcvaeError(
                f"{flag('epochs')} must be 1 or more, unless {flag('weights')} is given"
            )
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
    def aligns(self) -> bool:
        return self.map != "none" or self.blur is not None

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
        moved = self.replace(weights=self.weights and (other.weights or self.weights))
        if self.data in SHIPPED_DATA or other.data in SHIPPED_DATA:
            return moved
        test_data, samples = self.test_data and other.test_data, self.samples and other.samples
        return moved.replace(data=other.data, test_data=test_data, samples=samples)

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
ABOUT = {field.name: field.metadata for field in dataclasses.fields(Config)}
LISTS = tuple(field.name for field in dataclasses.fields(Config) if field.default == ())


def _checked(field: dataclasses.Field, value: object) -> object:
    """The value in its one stored form, or an error that says what is allowed."""
    form = field.metadata["form"]
    if value is None and field.default is None:
        return None
    if field.name == "data" and hasattr(value, "shape"):
        raise AcvaeError(
            "data must be a file's name; rows in memory are for train and InvariantEncoder"
        )
    if not form.accepts(value):
        raise AcvaeError(f"{flag(field.name)} must be {form.expected}, not {reprlib.repr(value)}")
    return form.stored(value)
