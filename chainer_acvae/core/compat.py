"""Imports unmodified Chainer 7.8.1 on today's Python and NumPy.

Everything else takes Chainer from here.
"""

import contextlib
import os
import sys
import types
import warnings
from importlib import metadata
from pathlib import Path

import numpy

from chainer_acvae.interrupts import one_line_if_uncaught

RELEASE = "7.8.1"  # every published figure and oracle case was recorded on it

# First, so that the release that our build fetched wins over any other that is installed.
sys.path.insert(0, str(Path(__file__).parents[1] / "_vendor"))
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
vars(numpy)["sctypes"] = {"int": [numpy.int8, numpy.int16, numpy.int32, numpy.int64]}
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

F = chainer.functions
L = chainer.links
cuda = chainer.backends.cuda

__all__ = ["F", "L", "chainer", "cuda"]
