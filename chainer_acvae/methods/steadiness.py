"""Whether a method is sure to do the same work at every step, as a replay of one step needs.

Trying some steps cannot show that, so its code is read. It must store nothing, and may name only
what cannot change: its settings, the batch, its networks, operations, constants and more such code.
"""

import dis
import inspect
import numbers
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from chainer_acvae.core import SETTINGS
from chainer_acvae.nn import MLP, Batch, Layouts, losses

PARTS = {"config", "layouts", "nets", "optimizers", "engine", "seeded_step"}  # of a method
LIBRARY = {"chainer", "losses", "using_engine", "__class__"}
OTHER_NAMES = {
    *(*SETTINGS.values(), *Batch._fields, *Layouts._fields, "tiled", "features"),
    *("array", "shape", "reshape", "report", "Reporter", "scope"),
    *(name for name, value in vars(losses).items() if hasattr(value, "__wrapped__")),
    *("abs", "enumerate", "len", "max", "min", "range", "sum", "super", "zip"),
}
STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE"}


class Unsteady(Exception):
    """Its text is the reason."""


def dependencies(method: Any) -> list[tuple[Mapping[str, Any], str]]:
    """Each name that a step reads, with its namespace. Raises `Unsteady` if they could vary."""
    for name, network in method.nets.items():
        if type(network) is not MLP:
            raise Unsteady(f"the {name} has code of its own")
    own = [vars(method), *(vars(kind) for kind in type(method).__mro__[:-1])]
    found, functions = {}, list[FunctionType]()

    def follow(value: Any, user: str, name: str) -> None:
        value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if not (isinstance(value, FunctionType) or _is_constant(value)):
            raise Unsteady(f"{user} uses `{name}`, which may change")
        if isinstance(value, FunctionType) and value not in functions and not _is_operation(value):
            functions.append(value)

    def look_up(name: str, spaces: list[Mapping[str, Any]], user: str) -> None:
        holders = [space for space in spaces if name in space]
        if name == "t" or not (holders or name in OTHER_NAMES):  # t is an optimiser's count
            raise Unsteady(f"{user} uses `{name}`, which may change")
        for space in own[0], *holders:
            found[id(space), name] = space, name
        for space in holders if name not in PARTS | LIBRARY else []:
            follow(space[name], user, name)

    look_up("step", own, "training")
    for function in functions:
        user, code = function.__qualname__, function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name in cells.keys() - LIBRARY:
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


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _is_operation(function: FunctionType) -> bool:
    """The tape runs its own code for one."""
    return function.__code__ is losses.sample.__code__


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, numbers.Number | str)
