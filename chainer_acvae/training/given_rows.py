"""Keeps rows that were given from Python in the run's folder."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from chainer_acvae.core import refusing, storage
from chainer_acvae.training.folder import RunFolder


def as_files(options: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, bytes]]:
    """A file's name for each setting that holds rows, and the files.

    The names come from the content, so that other rows never replace a run's own.
    """
    names, files = {}, {}
    for setting in ("data", "test_data"):
        if not isinstance(options.get(setting), str | os.PathLike | None):
            from chainer_acvae.data.readers.memory import as_file  # pandas would delay MNIST

            ending, content = as_file(setting, options[setting])
            names[setting] = f"rows-{hashlib.sha256(content).hexdigest()[:12]}{ending}"
            files[names[setting]] = content
    return names, files


@contextlib.contextmanager
def kept_in(folder: RunFolder, files: Mapping[str, bytes]) -> Iterator[None]:
    """A run that is refused leaves none of them behind."""
    new = [folder.path / name for name in files if not (folder.path / name).exists()]
    try:
        for path in new:
            with refusing(f"cannot use {folder.path} as a folder", OSError):
                folder.path.mkdir(parents=True, exist_ok=True)
            storage.write_atomically(path, files[path.name])
        yield
    finally:
        for path in filter(Path.exists, new):
            if not (folder.config.is_file() and path.name.encode() in folder.config.read_bytes()):
                path.unlink()
