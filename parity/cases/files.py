"""A case, its HDF5 file, and how to find the committed ones."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from parity.errors import ParityError
from parity.reference.operations import Tensors

FORMAT, VERSION = "acvae-parity-case", 1
VECTORS = Path(__file__).parents[1] / "vectors"


@dataclass(frozen=True, eq=False)
class Case:
    """What a port is given and, once recorded, what it must give back."""

    name: str
    purpose: str
    settings: dict[str, Any]
    inputs: Tensors = field(repr=False)
    expected: Tensors = field(default_factory=dict, repr=False)  # in the order of computation
    tolerances: dict[str, float] = field(default_factory=dict, repr=False)
    recorded_with: str = ""


def suggestion(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def datasets(group: h5py.Group) -> Tensors:
    tensors = {}

    def visit(name: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset):
            tensors[name] = np.asarray(node[()])

    group.visititems(visit)
    return tensors


def write_case(case: Case, path: Path) -> None:
    # The 1.8 format halves the size of many small datasets, and the 2018 stack reads it.
    with h5py.File(path, "w", libver=("v108", "v108")) as file:
        file.attrs.update(
            format=FORMAT,
            version=VERSION,
            name=case.name,
            purpose=case.purpose,
            settings=json.dumps(case.settings),
            recorded_with=case.recorded_with,
        )
        for group, tensors in (("inputs", case.inputs), ("expected", case.expected)):
            # Groups that HDF5 makes by itself carry the time, and two recordings would differ.
            parents = {str(p) for name in tensors for p in PurePosixPath(group, name).parents}
            for parent in sorted(parents - {"."} | {group}):
                file.create_group(parent)
            file[group].update(tensors)
        file.create_dataset("order", data=np.array(list(case.expected), "S"), compression="gzip")
        file["tolerance"] = [case.tolerances[name] for name in case.expected]


def read_case(path: Path) -> Case:
    try:
        with h5py.File(path, "r") as file:
            about = dict(file.attrs)
            if about.get("format") != FORMAT:
                raise ParityError(f"{path} is HDF5, but not a parity case")
            if about["version"] != VERSION:
                raise ParityError(f"{path} has case format {about['version']}, not {VERSION}")
            order = list(file["order"].asstr()[()])
            expected = datasets(file["expected"])
            return Case(
                name=about["name"],
                purpose=about["purpose"],
                settings=json.loads(about["settings"]),
                inputs=datasets(file["inputs"]),
                expected={name: expected[name] for name in order},
                tolerances=dict(zip(order, file["tolerance"][()].tolist(), strict=True)),
                recorded_with=about["recorded_with"],
            )
    except (OSError, KeyError, RuntimeError, json.JSONDecodeError) as error:
        raise ParityError(f"cannot read the case {path}: {error}") from error


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The names that match any pattern. A pattern that matches nothing is an error."""
    names = list(names)
    chosen: set[str] = set()
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(name, pattern)}
        if not matches:
            raise ParityError(f"no case matches {pattern}{suggestion(pattern, names)}")
        chosen |= matches
    return [name for name in names if name in chosen]


def case_paths(*patterns: str, folder: Path = VECTORS) -> list[Path]:
    paths = {path.stem: path for path in sorted(folder.glob("*.h5"))}
    if not paths:
        raise ParityError(f"there are no cases (*.h5) in {folder}")
    return [paths[name] for name in matching(paths, patterns or ["*"])]


def case_names(*patterns: str) -> list[str]:
    """The committed cases whose names match any of the shell patterns, or all of them."""
    return [path.stem for path in case_paths(*patterns)]


def load_case(case: str | Path) -> Case:
    """A committed case by its name, or any case by the path of its `.h5` file."""
    if Path(case).suffix == ".h5":
        return read_case(Path(case))
    names = case_names()
    if str(case) not in names:
        raise ParityError(f"there is no case {case}{suggestion(str(case), names)}")
    return read_case(VECTORS / f"{case}.h5")
