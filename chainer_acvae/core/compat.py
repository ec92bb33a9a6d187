"""Imports unmodified Chainer 7.8.1 on today's Python and NumPy.

Everything else takes Chainer from here.
"""

import contextlib
import gzip
import importlib.util
import os
import sys
import types
import warnings
from importlib import metadata
from pathlib import Path

import numpy

from chainer_acvae.interrupts import one_line_if_uncaught

RELEASE = "7.8.1"  # every published figure and oracle case was recorded on it
PACKAGE = Path(__file__).parents[1]
# What NumPy has removed, of the names that scripts of Chainer's time use.
ALIASES = {kind.__name__: kind for kind in (float, int, complex, object, str)} | {
    "float_": numpy.float64,
    "Inf": numpy.inf,
    "NaN": numpy.nan,
    "product": numpy.prod,
    "asscalar": lambda array: array.item(),
}
SCALAR_TYPES = {
    "int": [numpy.int8, numpy.int16, numpy.int32, numpy.int64],
    "float": [numpy.float16, numpy.float32, numpy.float64],
}
WAS_IMPORTED = "chainer" in sys.modules  # then other code may have patched it unseen

# First, so that the release that our build fetched wins over any other that is installed.
sys.path.insert(0, str(PACKAGE / "_vendor"))
with contextlib.suppress(metadata.PackageNotFoundError):
    found = getattr(sys.modules.get("chainer"), "__version__", None) or metadata.version("chainer")
    if found != RELEASE:
        cure = "import chainer_acvae first" if "chainer" in sys.modules else "pip install it again"
        refusal = ImportError(f"chainer-acvae needs Chainer {RELEASE}, but has {found}: {cure}")
        one_line_if_uncaught(refusal, str(refusal))
        raise refusal
# CuPy no longer has cuDNN, and Chainer warns unless it is told not to look.
os.environ.setdefault("CHAINER_CUDNN", "0")

# The real module only prints warnings, and needs numpy.distutils and pkg_resources.
_environment_check = types.ModuleType("chainer._environment_check")
vars(_environment_check)["check"] = lambda: None
sys.modules.setdefault(_environment_check.__name__, _environment_check)

# as_strided reads numpy.sctypes, which NumPy 2 removed, while it is imported.
vars(numpy)["sctypes"] = SCALAR_TYPES
try:
    with warnings.catch_warnings():
        # Chainer imports CuPy's multi-GPU bindings, which this project does not use.
        warnings.filterwarnings("ignore", r"\s*nccl library could not be loaded")
        import chainer
except ModuleNotFoundError as error:
    error.add_note("Install the project first: pip install -r requirements.txt")
    raise
finally:
    del vars(numpy)["sctypes"]


def _with_old_numpy(owner: object, name: str, **old: object) -> None:
    """One of Chainer's functions sees these in NumPy, and no other code does."""
    function = getattr(owner, name)
    stand_in = types.SimpleNamespace(**vars(numpy) | old)
    names = function.__globals__ | {"numpy": stand_in, "np": stand_in}
    setattr(owner, name, types.FunctionType(function.__code__, names))


def _import_test_helpers() -> None:
    """Without pkg_resources, which only two of them use. gradient_check needs this module."""
    file = Path(chainer.__file__).with_name("testing") / "helper.py"
    spec = importlib.util.spec_from_file_location("chainer.testing.helper", file)
    assert spec and spec.loader
    helper, stand_in = importlib.util.module_from_spec(spec), types.ModuleType("pkg_resources")
    sys.modules.setdefault("pkg_resources", stand_in)
    try:
        spec.loader.exec_module(helper)
    finally:
        if sys.modules["pkg_resources"] is stand_in:
            del sys.modules["pkg_resources"]
    sys.modules.setdefault(spec.name, helper)


def _shipped_mnist(name: str, urls: list[str]) -> dict[str, numpy.ndarray]:
    """In place of a download. Our files have the names that end Chainer's addresses."""
    files = (PACKAGE / "data" / "public" / "mnist" / url.rpartition("/")[2] for url in urls)
    images, labels = (numpy.frombuffer(gzip.decompress(f.read_bytes()), "uint8") for f in files)
    return {"x": images[16:].reshape(-1, 784), "y": labels[8:]}


def prepare_for_scripts() -> None:
    """These changes reach all code in the process, so importing the package makes none of them."""
    vars(numpy).update(ALIASES)
    # Chainer's reader of Caffe models is too old for protobuf's compiled implementation.
    os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    # New processes have not imported this module. multiprocessing hands them sys.path.
    folder, given = str(Path(__file__).with_name("for_scripts")), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, given]))
    sys.path.insert(0, folder)


_with_old_numpy(chainer.functions.array.resize_images, "compute_indices_and_weights", float=float)
_with_old_numpy(chainer.functions.array.as_strided.AsStridedGrad, "forward", sctypes=SCALAR_TYPES)
_with_old_numpy(
    chainer.distributions.Categorical,
    "log_prob",
    meshgrid=lambda *axes, indexing: list(numpy.meshgrid(*axes, indexing=indexing)),
)
_import_test_helpers()
chainer.datasets.mnist._retrieve_mnist = _shipped_mnist

F = chainer.functions
L = chainer.links
cuda = chainer.backends.cuda

__all__ = ["F", "L", "chainer", "cuda"]
