"""The audit of a saved run or of a file of codes, and the files that it writes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from chainer_acvae import data, figures
from chainer_acvae.auditing.given import audit_columns
from chainer_acvae.auditing.model import audit_model
from chainer_acvae.auditing.table import table
from chainer_acvae.auditing.whole import Options
from chainer_acvae.core import (
    AcvaeError,
    Config,
    listed,
    quoted,
    refuse_ambiguous,
    refusing,
    storage,
)
from chainer_acvae.data.prepare.gaps import Mark
from chainer_acvae.data.readers.table import Table
from chainer_acvae.figures.leakage import depth_figure, tsne_figure
from chainer_acvae.folders.audit_files import audit_folder
from chainer_acvae.training.folder import AUDIT_FILES
from chainer_acvae.training.saved import open_run

FILES = JSON, DEPTH_PLOT, TSNE_PLOT, TEXT = *AUDIT_FILES, "audit.txt"
DEFAULTS = Options()


def audit_run(
    path: str | Path,
    out: str | Path | None = None,
    options: Options = DEFAULTS,
    device: str = "cpu",
    network: Callable | None = None,
) -> dict[str, Any]:
    """Audits a run folder or a model.h5 on one thread, and gives the content of audit.json."""
    model, dataset = open_run(path, device, network)
    return _written(audit_folder(path, out), options, lambda how: audit_model(model, dataset, how))


def audit_fresh_rows(
    path: str | Path,
    file: Path,
    reading: Mapping[str, Any],
    out: Path | None,
    options: Options,
    device: str,
    note: Callable[[str], object],
    network: Callable | None = None,
) -> dict[str, Any]:
    """As `audit_run`, on the rows of a file. It is read as in training, but for `reading`."""
    model, dataset = open_run(path, device, network)
    dataset = data.with_test_rows(
        dataset, file, model.config.replace(**reading), "samples" in reading
    )
    if dataset.new_groups and model.encoding_takes_s:
        name, labels = next(iter(dataset.new_groups.items()))
        raise AcvaeError(
            f"{file} has {listed(labels)} for {quoted(name)}, and {model.why_encoding_takes_s} "
            "serves only the groups that it was fitted to"
        )
    refuse_ambiguous(dataset.notes)
    for line in dataset.notes:
        note(line)
    about = {"held_out": "fresh", "test_data": file.name}
    folder = audit_folder(path, out, file)
    return _written(folder, options, lambda how: audit_model(model, dataset, how) | about)


def audit_file(
    config: Config,
    codes: Sequence[str],
    out: Path | None,
    options: Options,
    note: Callable[[str], object],
) -> dict[str, Any]:
    """Audits the columns of a file that match `codes`, or all that have no other role."""
    dataset = data.load(config)
    refuse_ambiguous(line for line in dataset.notes if not isinstance(line, Mark))
    for line in dataset.notes:
        note(line)
    if not dataset.schema.features:
        raise AcvaeError(
            f"{config.data} holds images; if they are codes, give --kind 'x*=gaussian'"
        )
    features = Table(
        config.data, tuple(column.name for column in dataset.schema.features), lambda names: []
    )
    chosen = {name for given in codes or ["*"] for name in features.matching(given, "--codes")}
    folder = audit_folder(config.data, out)
    return _written(folder, options, lambda how: audit_columns(dataset, chosen.__contains__, how))


def write_audit(audit: dict[str, Any], folder: Path) -> None:
    """It takes the t-SNE's rows out of `audit`."""
    figures.save(depth_figure(audit), folder / DEPTH_PLOT)
    figures.save(tsne_figure(audit), folder / TSNE_PLOT)
    del audit["tsne"]
    storage.write_atomically(folder / TEXT, f"{audit['verdict']}\n\n{table(audit)}\n".encode())
    storage.write_json(folder / JSON, audit)  # last, as it says whose the pictures are


def _written(
    folder: Path, options: Options, run: Callable[[Options], dict[str, Any]]
) -> dict[str, Any]:
    with refusing(f"cannot use {folder} as a folder", OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise AcvaeError(f"cannot write in {folder}: name another folder with --out")
    with threadpool_limits(1):
        write_audit(audit := run(replace(options, tsne=True)), folder)
    return audit
