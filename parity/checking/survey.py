"""Check a file or a folder of answers, and sum up."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from parity.cases.files import case_paths, suggestion
from parity.checking.answers import answer_files
from parity.checking.checker import check
from parity.checking.report import Report, Verdict, abridged
from parity.errors import ParityError


@dataclass(frozen=True)
class Survey:
    reports: list[Report]
    unanswered: list[str]

    @property
    def verdict(self) -> Verdict:
        verdicts = {report.verdict for report in self.reports}
        if "fail" in verdicts:
            return "fail"
        return "partial" if self.unanswered or "partial" in verdicts else "pass"

    def __str__(self) -> str:
        """Failures come last, where they are seen; each diagnosis is spelt out once."""
        lines = [str(report) for report in self.reports if report.verdict != "fail"]
        by_causes: dict[tuple[str, ...], list[Report]] = {}
        for report in self.reports:
            if report.verdict == "fail":
                names = tuple(" or ".join(c.name for c in f.causes) for f in report.findings)
                explained = names and all(names) and not report.problems
                by_causes.setdefault(names if explained else (report.case,), []).append(report)
        for first, *others in by_causes.values():
            lines.append(str(first))
            if others:
                cases = ", ".join(abridged([report.case for report in others], most=3))
                lines.append(f"  the same diagnosis fits {cases}")
        if self.unanswered:
            lines.append(f"no answer to {', '.join(abridged(self.unanswered))}")
        if len(self.reports) + len(self.unanswered) > 1:
            counts = Counter[str](report.verdict for report in self.reports)
            counts["unanswered"] = len(self.unanswered)
            tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
            lines.append(f"{self.verdict.upper()}: {tally}")
        return "\n".join(lines)


def survey(answers: Path, patterns: list[str], cases: Path) -> Survey:
    """A folder must answer every chosen case. A file answers its namesake, or the one chosen."""
    if not answers.exists():
        raise ParityError(f"there is no file or folder {answers}")
    known = {path.stem: path for path in case_paths(folder=cases)}
    chosen = [path.stem for path in case_paths(*patterns, folder=cases)]
    if answers.is_dir():
        files = answer_files(answers)
    else:
        files = {chosen[0] if len(chosen) == 1 else answers.stem: answers}
        chosen = list(files)
    for name, path in files.items():
        if name not in known:
            raise ParityError(f"{path} is named after no case in {cases}{suggestion(name, known)}")
    # A failing operation points at a line more exactly than a failing training step.
    answered = sorted((name for name in chosen if name in files), key=lambda n: "-op-" not in n)
    if not answered:
        raise ParityError(f"{answers} answers none of the chosen cases")
    reports = [check(known[name], files[name]) for name in answered]
    return Survey(reports, [name for name in chosen if name not in files])
