"""Where a model's audits are, and what they found. It imports none of the adversaries."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from chainer_acvae.core import AcvaeError, quoted, storage
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.folder import AUDIT_FILES


def audit_folder(
    path: str | Path, out: str | Path | None = None, fresh_rows: str | Path | None = None
) -> Path:
    """Models that share a folder under names of their own must not share an audit."""
    if out is not None:
        return Path(out)
    if not (path := Path(path)).is_dir():
        path = path.parent if path.name == "model.h5" else path.with_name(f"{path.stem}-audit")
    return path / f"audit-{Path(fresh_rows).name.split('.')[0]}" if fresh_rows else path


def known_leak(path: str | Path, model: Fitted, of_means: bool) -> str:
    """One sentence, from the worst of this very model's audits."""
    folder, weights = audit_folder(path), weights_sha256(model.weights())
    # Means meet fewer adversaries, so their own figure can be the lower one.
    kinds, leaks = ("mean", "sampled") if of_means and model.has_noise else ("sampled",), []
    for file in (folder / AUDIT_FILES[0], *sorted(folder.glob(f"audit-*/{AUDIT_FILES[0]}"))):
        with contextlib.suppress(AcvaeError, OSError, KeyError):  # absent, or of version 1
            if (audit := storage.read_json(file))["weights_sha256"] == weights:
                leaks += [audit["leak"][kind] | {"codes": kind} for kind in kinds]
    if not leaks:
        return "Nobody has measured how well these codes hide each group: run `acvae audit`."
    worst = max(leaks, key=lambda leak: (leak["beyond_chance"], leak["auc"]))
    if worst["codes"] != kinds[0]:
        return f"Means leak more than sampled codes, in which the audit found {described(worst)}."
    return f"The audit of these codes found {described(worst)}. Another adversary may find more."


def described(leak: Mapping[str, Any]) -> str:
    figure = f"AUC {leak['auc']:.3f}"
    if not leak["beyond_chance"]:
        return f"no leak beyond chance (the highest is {figure}, for {leak['nuisance']})"
    if leak["group"] is None:
        return f"a leak of {figure}, for {leak['nuisance']} as a whole"
    return f"a leak of {figure}, for the group {quoted(leak['group'])} of {leak['nuisance']}"
