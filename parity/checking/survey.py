"""Check a file or a folder of answers, and sum up."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parity.cases.files import case_paths, suggestion
from parity.checking.answers import answer_files
from parity.checking.checker import check
from parity.checking.declaration import as_option
from parity.checking.report import BEYOND_A_CASE, Report, Verdict, abridged, not_judged
from parity.errors import ParityError


def reasons(report: Report) -> list[str]:
    """Why a case fails, in words that leave out what is particular to the case."""
    found = [re.sub(r"^\S+ (?=is|has)|[:;].*", "", problem) for problem in report.problems]
    for number, finding in enumerate(report.findings):
        if finding.causes:
            found.append(" or ".join(cause.name for cause in finding.causes))
        elif finding.difference.step is None and not number:
            found.append(report.case.rpartition("-")[0])  # one operation, in either precision
        elif finding.difference.step is not None:
            found.append(finding.stage)
    return found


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
        """Failures come last, where they are seen; each reason is spelt out once."""
        lines = [report.text(as_option) for report in self.reports if report.verdict != "fail"]
        blocks: list[list[Report]] = []
        by_reason: dict[str, list[Report]] = {}
        for report in self.reports:
            if unseen := [reason for reason in reasons(report) if reason not in by_reason]:
                blocks.append([report])
                by_reason |= dict.fromkeys(unseen, blocks[-1])
            elif report.verdict == "fail":
                by_reason[reasons(report)[0]].append(report)
        for first, *others in blocks:
            lines.append(first.text(as_option))
            if others:
                cases = ", ".join(abridged([report.case for report in others], most=3))
                named = first.findings and first.findings[0].causes
                same = "the same diagnosis fits" if named else "likewise in"
                lines.append(f"  {same} {cases}")
        if self.unanswered:
            lines.append(f"no answer to {', '.join(abridged(self.unanswered))}")
        if len(self.reports) + len(self.unanswered) > 1:
            counts = Counter[str](report.verdict for report in self.reports)
            counts["unanswered"] = len(self.unanswered)
            tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
            lines.append(f"{self.verdict.upper()}: {tally}")
        if self.verdict == "pass":
            lines += not_judged(BEYOND_A_CASE)
        return "\n".join(lines)


def survey(answers: Path, patterns: list[str], cases: Path, **declaration: Any) -> Survey:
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
    reports = [check(known[name], files[name], **declaration) for name in answered]
    return Survey(reports, [name for name in chosen if name not in files])
