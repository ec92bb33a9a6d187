"""The run folder.

The snapshot is the truth: it is written first, and holds the log. The model, the log and the
metrics are copies from it, so a resumed run can always write them again.
"""

import contextlib
import errno
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import filelock

from chainer_acvae import methods
from chainer_acvae.core import WEIGHTS, AcvaeError, Config, flag, refusing, storage
from chainer_acvae.core.chainer_files import refuse_chainer_file
from chainer_acvae.data import Dataset
from chainer_acvae.inference import recognition
from chainer_acvae.inference.places import FILES, RECORDS, TUNE_RECORD
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.loop import Record, Training

RESULTS = ("snapshot.h5", "model.h5", "log.jsonl", "metrics.json")
AUDIT_FILES = ("audit.json", "leakage.png", "tsne.png")
TRIAL_RECORD = "trial.json"
NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP


def run_name(config: Config) -> str:
    """A folder name from the settings, such as mnist-censored-full-lambda20-seed0."""
    preset = methods.configure(method=config.method, data=config.data)
    shown = [name for name in WEIGHTS if getattr(config, name) != getattr(Config, name)]
    shown += [n for n in preset.differences(config) if n not in (*WEIGHTS, "cond", "seed")]
    shown = [name for name in shown if name != "network"]
    values = {name.replace("_", ""): getattr(config, name) for name in (*shown, "seed")}
    numbers = {name: value for name, value in values.items() if type(value) in (int, float)}
    parts = [Path(config.data).stem, config.method, config.cond]
    if config.network != "mlp":
        parts.append(config.network)
    parts += [f"{name}{value}".removesuffix(".0") for name, value in numbers.items()]
    # Column names and paths may not suit a folder's name, so a digest stands for them.
    if others := sorted(values.items() - numbers.items()):
        parts.append(hashlib.sha256(json.dumps(others).encode()).hexdigest()[:6])
    if config.engine == "portable":
        parts.append("portable")
    return "-".join(parts)


@dataclass(frozen=True)
class Manifest:
    """config.json."""

    config: Config
    data_sha256: str
    environment: dict[str, Any]
    # {"after_epoch", "environment"} for each time that the run went on somewhere different.
    moves: tuple[dict[str, Any], ...] = ()
    start_sha256: str | None = None  # of the file `config.weights`
    extensions: tuple[str, ...] = ()  # the names of the user's own

    def check_start(self) -> None:
        """For whatever repeats the run from its beginning."""
        if self.start_sha256 not in (None, start_sha256(self.config)):
            raise AcvaeError(
                f"the run began from the weights in {self.config.weights}, which is gone or has "
                f"changed. If they have moved, train with {flag('resume', True)} and "
                f"{flag('weights', 'FILE')}"
            )

    def trained_on(self, dataset: Dataset) -> bool:
        """True also if no hash is recorded, as in an early runs.csv."""
        return not self.data_sha256 or self.data_sha256 == dataset.sha256()

    def arithmetics(self) -> list[str]:
        """Those that the run was trained on, in turn."""
        places = [self.environment, *(move["environment"] for move in self.moves)]
        return [name for name, _ in groupby(place.get("arithmetic", "chainer") for place in places)]


def start_sha256(config: Config) -> str | None:
    if not (config.weights and Path(config.weights).is_file()):
        return None
    return hashlib.sha256(Path(config.weights).read_bytes()).hexdigest()


def _acquired(path: Path) -> Any:
    """The system frees its own lock however the holder dies. Without one, a file stands for it."""
    try:
        return filelock.FileLock(path).acquire(blocking=False)
    except (OSError, NotImplementedError) as error:
        if getattr(error, "errno", errno.ENOSYS) not in NO_LOCKS:
            raise
    return filelock.SoftFileLock(path.with_suffix(".held")).acquire(blocking=False)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config, self.snapshot, self.model, self.log, self.metrics = (
            self.path / name for name in ("config.json", *RESULTS)
        )

    def has_results(self) -> bool:
        return any((self.path / name).exists() for name in RESULTS)

    def refuse_contents(self) -> None:
        """For commands that leave a model here."""
        if self.has_results() or self.config.exists() or (self.path / TUNE_RECORD).exists():
            raise AcvaeError(
                f"{self.path} already holds a run, model or search: choose another {flag('out')}"
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = _acquired(self.path / ".lock")
        except filelock.Timeout as error:
            raise AcvaeError(
                f"another process is training in {self.path}; if none is, as when a job was "
                f"killed on a file system without locks, delete {error.lock_file}"
            ) from None
        except OSError as error:
            raise AcvaeError(f"cannot use {self.path} as a folder: {error.strerror}") from error
        with lock:
            for name in (self.config.name, *RESULTS):  # what a killed writer left
                for partial in self.path.glob(f".{name}.*{storage.PARTIAL}"):
                    partial.unlink()
            yield

    def write_manifest(self, manifest: Manifest) -> None:
        facts = vars(manifest).copy()
        settings = {
            "format_version": storage.LATEST_VERSION,
            **facts.pop("config").to_json(),
        }
        for name in FILES:  # those in the folder move with it
            if settings[name] and os.path.dirname(settings[name]) == os.path.abspath(self.path):
                settings[name] = f"./{Path(settings[name]).name}"
        storage.write_json(self.config, settings | facts)

    def read_manifest(self) -> Manifest:
        for name in RECORDS[1:] if not self.config.is_file() else ():
            if (self.path / name).is_file():
                raise AcvaeError(f"{self.path} holds a model made from a run: {name} says which")
        if not self.config.is_file():
            refuse_chainer_file(self.path)
            raise AcvaeError(f"{self.path} holds no run: it has no config.json")
        stored = storage.read_json(self.config)
        try:
            moves = tuple(
                {"after_epoch": int(move["after_epoch"]), "environment": dict(move["environment"])}
                for move in stored["moves"]
            )
            for name in FILES:
                if str(stored.get(name)).startswith("./"):
                    stored[name] = self.path / stored[name]
            return Manifest(
                Config.from_json(stored),
                stored["data_sha256"],
                dict(stored["environment"]),
                moves,
                stored.get("start_sha256"),
                tuple(stored.get("extensions", ())),
            )
        except (KeyError, TypeError, ValueError) as error:  # a refused setting among them
            raise AcvaeError(f"{self.config} is damaged: {error}") from error

    def read_log(self) -> list[Record]:
        if not self.log.is_file():
            raise AcvaeError(f"the run in {self.path} has not finished an epoch")
        with refusing(f"{self.log} is damaged", ValueError, TypeError):
            log = [dict(json.loads(line)) for line in self.log.read_bytes().splitlines()]
        if not log or [record.get("epoch") for record in log] != list(range(1, len(log) + 1)):
            raise AcvaeError(f"{self.log} is damaged: its epochs do not count up from 1")
        for record in log:
            if not isinstance(record.get("weights_sha256"), str):
                raise AcvaeError(
                    f"{self.log} is damaged: epoch {record['epoch']} has no weights_sha256"
                )
        return log

    def read_audit(self) -> dict[str, Any] | None:
        """audit.json, if there is one for the weights of the finished run."""
        path = self.path / AUDIT_FILES[0]
        audit = storage.read_json(path) if path.is_file() else {}
        weights = self.read_log()[-1]["weights_sha256"]
        if audit and self.read_manifest().config.aligns:
            weights = weights_sha256(storage.read_archive(self.model, "model")[0])
        return audit if audit.get("weights_sha256") == weights else None

    def save(self, training: Training, data_sha256: str) -> None:
        details = {
            "config": training.config.to_json(),
            "data_sha256": data_sha256,
            "history": training.history,
            "fingerprints": recognition.fingerprints(training.method),
        }
        storage.write_archive(self.snapshot, "snapshot", training.state(), details)
        self.publish(training)

    def publish(self, training: Training) -> None:
        if not training.config.aligns:  # or it is saved once it has its map
            training.model.save(self.model)
        lines = "".join(json.dumps(record) + "\n" for record in training.history)
        storage.write_atomically(self.log, lines.encode())
        storage.write_json(self.metrics, training.history[-1])

    def restore(self, training: Training, data_sha256: str) -> None:
        """Put the last finished epoch into `training`, if there was one."""
        if not self.snapshot.exists():
            is_untrained = self.read_manifest().config.weights and not self.log.exists()
            if self.has_results() and not is_untrained:
                raise AcvaeError(f"cannot resume: {self.snapshot} is missing")
            return
        state, details = storage.read_archive(self.snapshot, "snapshot")
        stored = Config.from_json(details["config"]).with_data_of(training.config)
        differing = [flag(name) for name in training.config.differences(stored)]
        if differing or details["data_sha256"] != data_sha256:
            what = ", ".join(differing) or "the data"
            raise AcvaeError(f"{self.snapshot} is from another run: it differs in {what}")
        with refusing(f"{self.snapshot} is damaged", KeyError, ValueError):
            recognition.check_shapes(training.method, training.weights_in(state), self.snapshot)
            training.restore(state, details["history"])
            recognition.check_outputs(training.method, details, self.snapshot)
