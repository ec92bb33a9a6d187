"""runs.csv: a row per finished run, holding all that the report says of it."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from chainer_acvae import methods
from chainer_acvae.auditing import HOLD_THE_MODEL
from chainer_acvae.core import (
    ABOUT,
    FOR_TABLE_FILES,
    SETTINGS,
    AcvaeError,
    Config,
    refusing,
    storage,
)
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
    "leak",
    "adversaries",  # how many strict ones the audit had; six if a row does not say
    "kept_accuracy",
    "kept_r2",
)
ENVIRONMENT = ("chainer_acvae", "python", "chainer", "numpy", "blas", "blas_kernel", "cpu", "gpu")
LABELS = ("weights_sha256", *ENVIRONMENT, "simd", "arithmetic", "data_sha256")
FIGURES = (*METRICS, *AUDIT)
COLUMNS = (*SETTINGS, *FIGURES, *LABELS, "format_version")
EMPTY_UNLESS_USED = (*FOR_TABLE_FILES, "network", "map", "blur")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Result:
    config: Config
    figures: dict[str, float]  # those of METRICS and AUDIT that the run has
    labels: dict[str, str]  # those of LABELS that the run has
    folder: Path | None = None  # None if the run is known only from a table
    version: int = storage.LATEST_VERSION  # of the row that it was read from

    @property
    def origin(self) -> str:
        return str(self.folder or f"weights {self.labels.get('weights_sha256', 'unknown')[:8]}")


def identity(config: Config) -> tuple[str, str, int]:
    return run_name(config), config.data, config.epochs


def collect(
    folders: Iterable[Path], say: Callable[[str], object] = lambda note: None
) -> list[Result]:
    """The finished runs under each folder, and the rows of its runs.csv.

    Those with the same settings and weights are one run, of which the later figures count.
    """
    found: dict[tuple[str, str, int], dict[str | None, Result]] = defaultdict(dict)
    for folder in folders:
        if not folder.is_dir():
            raise AcvaeError(f"there is no folder {folder}")
        results = read_table(folder / "runs.csv") if (folder / "runs.csv").is_file() else []
        results += filter(None, (_read_run(f.parent) for f in sorted(folder.rglob("log.jsonl"))))
        for run in results:
            twins = found[identity(run.config)]
            if copy := twins.get(sha256 := run.labels.get("weights_sha256")):
                if copy.folder and run.folder and not copy.folder.samefile(run.folder):
                    say(f"{copy.folder} and {run.folder} have identical weights, and share a row.")
                if not run.figures.keys() & AUDIT:
                    run = replace(run, figures=copy.figures | run.figures)
            elif twins:
                other = next(iter(twins.values()))
                hashes = {each.labels.get("data_sha256") for each in (other, run)} - {None, ""}
                what = "data, and so other weights" if len(hashes) > 1 else "weights"
                say(
                    f"{other.origin} and {run.origin} have the same settings but other {what}. "
                    "Both are listed, and `acvae verify` finds where two runs part."
                )
            twins[sha256] = run
    return [run for key in sorted(found) for run in found[key].values()]


def matching(results: Sequence[Result], **options: Any) -> list[Result]:
    """The runs of exactly this experiment, at its full length, whatever their seed."""
    wanted = methods.configure(**options)
    whole = [result for result in results if result.config.epochs == wanted.epochs]
    same = [result for result in whole if set(wanted.differences(result.config)) <= {"seed"}]
    return one_per_seed(same)


def one_per_seed(runs: Sequence[Result]) -> list[Result]:
    """The first of each, since a run that is repeated is no further evidence."""
    first: dict[int, Result] = {}
    for run in runs:
        first.setdefault(run.config.seed, run)
    return list(first.values())


def write_table(path: Path, results: Sequence[Result]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for result in results:
        row = result.config.to_json() | result.figures | result.labels
        for name in EMPTY_UNLESS_USED:
            if row[name] == getattr(Config, name):
                del row[name]
        row["format_version"] = result.version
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
        is_number = "type" in ABOUT[SETTINGS[column]]["form"].for_argparse
        is_text = isinstance(getattr(Config, SETTINGS[column]), str | None) and not is_number
        cell, is_switch = cells[column], isinstance(getattr(Config, SETTINGS[column]), bool)
        return cell if is_text else json.loads(cell.lower() if is_switch else cell)

    def figure(column: str) -> float:
        value = float(cells[column])
        return int(value) if column == "adversaries" else value

    return Result(
        Config.from_json({column: setting(column) for column in SETTINGS if column in cells}),
        {name: figure(name) for name in FIGURES if name in cells},
        {column: cells[column] for column in LABELS if column in cells},
        version=int(row["format_version"]),
    )


def _read_run(path: Path) -> Result | None:
    folder = RunFolder(path)
    manifest, last = folder.read_manifest(), folder.read_log()[-1]
    if last["epoch"] != manifest.config.epochs:
        return None
    with refusing(f"{folder.log} is damaged", TypeError, ValueError):
        figures = {name: float(last[name]) for name in METRICS if last.get(name) is not None}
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
    # The papers' tables compare adversaries that have the codes alone, on held-out rows.
    results = [
        result
        for result in audit["results"]
        if result.get("among") != "training" and result.get("adversary") not in HOLD_THE_MODEL
    ]
    if "leak" in audit:
        figures["leak"] = audit["leak"]["sampled"]["auc"]
    for result in results:
        for score in {"accuracy", "auc", "r2"} & set(result):
            if result["protocol"] == "strict":  # the best of its adversaries, score by score
                name = f"{result['codes']}_{score}"
                figures[name] = max(result[score], figures.get(name, result[score]))
            else:
                codes = "" if result["codes"] == "sampled" else f"_{result['codes']}"
                figures[f"paper{result['depth']}{codes}_{score}"] = result[score]
    strict = [r for r in results if (r["codes"], r["protocol"]) == ("sampled", "strict")]
    figures["adversaries"] = len(strict)
    if audit.get("kept"):
        figures |= {f"kept_{name}": value for name, value in audit["kept"]["results"][0].items()}
    return {name: value for name, value in figures.items() if name in AUDIT and value is not None}
