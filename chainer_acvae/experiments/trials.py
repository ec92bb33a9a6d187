"""A trial of `acvae tune`, as a sweep's worker leaves it in a folder."""

from collections.abc import Sequence
from pathlib import Path

from chainer_acvae import data
from chainer_acvae.auditing.quick import Standing
from chainer_acvae.auditing.whole import bounded
from chainer_acvae.core import Config, refusing, storage
from chainer_acvae.training.folder import TRIAL_RECORD
from chainer_acvae.tuning.trial import Candidate, run_trial


def write_trial(config: Config, maps: Sequence[str], path: Path) -> None:
    model, candidates = run_trial(config, bounded(data.load(config), config.seed), maps)
    path.mkdir(parents=True, exist_ok=True)
    model.save(path / "model.h5")
    record = {"candidates": [each.to_json() for each in candidates]}
    storage.write_json(path / TRIAL_RECORD, {"format_version": storage.FORMAT_VERSION, **record})


def read_trial(config: Config, path: Path) -> list[Candidate]:
    stored = storage.read_json(file := path / TRIAL_RECORD)
    with refusing(f"{file} is damaged", KeyError, TypeError, ValueError):
        return [
            Candidate(
                config.replace(epochs=each["epochs"]),
                each["map"],
                each["blur"],
                Standing(*(float(each[name]) for name in Standing._fields)),
            )
            for each in stored["candidates"]
        ]
