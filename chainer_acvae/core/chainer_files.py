"""Files that Chainer saved: by save_npz, by save_hdf5, or as a Trainer's snapshot."""

import contextlib
import re
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np

from chainer_acvae.core import storage
from chainer_acvae.core.errors import AcvaeError, refusing
from chainer_acvae.core.notes import flag

DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, RuntimeError
IN_A_SNAPSHOT = re.compile(r"(updater/)?model:")  # and then an optimiser's name


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """Of a snapshot, the links alone. Chainer's files have any name, so the content decides."""
    if not path.is_file():
        raise AcvaeError(f"there is no file {path} for {flag('weights')}")
    with refusing(f"{path} is damaged, or is not a file of Chainer's weights", *DAMAGE):
        found = _in_hdf5(path) if h5py.is_hdf5(path) else _in_npz(path)
    arrays = {
        name: np.asarray(value)
        for name, value in found.items()
        if np.asarray(value).dtype.kind in "biuf"
    }
    of_links = {
        IN_A_SNAPSHOT.sub("", name, count=1): array
        for name, array in arrays.items()
        if IN_A_SNAPSHOT.match(name)
    }
    return of_links or arrays


def refuse_chainer_file(path: Path) -> None:
    """For a path that was given as a run or a model, and is none."""
    try:
        names = [] if _is_ours(path) else list(read_weights(path))
    except (AcvaeError, OSError):
        return
    if any("/" in name or name == "W" for name in names):
        settings = " ".join([flag("weights", str(path)), flag("epochs", 0)])
        raise AcvaeError(
            f"{path} holds weights as Chainer saves them, without their networks or data. To make "
            f"a run of them, train with {settings} and the model's own settings, such as "
            f"{flag('hidden')} or {flag('network')}"
        )


def _is_ours(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return "acvae" in file or "format_version" in file.attrs


def _in_npz(path: Path) -> dict[str, object]:
    found: dict[str, object] = {}
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as content:
        for name in content:
            with contextlib.suppress(ValueError):  # a pickle, as which Chainer saves a None
                found[name] = content[name]
    return found


def _in_hdf5(path: Path) -> dict[str, object]:
    if _is_ours(path):  # which keep their scalars apart
        return {**storage.read_archive(path, "model")[0]}
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
