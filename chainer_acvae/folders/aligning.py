"""Aligns a saved run into a folder of its own."""

import os
from collections.abc import Callable
from pathlib import Path

from chainer_acvae.aligning.choice import Aligned, align
from chainer_acvae.core import Config, Progress, storage
from chainer_acvae.inference import places
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.folder import RunFolder
from chainer_acvae.training.recipe import check_map
from chainer_acvae.training.saved import open_run


def align_run(
    run: str | Path,
    out: str | Path,
    kind: str,
    blur: float | None,
    seed: int,
    device: str = "cpu",
    progress: Progress = iter,
    network: Callable | None = None,
) -> Aligned:
    Config(map=kind, blur=blur)  # which refuses bad ones before the data load
    folder = RunFolder(out)
    folder.refuse_contents()
    model, dataset = open_run(run, device, network)
    check_map(kind, dataset.train, dataset.has_new_groups)
    with folder.locked():
        folder.refuse_contents()  # one may have come while the data loaded
        aligned = align(model, dataset.for_fitting_maps().train, kind, blur, seed, progress)
        record = {
            "format_version": storage.FORMAT_VERSION,
            "run": os.path.abspath(run) if os.path.exists(run) else str(run),
            "run_weights_sha256": weights_sha256(model.weights()),
            **places.paths(model.config),
            "data_sha256": dataset.sha256(),
            "map": aligned.kind,
            "blur": aligned.blur,
            "seed": seed,
            "tried": {name: each._asdict() for name, each in aligned.scores.items()},
        }
        storage.write_json(folder.path / places.ALIGN_RECORD, record)
        aligned.model.save(folder.model)
    return aligned
