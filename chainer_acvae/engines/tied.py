"""Whether the code in this process is the code that the tests tie to stock Chainer.

The fast engines' networks and gradients are written by hand, and follow no edit. So they run only
while the files in tied.json have their digests, and each name in them is what the file made it.
`python -m tests.tie` runs those tests, and then renews tied.json.
"""

import functools
import hashlib
import json
import sys
from pathlib import Path
from types import FunctionType, ModuleType

from chainer_acvae.core import chainer, compat
from chainer_acvae.engines.watch import Watch

RECORD = Path(__file__).with_name("tied.json")
PACKAGES = {"chainer": Path(chainer.__file__).parent, "chainer_acvae": Path(__file__).parents[1]}

_DIGESTS: dict[str, str] = json.loads(RECORD.read_bytes())
_names = Watch()
_classes: set[type] = set()


def digest(file: str) -> str | None:
    """Of a file such as chainer_acvae/nn/losses.py, whatever its line endings."""
    package, _, inside = file.partition("/")
    path = PACKAGES[package] / inside
    if not path.is_file():
        return None
    return hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()[:16]


# Found now, because a file that is edited later is no longer the code that runs.
EDITED_FILES = [file for file, recorded in _DIGESTS.items() if digest(file) != recorded]


def edit() -> str | None:
    """Names a difference from the tied code, if there is one."""
    if EDITED_FILES:
        return f"{EDITED_FILES[0]} has been edited"
    if compat.WAS_IMPORTED:
        return "Chainer was imported before chainer_acvae"
    if chainer._get_link_hooks() or chainer.get_function_hooks():
        return "a hook is watching Chainer's links or functions"
    return _names.change()


def has_class(kind: type) -> bool:
    return kind in _classes


def watch(*folders: str) -> None:
    """To be called as soon as their modules are imported, before other code can alter them."""
    for file in _DIGESTS:
        name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if file.startswith(folders) and name in sys.modules:
            _watch_module(sys.modules[name])


def _watch_module(module: ModuleType) -> None:
    _names.add_attributes(module.__name__, module)
    for name, value in vars(module).items():
        label = f"{module.__name__}.{name}"
        if isinstance(value, dict) and name.isupper():
            _names.add_items(label, value)
        elif getattr(value, "__module__", None) == module.__name__:
            _watch_definition(label, value)


def _watch_definition(label: str, value: object) -> None:
    if isinstance(value, FunctionType):  # tools that reload code replace it in place
        _names.add(label, functools.partial(getattr, value, "__code__"))
        if "__wrapped__" in vars(value):
            _names.add(label, functools.partial(getattr, value, "__wrapped__"))
    elif isinstance(value, type):
        _classes.add(value)
        _names.add_attributes(label, value)
        for name, member in vars(value).items():
            if isinstance(member, FunctionType):
                _watch_definition(f"{label}.{name}", member)
    elif has_class(type(value)) and hasattr(value, "__dict__"):  # such as a kind of column
        _names.add_attributes(label, value)
