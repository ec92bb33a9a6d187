"""runs.csv: a row per finished run, holding all that the report says of it."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainer_acvae import methods
from chainer_acvae.core import LATER_READING, SETTINGS, AcvaeError, Config, refusing, storage
from chainer_acvae.training.folder import RunFolder, run_name
from chainer_acvae.training.metrics import METRICS

# From audit.json. paperN is the paper's adversary of depth N, on sampled codes unless it says mean.
AUDIT = (
    "majority_share",
    "parity_gap",
    *(f"paper{depth}_accuracy" for depth in range(4)),
    "paper3_auc",
    "paper3_mean_accuracy",
    *(f"{on}_{score}" for on in ("sampled", "mean", "raw") for score in ("accuracy", "auc", "r2")),
)
ENVIRONMENT = ("chainer_acvae", "python", "chainer", "numpy", "blas", "blas_kernel", "cpu", "gpu")
SCORES = sorted(METRICS, key=lambda name: name.startswith("prediction"))  # in the released order
LATER = ("simd", "arithmetic", "data_sha256")  # optional, and last, so that no column moves
LATER_SETTINGS = ("na_values", "encoding", "columns", "other_nuisances", "split_by")
LATEST_SETTINGS = (*LATER_READING, "network")
# How many strict adversaries the audit had; six if a row does not say. And a new probe's score.
LATER_FIGURES = ("adversaries", "kept_accuracy", "kept_r2")
LABELS = ("weights_sha256", *ENVIRONMENT, *LATER)
COLUMNS = (
    *(name for name in SETTINGS if name not in LATER_SETTINGS + LATEST_SETTINGS),
    *(*SCORES, *AUDIT, "weights_sha256", *ENVIRONMENT, "format_version", *LATER),
    *(*LATER_SETTINGS, *LATER_FIGURES, *LATEST_SETTINGS),
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Result:
    config: Config
    figures: dict[str, float]  # those of METRICS and AUDIT that the run has
    labels: dict[str, str]  # those of LABELS that the run has
    folder: Path | None = None  # None if the run is known only from a table


def collect(folders: Iterable[Path]) -> list[Result]:
    """The finished runs under each folder, and the rows of its runs.csv. Later ones win."""
    found: dict[tuple[str, str, int], Result] = {}
    for folder in folders:
        if not folder.is_dir():
            raise AcvaeError(f"there is no folder {folder}")
        results = read_table(folder / "runs.csv") if (folder / "runs.csv").is_file() else []
        results += filter(None, (_read_run(f.parent) for f in sorted(folder.rglob("log.jsonl"))))
        found |= {(run_name(r.config), r.config.data, r.config.epochs): r for r in results}
    return [found[key] for key in sorted(found)]


def matching(results: Sequence[Result], **options: Any) -> list[Result]:
    """The runs of exactly this experiment, at its full length, whatever their seed."""
    wanted = methods.configure(**options)
    whole = [result for result in results if result.config.epochs == wanted.epochs]
    same = [result for result in whole if set(wanted.differences(result.config)) <= {"seed"}]
    return list({result.config.seed: result for result in same}.values())  # on one engine each


def write_table(path: Path, results: Sequence[Result]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for result in results:
        row = result.config.to_json() | result.figures | result.labels
        for name in LATEST_SETTINGS:  # empty unless used, as in the tables from before them
            if row[name] == getattr(Config, name):
                del row[name]
        row["format_version"] = result.config.format_version
        writer.writerow({column: _to_cell(value) for column, value in row.items()})
    storage.write_atomically(path, text.getvalue().encode())


def read_table(path: Path) -> list[Result]:
    causes = KeyError, ValueError, TypeError, csv.Error
    with refusing(f"{path} is not a table as acvae report writes it", *causes):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [_from_row(path, row) for row in csv.DictReader(file) if any(row.values())]


def is_our_table(path: Path) -> bool:
    """By its header. One to which the user has added a column is theirs."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = {name.strip('"\r\n') for name in file.readline(2**16).split(",")}
    return {"format_version", "weights_sha256"} <= header <= set(COLUMNS)


def _to_cell(value: Any) -> str:
    if isinstance(value, str):
        # A column's name must not become a formula in a spreadsheet.
        return f"'{value}" if value.startswith(FORMULA_STARTS) else value
    return "" if value in (None, ()) else json.dumps(value)


def _from_row(path: Path, row: dict[str, str]) -> Result:
    storage.check_version(path, int(row["format_version"]))
    cells = {name: cell.removeprefix("'") for name, cell in row.items() if cell and name in COLUMNS}

    def setting(column: str) -> Any:
        is_text = column != "threads" and isinstance(getattr(Config, SETTINGS[column]), str | None)
        cell, is_switch = cells[column], column in ("validation", "samples_in_columns")
        return cell if is_text else json.loads(cell.lower() if is_switch else cell)

    def figure(column: str) -> float:
        value = float(cells[column])
        return int(value) if column == "adversaries" else value

    return Result(
        Config.from_json({column: setting(column) for column in SETTINGS if column in cells}),
        {name: figure(name) for name in (*METRICS, *AUDIT, *LATER_FIGURES) if name in cells},
        {column: cells[column] for column in LABELS if column in cells},
    )


def _read_run(path: Path) -> Result | None:
    folder = RunFolder(path)
    manifest, last = folder.read_manifest(), folder.read_log()[-1]
    if last["epoch"] != manifest.config.epochs:
        return None
    figures = {name: last[name] for name in METRICS if last.get(name) is not None}
    if audit := folder.read_audit():
        figures |= _audit_figures(audit)
    labels = {name: value for name, value in manifest.environment.items() if name in LABELS}
    labels["weights_sha256"], labels["data_sha256"] = last["weights_sha256"], manifest.data_sha256
    labels["arithmetic"] = " then ".join(manifest.arithmetics())
    return Result(manifest.config, figures, labels, path)


def _audit_figures(audit: dict[str, Any]) -> dict[str, float]:
    figures = {"majority_share": audit["majority_share"]}
    if audit["predictor"]:
        figures["parity_gap"] = audit["predictor"]["results"][0]["parity_gap"]
    for result in audit["results"]:
        for score in {"accuracy", "auc", "r2"} & set(result):
            if result["protocol"] == "strict":  # the best of its adversaries, score by score
                name = f"{result['codes']}_{score}"
                figures[name] = max(result[score], figures.get(name, result[score]))
            else:
                codes = "" if result["codes"] == "sampled" else f"_{result['codes']}"
                figures[f"paper{result['depth']}{codes}_{score}"] = result[score]
    strict = [r for r in audit["results"] if (r["codes"], r["protocol"]) == ("sampled", "strict")]
    figures["adversaries"] = len(strict)
    if audit.get("kept"):
        figures |= {f"kept_{name}": value for name, value in audit["kept"]["results"][0].items()}
    known = (*AUDIT, *LATER_FIGURES)
    return {name: value for name, value in figures.items() if name in known and value is not None}
