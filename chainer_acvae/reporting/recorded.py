"""Finds what there is to verify: a run folder, a run that ships, or a row of a runs.csv."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from chainer_acvae.core import AcvaeError, storage
from chainer_acvae.inference.model import PRETRAINED, load
from chainer_acvae.reporting.results import read_table
from chainer_acvae.training.folder import Manifest, RunFolder, run_name
from chainer_acvae.training.loop import Record
from chainer_acvae.training.verify import Recorded

SHIPPED = {"pretrained": PRETRAINED, "portable": PRETRAINED / "portable"}


def find(name: str, row: str | None, network: Any = None) -> Recorded:
    recorded = _find(name, row)
    recorded.manifest.check_start()
    config = recorded.manifest.config.with_network(network)
    if config.network == "own" and recorded.weights:
        load(recorded.name, network=network)  # which refuses another function, before training
    return replace(recorded, manifest=replace(recorded.manifest, config=config))


def find_unchecked(name: str, row: str | None, network: Any) -> Recorded:
    """For one of two runs, which `row` and `network` may not be meant for."""
    recorded = _find(name, row if _is_table(Path(name)) else None)
    config = recorded.manifest.config
    config = config.with_network(network if config.network == "own" else None)
    return replace(recorded, manifest=replace(recorded.manifest, config=config))


def other_seeds(name: str, run: Manifest, epoch: int) -> dict[int, Record]:
    """That epoch of the same experiment, from the run's table or the folders beside it."""
    if run.extensions or run.config.network == "own":
        return {}  # no file shows whether another run had the same code
    path, config, found = Path(name), run.config, {}
    for row in read_table(path) if _is_table(path) else ():
        if config.differences(row.config) == ["seed"] and row.config.epochs == epoch:
            found[row.config.seed] = row.figures
    for log in sorted(path.resolve().parent.glob("*/log.jsonl")):
        with contextlib.suppress(AcvaeError, OSError, IndexError):  # not a run, or a shorter one
            folder = RunFolder(log.parent)
            theirs = folder.read_manifest()
            is_alike = theirs.start_sha256 == run.start_sha256 and not theirs.extensions
            if is_alike and config.differences(theirs.config) == ["seed"]:
                found[theirs.config.seed] = folder.read_log()[epoch - 1]
    return found


def _is_table(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and not path.is_dir()


def _find(name: str, row: str | None) -> Recorded:
    path = Path(name)
    if row is not None or _is_table(path):
        return _row(path, row)
    folder = RunFolder(path if path.exists() else SHIPPED.get(name, path))
    manifest, log = folder.read_manifest(), folder.read_log()
    # An aligned model's predictor and adversary have been trained again.
    log_alone = folder.path == SHIPPED["portable"] or manifest.config.aligns
    weights = None if log_alone else storage.read_archive(folder.model, "model")[0]
    return Recorded(path, manifest, dict(enumerate(log, 1)), weights)


def _row(path: Path, wanted: str | None) -> Recorded:
    rows = read_table(path)
    found = [
        row
        for row in rows
        if wanted == run_name(row.config)
        or (wanted and row.labels.get("weights_sha256", "").startswith(wanted))
    ]
    if len(found) != 1:
        example = f", such as {run_name(rows[0].config)}" if rows else ""
        raise AcvaeError(
            f"--row must pick one row of {path}, not {len(found)}: give the start of its "
            f"weights_sha256, or its run's name{example}"
        )
    config, figures, labels = found[0].config, found[0].figures, dict(found[0].labels)
    if "weights_sha256" not in labels:
        raise AcvaeError(f"that row of {path} has no weights_sha256")
    if " " in labels.get("arithmetic", ""):
        raise AcvaeError(
            f"that run changed its arithmetic ({labels['arithmetic']}), so no run repeats it"
        )
    last = figures | {"weights_sha256": labels.pop("weights_sha256")}
    data_sha256 = labels.pop("data_sha256", "")
    environment = labels | {"threads": config.threads, "device": config.device}
    manifest = Manifest(config, data_sha256, environment)
    return Recorded(Path(run_name(config)), manifest, {config.epochs: last}, None)
