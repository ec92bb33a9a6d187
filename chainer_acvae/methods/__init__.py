"""The methods, and the configuration that a user's options stand for."""

from typing import Any

from chainer_acvae.core import SETTINGS, WEIGHTS, AcvaeError, Config, flag
from chainer_acvae.methods.base import Batch, Method
from chainer_acvae.methods.registry import METHODS, build, is_tied, on_usable_engine
from chainer_acvae.methods.registry import method_class as _method

__all__ = ["METHODS", "Batch", "Method", "build", "configure", "is_tied", "on_usable_engine"]

_MOYER_SIZES = {"hidden": 64, "latent": 30, "batch_size": 128}
DATA_PRESETS: dict[str, dict[str, Any]] = {
    "adult": _MOYER_SIZES | {"epochs": 30},
    "german": _MOYER_SIZES | {"epochs": 100},
}


def check_names(options: dict[str, Any]) -> None:
    if unknown := sorted(set(options) - set(SETTINGS.values())):
        raise AcvaeError(f"there is no setting {unknown[0]!r}; there are {', '.join(SETTINGS)}")


def configure(**options: Any) -> Config:
    """The options, over the presets for their method and data, over the defaults."""
    check_names(options)
    given = Config(**options)
    method = _method(given.method)
    presets = {**DATA_PRESETS.get(given.data, {}), **method.presets.get(given.data, {})}
    config = Config(**{"cond": method.conditionings[0], **method.defaults, **presets, **options})
    chosen = flag("method", config.method)
    if config.cond not in method.conditionings:
        allowed = " or ".join(method.conditionings)
        raise AcvaeError(f"{chosen} takes {flag('cond')} {allowed}, not {config.cond}")
    unread = [name for name in WEIGHTS if name not in method.weights]
    for name in unread + ([] if method.noise_draws else ["k"]):
        if getattr(config, name) != getattr(Config, name):
            raise AcvaeError(f"{flag(name)} has no meaning for {chosen}")
    return config
