"""A trained model: load it, encode, decode."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import methods
from chainer_acvae.core import AcvaeError, Config, chainer, flag, in_python, refusing, storage
from chainer_acvae.core.chainer_files import refuse_chainer_file
from chainer_acvae.core.devices import gpu_problem, resolve_device
from chainer_acvae.data import Schema
from chainer_acvae.inference import places, recognition
from chainer_acvae.inference.alignment import Alignment
from chainer_acvae.inference.fitted import Fitted

PRETRAINED = Path(__file__).parents[1] / "pretrained"  # MNIST, full, λ = 20, seed 0
DOCUMENTED = ("encode", "decode", "transfer", "predict", "save", "config")


def _documented(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("__") or name in DOCUMENTED]


class _Public(type):
    """`dir` and `help` show only what the manual names."""

    def __dir__(cls) -> list[str]:
        return _documented(super().__dir__())


class Model(Fitted, metaclass=_Public):
    """Networks with the configuration and the preprocessing that they were trained under."""

    __module__ = "chainer_acvae"  # pickles name the public API alone

    def __dir__(self) -> list[str]:
        return _documented(super().__dir__())

    def save(self, path: str | Path) -> None:
        storage.write_archive(Path(path), "model", *_stored(self))

    def __getstate__(self) -> dict[str, Any]:
        if self.config.network == "own":
            raise AcvaeError("a pickle cannot hold your own networks: use model.save, and load")
        return {"version": storage.LATEST_VERSION, "contents": _stored(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" in state:
            storage.check_version("this pickle", state["version"])
        # Version 1 held our objects themselves.
        contents = state.get("contents") or _contents(Fitted(state["method"], state["schema"]))
        weights, details = contents
        device = details["config"]["device"]
        usable = device == "cpu" or not gpu_problem(int(device))
        super().__init__(*_restored(weights, details, device if usable else "cpu", "this pickle"))

    # These four take arrays or DataFrames in the user's own units and labels. They import
    # `serving` late, because pandas and Arrow would delay the first step of training.

    @in_python()
    def encode(
        self,
        x: Any,
        s: Any = None,
        *,
        mean: bool = False,
        seed: int | None = None,
        noise: str = "batch",
    ) -> np.ndarray:
        """A sampled code per row; with `mean`, the posterior mean, which leaks more.

        `s` is needed only if the model is aligned or its encoder takes it, and `x` lacks it.
        The noise is new at every call. A `seed` repeats it for the same rows; with noise="row",
        for a row whatever is sent with it.
        """
        from chainer_acvae.inference import serving

        rows = serving.arrays_of(self, x, s)
        return serving.all_codes(self, rows, serving.Sampling(mean, seed, noise))

    @in_python()
    def decode(self, z: Any, s: Any = None) -> Any:
        """What each code stands for under `s`: a DataFrame, a row of pixels in 0..1, or signals."""
        from chainer_acvae.inference import serving

        return serving.decoded(self, z, s)

    @in_python()
    def transfer(
        self,
        x: Any,
        s: Any = None,
        *,
        to: Any,
        mean: bool = False,
        seed: int | None = None,
        noise: str = "batch",
        shift: bool = False,
    ) -> Any:
        """The rows as they would be under the nuisance value `to`, in the form of `x`.

        `shift`, our addition, adds only the decoded change to each row, so it needs the row's own
        nuisance. That keeps more of `x`, and hides less.
        """
        from chainer_acvae.inference import serving, transfer

        rows = serving.arrays_of(self, x, s)
        encoding = serving.Encoding(self, rows, serving.Sampling(mean, seed, noise))
        return transfer.transferred(encoding, to, shift)

    @in_python()
    def predict(
        self,
        x: Any,
        s: Any = None,
        *,
        mean: bool = False,
        seed: int | None = None,
        noise: str = "batch",
    ) -> np.ndarray:
        """A supervised method's likeliest label, or expected value, for each row."""
        from chainer_acvae.inference import serving

        self.require("predictor")
        z = self.encode(x, s, mean=mean, seed=seed, noise=noise)
        return next(iter(serving.predictions(self, z).values()))


def load(path: str | Path, device: str | int = "cpu", *, network: Any = None) -> Model:
    """The model in a run folder or a model.h5; "pretrained" is the one that ships.

    A model with your own networks needs the function that makes them again, as `network`.
    """
    if str(path) == "pretrained" and not Path(path).exists():
        path = PRETRAINED
    file = Path(path, "model.h5") if Path(path).is_dir() else Path(path)
    if not file.is_file() and Path(path, "snapshot.h5").is_file():
        raise AcvaeError(
            f"{path} has no model yet: finish its training, with {flag('resume', True)}"
        )
    if not file.is_file():
        raise AcvaeError(f"{path} is neither a model nor a run that has finished an epoch")
    refuse_chainer_file(file)
    with refusing(f"{file} is damaged", KeyError, ValueError):
        weights, details = storage.read_archive(file, "model")
        details["config"] |= places.of_data(details["config"], file.parent)
        if (file.parent / places.TUNE_RECORD).is_file() and file.name == "model.h5":
            details.setdefault("alignment", [])  # before version 6, only a map or blur said so
        return Model(*_restored(weights, details, device, file, network))


def copied(model: Model, alignment: Alignment | None = None, **settings: Any) -> Model:
    """With networks of its own."""
    weights, details = _contents(model)
    details["config"] |= settings
    device, network = model.config.device, model.config.network
    return Model(*_restored(weights, details, device, "this model", network)[:2], alignment)


def _contents(model: Fitted) -> tuple[dict[str, np.ndarray], dict]:
    details: dict[str, Any] = {"config": model.config.to_json(), "schema": model.schema.to_json()}
    if model.alignment:
        details["alignment"] = model.alignment.kinds()
    return model.weights(), details


def _stored(model: Fitted) -> tuple[dict[str, np.ndarray], dict]:
    weights, details = _contents(model)
    details["config"] |= places.names_alone(model.config)
    return weights, details | {"fingerprints": recognition.fingerprints(model.method)}


def _restored(
    weights: dict, details: dict, device: str | int, source: object, network: Any = None
) -> tuple[methods.Method, Schema, Alignment | None]:
    config = Config.from_json(details["config"]).replace(device=device).with_network(network)
    schema = Schema.from_json(details["schema"])
    method = methods.build(config.replace(device=resolve_device(config.device)), schema.layouts)
    recognition.check_shapes(method, weights, source)
    chainer.serializers.NpzDeserializer(weights).load(method.networks)
    recognition.check_outputs(method, details, source)
    kinds = details.get("alignment")
    return method, schema, None if kinds is None else Alignment.restored(kinds, weights)
