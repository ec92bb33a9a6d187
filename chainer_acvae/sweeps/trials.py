"""A trial of `acvae tune`, as a sweep's worker leaves it in a folder."""

from collections.abc import Sequence
from pathlib import Path

from chainer_acvae import data
from chainer_acvae.auditing.bound import Bound
from chainer_acvae.auditing.quick import LeakAndKept
from chainer_acvae.core import Config, refusing, storage
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.training.folder import TRIAL_RECORD
from chainer_acvae.tuning.trial import Candidate, rows_to_search, run_trial

FORMAT_VERSION = 2  # version 1 has the mean leak over groups


def write_trial(config: Config, maps: Sequence[str], path: Path) -> None:
    dataset, released = rows_to_search(data.load(config), config.seed)
    model, candidates = run_trial(config, dataset, released, maps)
    path.mkdir(parents=True, exist_ok=True)
    model.save(path / "model.h5")
    record = {
        "data_sha256": dataset.sha256(),
        "candidates": [each.to_json() for each in candidates],
    }
    storage.write_json(path / TRIAL_RECORD, {"format_version": FORMAT_VERSION, **record})


def in_this_process(job: Job, path: Path) -> None:
    """A sweep's slot for users' own networks, whose code no worker has."""
    write_trial(job.config, job.maps, path)


def forget_unless_on(data_sha256: str, path: Path) -> bool:
    """Whether the folder had a trial on other data, or one that was scored otherwise."""
    file = path / TRIAL_RECORD
    record = storage.read_json(file) if file.is_file() else {}
    found = record.get("format_version"), record.get("data_sha256")
    if stale := bool(record) and found != (FORMAT_VERSION, data_sha256):
        file.unlink()
    return stale


def read_trial(config: Config, path: Path) -> list[Candidate]:
    stored = storage.read_json(file := path / TRIAL_RECORD)
    with refusing(f"{file} is damaged", KeyError, TypeError, ValueError):
        return [
            Candidate(
                config.replace(epochs=each["epochs"]),
                each["map"],
                each["blur"],
                LeakAndKept(*(float(each[name]) for name in LeakAndKept._fields)),
                each["bound"] and Bound(**each["bound"]),
            )
            for each in stored["candidates"]
        ]
