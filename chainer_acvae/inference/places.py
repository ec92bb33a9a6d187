"""Where a model's data are. Models are handed out, so the paths stay in the folder's record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from chainer_acvae.core import SHIPPED_DATA, Config, storage

FILES = ("data", "test_data", "samples", "weights")
ALIGN_RECORD, TUNE_RECORD = "align.json", "tune.json"
RECORDS = ("config.json", ALIGN_RECORD, TUNE_RECORD)  # of what made the folder's model


def paths(config: Config) -> dict[str, str]:
    given = {setting: getattr(config, setting) for setting in FILES}
    return {setting: path for setting, path in given.items() if path and path not in SHIPPED_DATA}


def names_alone(config: Config) -> dict[str, str]:
    return {setting: f"./{Path(path).name}" for setting, path in paths(config).items()}


def record_in(folder: Path) -> dict[str, Any]:
    files = (folder / name for name in RECORDS)
    return next((storage.read_json(file) for file in files if file.is_file()), {})


def of_data(settings: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """By the folder's record; or else beside the model, or in the working folder."""
    found = {}
    for setting in FILES:
        if not (name := settings.get(setting) or "").startswith("./"):
            continue
        recorded = record_in(folder).get(setting)
        if isinstance(recorded, str) and Path(recorded).name == Path(name).name:
            found[setting] = str((folder / recorded).absolute())
        elif (folder / name).exists():
            found[setting] = str((folder / name).absolute())
    return found
