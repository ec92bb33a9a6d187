"""Aligns a saved run into a folder of its own."""

import os
from pathlib import Path
from typing import Any

from chainer_acvae.aligning.choice import Aligned, align, check_options
from chainer_acvae.core import AcvaeError, Progress, flag, storage
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.folder import ALIGN_RECORD, RunFolder
from chainer_acvae.training.saved import open_run


def align_run(
    run: str | Path,
    out: str | Path,
    kind: str,
    blur: float | None,
    seed: int,
    device: str = "cpu",
    progress: Progress = iter,
    network: Any = None,
) -> Aligned:
    check_options(kind, blur)
    folder = RunFolder(out)
    folder.refuse_contents()
    model, dataset = open_run(run, device, network)
    if dataset.has_new_groups and kind != "none":
        raise AcvaeError(
            "a map serves only the groups that it was fitted to, and this run's held-out rows "
            f"have new ones; {flag('map', 'none')} with {flag('blur')} adds noise alone"
        )
    with folder.locked():
        folder.refuse_contents()  # one may have come while the data loaded
        aligned = align(model, dataset.train, kind, blur, seed, progress)
        record = {
            "format_version": storage.FORMAT_VERSION,
            "run": os.path.abspath(run) if os.path.exists(run) else str(run),
            "run_weights_sha256": weights_sha256(model.weights()),
            "data_sha256": dataset.sha256(),
            "map": aligned.kind,
            "blur": aligned.blur,
            "seed": seed,
            "tried": {name: each._asdict() for name, each in aligned.scores.items()},
        }
        storage.write_json(folder.path / ALIGN_RECORD, record)
        aligned.model.save(folder.model)
    return aligned
