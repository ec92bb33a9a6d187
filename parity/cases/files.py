"""A case, its file in either format, and how to find the committed ones."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from parity.cases import safetensors_file
from parity.errors import ParityError
from parity.reference.networks import select
from parity.reference.operations import Tensors

FORMAT, VERSION = "acvae-parity-case", 1
SUFFIXES = {"hdf5": ".h5", "safetensors": ".safetensors"}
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
    choices: tuple[type, ...] = ()  # a port's declared changes to the reference; never stored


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
    about = {"format": FORMAT, "version": VERSION, "name": case.name, "purpose": case.purpose}
    about |= {"settings": case.settings, "recorded_with": case.recorded_with}
    if path.suffix == SUFFIXES["hdf5"]:
        write_hdf5(case, about, path)
    else:
        about |= {"order": list(case.expected)}
        about |= {"tolerance": [case.tolerances[name] for name in case.expected]}
        tensors = {f"inputs/{name}": value for name, value in case.inputs.items()}
        tensors |= {f"expected/{name}": value for name, value in case.expected.items()}
        safetensors_file.write(path, tensors, {"case": json.dumps(about)})


def write_hdf5(case: Case, about: dict[str, Any], path: Path) -> None:
    # The 1.8 format halves the size of many small datasets, and the 2018 stack reads it.
    with h5py.File(path, "w", libver=("v108", "v108")) as file:
        file.attrs.update(about | {"settings": json.dumps(case.settings)})
        for group, tensors in (("inputs", case.inputs), ("expected", case.expected)):
            # Groups that HDF5 makes by itself carry the time, and two recordings would differ.
            parents = {str(p) for name in tensors for p in PurePosixPath(group, name).parents}
            for parent in sorted(parents - {"."} | {group}):
                file.create_group(parent)
            file[group].update(tensors)
        file.create_dataset("order", data=np.array(list(case.expected), "S"), compression="gzip")
        file["tolerance"] = [case.tolerances[name] for name in case.expected]


def read_file(path: Path) -> tuple[dict[str, Any], Tensors]:
    if path.suffix == SUFFIXES["safetensors"]:
        tensors, metadata = safetensors_file.read(path)
        return json.loads(metadata.get("case", "{}")), tensors
    with h5py.File(path, "r") as file:
        about = dict(file.attrs)
        if (about.get("format"), about.get("version")) == (FORMAT, VERSION):
            about["settings"] = json.loads(about["settings"])
            about["order"] = list(file["order"].asstr()[()])
            about["tolerance"] = file["tolerance"][()].tolist()
            return about, datasets(file)
        return about, {}


def read_case(path: Path) -> Case:
    try:
        about, tensors = read_file(path)
        if about.get("format") != FORMAT:
            raise ParityError(f"{path} holds arrays, but not a parity case")
        if about["version"] != VERSION:
            raise ParityError(f"{path} has case format {about['version']}, not {VERSION}")
        return Case(
            name=about["name"],
            purpose=about["purpose"],
            settings=about["settings"],
            inputs=select(tensors, "inputs/"),
            expected={name: tensors[f"expected/{name}"] for name in about["order"]},
            tolerances=dict(zip(about["order"], about["tolerance"], strict=True)),
            recorded_with=about["recorded_with"],
        )
    except (OSError, KeyError, RuntimeError, TypeError, json.JSONDecodeError) as error:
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
    known = SUFFIXES.values()
    paths = {path.stem: path for path in sorted(folder.glob("*")) if path.suffix in known}
    if not paths:
        raise ParityError(f"there are no cases ({', '.join(known)}) in {folder}")
    return [paths[name] for name in matching(paths, patterns or ["*"])]


def case_names(*patterns: str) -> list[str]:
    """The committed cases whose names match any of the shell patterns, or all of them."""
    return [path.stem for path in case_paths(*patterns)]


def load_case(case: str | Path) -> Case:
    """A committed case by its name, or any case by the path of its file."""
    if Path(case).suffix in SUFFIXES.values():
        return read_case(Path(case))
    names = case_names()
    if str(case) not in names:
        raise ParityError(f"there is no case {case}{suggestion(str(case), names)}")
    return read_case(VECTORS / f"{case}.h5")
