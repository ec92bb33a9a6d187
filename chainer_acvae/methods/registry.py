"""The methods by name, and the engine that each may run on."""

from chainer_acvae.core import AcvaeError, Config, flag, stream
from chainer_acvae.core.streams import seeded_globally
from chainer_acvae.engines import tied
from chainer_acvae.methods.base import Method
from chainer_acvae.methods.censored import Censored
from chainer_acvae.methods.engine_rule import code_objection, fall_back
from chainer_acvae.methods.freezing import freezing_in_time
from chainer_acvae.methods.invariant import Invariant
from chainer_acvae.methods.vfae import VFAE
from chainer_acvae.methods.vib import VIB
from chainer_acvae.methods.xie import Xie
from chainer_acvae.nn import Layouts

METHODS: dict[str, type[Method]] = {
    "censored": Censored,
    "invariant": Invariant,
    "vib": VIB,
    "vfae": VFAE,
    "xie": Xie,
}


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise AcvaeError(f"{flag('method')} must be one of {', '.join(METHODS)}, not {name!r}")
    return METHODS[name]


def build(config: Config, layouts: Layouts) -> Method:
    if is_tied(config):
        return method_class(config.method)(config, layouts)
    with seeded_globally(stream(config.seed, "own method")), freezing_in_time():
        return method_class(config.method)(config, layouts)


def is_tied(config: Config) -> bool:
    """Whether this run's code is the shipped code, unedited, which a fast engine may run."""
    return not code_objection(method_class(config.method), config)


def on_usable_engine(config: Config, asked: str | None = None) -> Config:
    """The settings to train with. `asked` is the engine that the user named, if any."""
    if config.engine == "stock" and asked in (None, "stock"):
        return config
    if objection := code_objection(method_class(config.method), config):
        fall_back(objection, "portable" if config.engine == "portable" else asked)
        return config.replace(engine="stock")
    return config


tied.watch("chainer/", *(f"chainer_acvae/{name}/" for name in ("core", "nn", "engines", "methods")))
