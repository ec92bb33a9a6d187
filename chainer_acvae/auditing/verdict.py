"""Which findings are more than chance, and the lines that close an audit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chainer_acvae.auditing.bound import SAYS_NOTHING
from chainer_acvae.core import counted, listed

FALSE_ALARM_RATE = 0.05  # for a whole audit, not for each adversary
LITTLE_KEPT = 0.25  # of what a probe gains over guessing on the raw features
FEW_SUBJECTS = 12  # with fewer, even a perfect score can hardly beat the luck of all adversaries
NAMES = {
    "wide": "2 × 256 MLP",
    "trees": "boosted trees",
    "extra": "extra trees",
    "patient": "patient adversary",
    "held_out": "patient one, from held-out rows",
}


def judge(audit: Mapping[str, Any]) -> dict[str, Any]:
    """`worst`, the strongest result on each kind of code, and `verdict`."""
    results = [result for result in audit["results"] if result["codes"] != "raw"]
    score = "r2" if audit["nuisance"]["continuous"] else "auc"
    judged = [
        {**result, "beyond_chance": result["p_value"] * len(results) < FALSE_ALARM_RATE}
        for result in results
    ]
    judged.sort(key=lambda result: (result["beyond_chance"], result[score]), reverse=True)
    worst: dict[str, Any] = {}
    for result in judged:
        worst.setdefault(result["codes"], result)
    return {"worst": worst, "verdict": "\n".join(_found(audit, worst))}


def closing(audit: Mapping[str, Any], cautions: Sequence[str]) -> str:
    """Each nuisance's lines, then what was kept; but a collapse is said before any success."""
    lines = [line for each in (audit, *audit["other_nuisances"]) for line in _of_nuisance(each)]
    if audit["kept"]:
        lines.append(_kept_sentence(audit["kept"], audit["codes"]["sampled"]))
        if not cautions and _keeps_little(audit["kept"]):
            target = audit["kept"]["target"]
            cautions = [f"Warning: these codes keep little of {target}, whatever they hide."]
    return "\n".join([*cautions, *lines])


def adversary_name(result: Mapping[str, Any]) -> str:
    depth = result["depth"]
    return NAMES.get(result["adversary"], f"{depth} × 64 MLP" if depth else "linear model")


def _found(audit: Mapping[str, Any], worst: Mapping[str, Any]) -> Iterator[str]:
    name, codes, best = audit["nuisance"]["name"], audit["codes"], worst["sampled"]
    subjects = audit.get("test_subjects")
    who = adversary_name(best) + " of the paper's protocol" * (best["protocol"] == "paper")
    if best["beyond_chance"]:
        yield f"The {codes['sampled']} leak {name}: {_figures(best, audit['majority_share'])}."
        yield f"The best adversary was the {who}. A stronger one may find more."
    elif subjects and subjects < FEW_SUBJECTS:
        yield f"The audit cannot tell whether the {codes['sampled']} leak {name}."
        few = counted(subjects, "held-out subject")
        yield f"The best {_headline(best)} could be chance with only {few}."
    else:
        yield f"No leak of {name} was found: the best {_headline(best)} could be chance."
        yield "That does not rule out a leak that a stronger adversary or more rows would find."
    if (of_means := worst.get("mean")) and of_means["beyond_chance"]:
        yield f"The {codes['mean']} leak it with {_headline(of_means)}, so do not hand them out."


def _of_nuisance(audit: Mapping[str, Any]) -> Iterator[str]:
    yield audit["verdict"]
    nuisance, bound = audit["nuisance"], audit["bound"]
    for key, how in ("untested", "were not tested"), ("barely_tested", "had too few rows to test"):
        if groups := nuisance[key]:
            whose = f"these groups of {nuisance['name']}"
            yield f"Warning: {whose} {how}, and may leak: {listed(groups)}."
    if bound and bound["auc"] < SAYS_NOTHING:
        yield f"No adversary can exceed AUC {bound['auc']:.3f} on one draw a row (a 95% bound)."
    elif bound:
        yield "The bound says nothing here: the codes are too wide or sharp for so few rows."
    if (floor := audit["floor"]) and floor["p_value"] < FALSE_ALARM_RATE:
        yield f"{floor['target']} alone reveals {nuisance['name']} with {_headline(floor)}."


def _kept_scores(kept: Mapping[str, Any]) -> tuple[str, dict[str, Any], float]:
    """The score's name, the result on each kind of code, and what guessing gives."""
    score = "r2" if kept["majority_share"] is None else "accuracy"
    return score, {r["codes"]: r for r in kept["results"]}, kept["majority_share"] or 0


def _kept_sentence(kept: Mapping[str, Any], codes: str) -> str:
    score, on, blind = _kept_scores(kept)
    raw = f"raw features {on['raw'][score]:.3f}, " if "raw" in on else ""
    return (
        f"The {codes} keep {kept['target']} with {score.replace('r2', 'R²')} "
        f"{on['sampled'][score]:.3f} ({raw}guessing {blind:.3f})."
    )


def _keeps_little(kept: Mapping[str, Any]) -> bool:
    score, on, blind = _kept_scores(kept)
    if "raw" not in on:
        return on["sampled"][f"{score}_interval"][0] <= blind
    return on["sampled"][score] - blind < LITTLE_KEPT * (on["raw"][score] - blind) > 0.02


def _figures(result: Mapping[str, Any], majority_share: float | None) -> str:
    if majority_share is None:
        return f"{_headline(result)} (guessing 0)"
    accuracy = f"accuracy {result['accuracy']:.3f} (guessing {majority_share:.3f})"
    return f"{_headline(result)} (guessing 0.5), {accuracy}"


def _headline(result: Mapping[str, Any]) -> str:
    return f"AUC {result['auc']:.3f}" if "auc" in result else f"R² {result['r2']:.3f}"
