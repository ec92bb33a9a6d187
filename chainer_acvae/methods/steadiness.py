"""Whether a method is sure to do the same work at every step, as a replay of one step needs.

Trying some steps cannot show that, so its code is read. It must store nothing, and may name only
what cannot change: its settings, the batch, its networks, operations, constants and more such code.
"""

import dis
import inspect
import numbers
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

from chainer_acvae.core import SETTINGS, Config, chainer
from chainer_acvae.engines.tape import PortableTape
from chainer_acvae.methods.base import Method
from chainer_acvae.nn import MLP, Batch, Layouts, losses, using_engine

PARTS = {  # of a method
    "config": Config,
    "layouts": Layouts,
    "nets": dict,
    "optimizers": dict,
    "engine": PortableTape,
}
LIBRARY = (chainer, losses, using_engine, vars(Method)["engine"], Method.seeded_step, Method.seeded)
OTHER_NAMES = {
    *(*SETTINGS.values(), *Batch._fields, *Layouts._fields, "tiled", "features"),
    *("array", "shape", "reshape", "report", "Reporter", "scope"),
    *(name for name, value in vars(losses).items() if hasattr(value, "__wrapped__")),
    *("abs", "enumerate", "len", "max", "min", "range", "sum", "super", "zip"),
}
NOT_IN_A_STEP = {"__init__", "__repr__", "__str__"}
STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE"}


class Unsteady(Exception):
    """Its text is the reason."""


def dependencies(method: Any) -> list[tuple[Mapping[str, Any], str]]:
    """Each name that a step reads, with its namespace. Raises `Unsteady` if they could vary."""
    for name, network in method.nets.items():
        if type(network) is not MLP:
            raise Unsteady(f"the {name} has code of its own")
    own = [vars(method), *(vars(kind) for kind in type(method).__mro__[:-1])]
    members = [vars(each) for each in (*method.nets.values(), *method.optimizers.values())]
    found, functions = {}, list[FunctionType]()

    def follow(value: Any, user: str, name: str) -> None:
        if type(value) is PARTS.get(name) or any(value is each for each in LIBRARY):
            return
        is_foreign = isinstance(value, MethodType) and value.__self__ is not method
        value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if is_foreign or not (isinstance(value, FunctionType) or _is_constant(value)):
            raise Unsteady(f"{user} uses `{name}`, which may change")
        if isinstance(value, FunctionType) and value not in functions and not _is_operation(value):
            functions.append(value)

    def look_up(name: str, spaces: list[Mapping[str, Any]], user: str) -> None:
        holders = [space for space in spaces if name in space]
        if name == "t" or not (holders or name in OTHER_NAMES):  # t is an optimiser's count
            raise Unsteady(f"{user} uses `{name}`, which may change")
        holders += [space for space in members if name in space]
        for space in own[0], *holders:
            found[id(space), name] = space, name
        for space in holders:
            follow(space[name], user, name)

    for name in "step", "seeded", *_special_methods(own):
        look_up(name, own, "training")
    for function in functions:
        user, code = function.__qualname__, function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name in cells.keys() - {"__class__"}:
            follow(cells[name].cell_contents, user, name)
        for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
            if parameter.default is not parameter.empty:
                follow(parameter.default, user, name)
        for part in _with_inner(code):
            for each in dis.get_instructions(part):
                if each.opname in STORES or (each.opname == "STORE_DEREF" and each.argval in cells):
                    raise Unsteady(f"{user} stores something for later steps")
            for name in part.co_names:
                look_up(name, [*own, function.__globals__], user)
    return list(found.values())


def _special_methods(spaces: list[Mapping[str, Any]]) -> list[str]:
    """Python calls these where the code does not name them."""
    names = (name for space in spaces for name in space if isinstance(space[name], FunctionType))
    return [name for name in names if name.startswith("__") and name not in NOT_IN_A_STEP]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _is_operation(function: FunctionType) -> bool:
    """The tape runs its own code for one."""
    return function.__code__ is losses.sample.__code__


def _is_constant(value: Any) -> bool:
    if type(value).__module__ not in ("builtins", "numpy"):  # a subclass may have code of its own
        return False
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, numbers.Number | str)
