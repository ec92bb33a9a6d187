"""A search in a folder: its trials on the sweep's workers, the final run, and its audit."""

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from chainer_acvae import data, figures, methods
from chainer_acvae.auditing.model import audit_model
from chainer_acvae.auditing.verdict import parts, unseen
from chainer_acvae.auditing.whole import Options, bounded
from chainer_acvae.core import AcvaeError, Config, Progress, flag, storage, warning
from chainer_acvae.data import Dataset
from chainer_acvae.figures.tradeoff import tradeoff_figure
from chainer_acvae.folders.audit_files import described as described_leak
from chainer_acvae.folders.auditing import FILES, write_audit
from chainer_acvae.inference import places
from chainer_acvae.inference.model import Model, load
from chainer_acvae.inference.places import TUNE_RECORD
from chainer_acvae.sweeps import cluster
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.sweeps.sweep import sweep
from chainer_acvae.sweeps.trials import forget_unless_on, in_this_process, read_trial
from chainer_acvae.sweeps.worker import is_finished
from chainer_acvae.training import cautions
from chainer_acvae.training.folder import RunFolder, run_name
from chainer_acvae.training.loop import Observer
from chainer_acvae.training.run import run
from chainer_acvae.tuning import plan
from chainer_acvae.tuning.limit import Limit
from chainer_acvae.tuning.search import Outcome, Search
from chainer_acvae.tuning.trial import Candidate, described

PLOT, SNAPSHOTS = "tune.png", 5


class Tuned(NamedTuple):
    model: Model
    outcome: Outcome
    audit: dict[str, Any]
    warnings: list[str]
    met: bool  # on the validation rows, and in the audit
    verdict: str


@dataclasses.dataclass(frozen=True)
class Tuner:
    out: Path
    max_leak: float
    steps: int
    blind: bool
    workers: int | None
    scheduler: str | None
    note: Callable[[str], None]
    progress: Progress = iter
    certified: bool = False

    def tune(self, settings: dict[str, Any]) -> Tuned:
        limit = Limit(self.max_leak, self.certified)
        cluster.check_workers(self.workers)
        config, search = self._search(settings)
        whole, folder = search.whole, RunFolder(self.out)
        limit = limit.for_audit_of(bounded(whole.as_released(), config.seed))
        record = {
            "format_version": storage.FORMAT_VERSION,
            **places.paths(config),
            "data_sha256": whole.sha256(),
            "engine": config.engine,
            "search": {"seed": config.seed, "steps": self.steps, "blind": search.blind},
        }
        found: dict[str, Any] = {}

        def train(final: Config) -> Model:
            found["run"] = f"runs/{run_name(final)}"
            return self._trained(final, RunFolder(self.out / found["run"]), whole)

        with folder.locked():
            self._begin(folder, record)
            model, outcome = search.finish(*self._trials(search, config), train, limit, self.note)
            self.note("Auditing it on the test rows, which no choice has seen.")
            with threadpool_limits(1):
                options = Options(config.seed, progress=self.progress, tsne=True)
                audit = audit_model(model, whole, options)
            missed = list(self._missed(audit)) if outcome.met else []
            found |= {"certified": self.certified, **outcome.to_json()}
            met = outcome.met and not missed
            found |= {"met": met, "proven": met and audited_bound(audit) <= self.max_leak}
            found["audited_leak"] = audit["leak"]["sampled"]["auc"]
            self._replace_results(record, found, model, audit)
        return Tuned(
            model, outcome, audit, [*outcome.warnings(), *missed], met, self._verdict(audit, found)
        )

    def _search(self, settings: dict[str, Any]) -> tuple[Config, Search]:
        methods.check_names(settings)
        if chosen := [
            name
            for name in settings
            if name in (*plan.SEARCHED, "validation", "map", "blur", "weights")
        ]:
            raise AcvaeError(f"tuning chooses {flag(chosen[0])} itself")
        config = Config(threads=1, device="cpu", cond="partial").replace(**settings)
        config = config if "engine" in settings else self._on_its_engine(config)
        search = Search(config, data.load, self.steps, self.blind)
        if config.network != "mlp":  # a refusal now, and not one from each trial
            method = methods.build(config.replace(device="cpu"), search.whole.schema.layouts)
            cautions.refuse_unused_forward(method)
        for line in (*search.whole.notes, *search.notes):
            self.note(line)
        return config, search

    def _on_its_engine(self, config: Config) -> Config:
        """A search goes on with the engine that trained its trials."""
        if not (path := self.out / TUNE_RECORD).is_file():
            return plan.on_fastest_engine(config)
        return config.replace(engine=storage.read_json(path).get("engine", "fused"))

    def _missed(self, audit: dict[str, Any]) -> Iterator[str]:
        leak, bound, found = audit["leak"]["sampled"], audited_bound(audit), []
        if leak["beyond_chance"] and leak["auc"] > self.max_leak:
            found.append(f"the audit finds {described_leak(leak)}")
        if self.certified and bound > self.max_leak:
            found.append(f"the audit's 95% bound is {bound:.3f}")
        for words in found:
            limit = flag("max_leak", self.max_leak)
            yield warning(f"{words}, above {limit}, though the validation rows met it.")

    def _verdict(self, audit: dict[str, Any], found: dict[str, Any]) -> str:
        leak = f"The audit found {described_leak(audit['leak']['sampled'])}."
        if not found["met"]:
            return f"The limit is missed. {leak}"
        if found["proven"]:
            bound = f"AUC {audited_bound(audit):.3f}"
            return f"The limit is met, and proven: no adversary can exceed {bound} (a 95% bound)."
        verdict = f"The limit is met, in that no adversary found more. {leak}"
        if (luck := max(map(unseen, parts(audit)))) > self.max_leak:
            verdict += f" With so few test rows, a group's leak under {luck:.2f} can go unseen."
        return verdict

    def _replace_results(
        self, record: dict[str, Any], found: dict[str, Any], model: Model, audit: dict[str, Any]
    ) -> None:
        """Wherever this stops, no file in the folder describes another model than its own."""
        storage.write_json(self.out / TUNE_RECORD, record)
        for name in (*FILES, PLOT):
            (self.out / name).unlink(missing_ok=True)
        model.save(RunFolder(self.out).model)
        write_audit(audit, self.out)
        figures.save(tradeoff_figure(found), self.out / PLOT)
        storage.write_json(self.out / TUNE_RECORD, record | found)

    def _trained(self, config: Config, folder: RunFolder, dataset: Dataset) -> Model:
        interval = 1 + config.epochs // SNAPSHOTS
        if folder.config.exists() and folder.read_manifest().data_sha256 != dataset.sha256():
            shutil.rmtree(folder.path)  # begun while the file held other rows
        training = run(folder.path, dataclasses.asdict(config), True, Observer(), interval)[1]
        if training.dataset.sha256() != dataset.sha256():
            raise _changed(config)
        return training.model

    def _begin(self, folder: RunFolder, record: dict[str, Any]) -> None:
        """The trials do not depend on the limit, so another limit takes them as they are."""
        if not (path := self.out / TUNE_RECORD).exists():
            folder.refuse_contents()
            return storage.write_json(path, record)
        before = storage.read_json(path)
        for name, value in record["search"].items():
            if (was := before.get("search", {}).get(name)) != value:
                how = (
                    f"with{'' if was else 'out'} {flag('blind', True)}"
                    if name == "blind"
                    else f"with {flag(name)} {was}"
                )
                raise AcvaeError(f"{self.out} holds a search {how}: choose another {flag('out')}")
        if before.get("data_sha256") != record["data_sha256"]:
            raise AcvaeError(
                f"{self.out} holds a search on other data: choose another {flag('out')}"
            )

    def _trials(
        self, search: Search, given: Config
    ) -> tuple[list[Candidate], Callable[[Config], Model]]:
        folder, began = self.out / "trials", time.monotonic()
        jobs = [Job(config, False, maps) for config, maps in search.trials.items()]
        data_sha256 = search.complete.sha256()
        for job in jobs:
            forget_unless_on(data_sha256, folder / job.name)
        left = [job for job in jobs if not is_finished(job, folder / job.name)]
        self.note(
            f"{len(jobs)} trials of up to {self.steps:,} steps, judged on "
            f"{len(search.dataset.test):,} validation rows: {len(left)} to go."
        )
        failure = None
        with (
            contextlib.nullcontext([in_this_process])
            if given.network == "own" or not plan.is_shipped()
            else cluster.slots_for(self.scheduler, self.workers, given.device, self.note)
        ) as slots:
            for number, (job, failure) in enumerate(sweep(left, folder, slots), 1):
                clock = tqdm.format_interval(time.monotonic() - began)
                result = f"FAILED: {failure}" if failure else "done"
                self.note(f"[{number}/{len(left)}, {clock}] {described(job.config)}: {result}")
        if [job for job in left if forget_unless_on(data_sha256, folder / job.name)]:
            raise _changed(given)
        candidates, models = [], {}
        for job in (job for job in jobs if is_finished(job, folder / job.name)):
            candidates += read_trial(job.config, folder / job.name)
            models[candidates[-1].config] = folder / job.name
        if not candidates:
            raise AcvaeError(f"every trial failed: {failure}")
        return candidates, lambda config: load(models[config], network=config.network)


def _changed(config: Config) -> AcvaeError:
    files = " or ".join(config.files)
    return AcvaeError(f"{files} changed during the search: restore it, and run the command again")


def audited_bound(audit: dict[str, Any]) -> float:
    """The highest 95% bound of any nuisance; 1 if one has none."""
    bounds = (each["bound"] for each in (audit, *audit["other_nuisances"]))
    return max(bound["auc"] if bound else 1.0 for bound in bounds)
