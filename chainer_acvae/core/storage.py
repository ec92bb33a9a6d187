"""Files that are whole or absent, and that say which format and version they are."""

import contextlib
import functools
import glob
import io
import json
import os
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from chainer_acvae import interrupts
from chainer_acvae.core.errors import AcvaeError, refusing

FORMAT_VERSION = 1  # of align.json and tune.json
LATEST_VERSION = 6  # of runs, models and pickles
PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write. Whatever stops that, `path` holds its old content or all of the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        _remove_orphans(path)
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise AcvaeError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _remove_orphans(path: Path) -> None:
    """What killed writers of this file left. Windows itself keeps a living writer's."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL}"):
        writer = partial.stem.removeprefix(f".{path.name}.")
        if writer.isdecimal() and not (os.name == "posix" and _is_alive(int(writer))):
            with contextlib.suppress(OSError):
                partial.unlink()


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:  # another user's
        pass
    return True


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object with a `format_version` that this release knows."""
    causes = ValueError, KeyError, TypeError
    with refusing(f"{path} is damaged, or was not written by acvae", *causes):
        content = json.loads(path.read_bytes())
        check_version(path, content["format_version"])
    return content


def check_version(path: Path | str, version: object, known: int = LATEST_VERSION) -> None:
    if version not in range(1, known + 1):
        raise AcvaeError(
            f"{path} has format version {version}, and this release reads up to {known}: "
            "upgrade chainer-acvae"
        )


@contextlib.contextmanager
def _hdf5_in(target: IO[bytes]) -> Iterator[h5py.File]:
    """h5py cannot close a file once a write has failed, so it is not told until it has."""
    failures: list[OSError] = []

    def quietly(method: str, *arguments: Any) -> Any:
        try:
            return getattr(target, method)(*arguments)
        except OSError as failure:
            failures.append(failure)
            return 0

    methods = "read", "readinto", "write", "seek", "tell", "truncate", "flush"
    quiet = types.SimpleNamespace(**{name: functools.partial(quietly, name) for name in methods})
    with interrupts.held_back(), h5py.File(quiet, "w", libver=("v110", "v110")) as file:
        yield file
    if failures:
        raise failures[0]


def write_archive(
    path: Path,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    details: Mapping[str, Any],
) -> None:
    """HDF5 with a checksum on everything. `details` is JSON, in the bytes of `acvae`."""
    # HDF5 cannot checksum a scalar, so those travel in the JSON.
    scalars = {name: array.item() for name, array in arrays.items() if not array.ndim}
    header = json.dumps({"kind": kind, "scalars": scalars, **details}).encode()
    with replacing(path) as target, _hdf5_in(target) as file:
        file.attrs["format_version"] = LATEST_VERSION
        for name, array in {**arrays, "acvae": np.frombuffer(header, np.uint8)}.items():
            if array.ndim:
                chunks = array.shape if array.nbytes < 2**24 else True  # HDF5 copies each chunk
                file.create_dataset(name, data=array, chunks=chunks, fletcher32=True)


def read_archive(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays: dict[str, np.ndarray] = {}

    def collect(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = item[()]

    content = io.BytesIO(path.read_bytes())
    causes = OSError, KeyError, ValueError, RuntimeError, OverflowError
    with refusing(f"{path} is damaged, or is not an acvae {kind}", *causes):
        with h5py.File(content, "r") as file:
            check_version(path, file.attrs["format_version"])
            file.visititems(collect)
        details = json.loads(arrays.pop("acvae").tobytes())
    if details["kind"] != kind:
        raise AcvaeError(f"{path} is a {details['kind']}, not a {kind}")
    return arrays | {name: np.asarray(value) for name, value in details["scalars"].items()}, details
