"""Which findings are more than chance, and the sentence that closes an audit."""

from collections.abc import Mapping, Sequence
from typing import Any

FALSE_ALARM_RATE = 0.05  # for a whole audit, not for each adversary
LITTLE_KEPT = 0.25  # of what a probe gains over guessing on the raw features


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
    return {"worst": worst, "verdict": _sentence(audit, list(worst.values()), len(results))}


def closing(audit: Mapping[str, Any], cautions: Sequence[str]) -> str:
    """Each nuisance's sentence, then what was kept; but a collapse is said before any success."""
    sentences = []
    for each in (audit, *audit["other_nuisances"]):
        sentences.append(each["verdict"])
        if (floor := each["floor"]) and floor["p_value"] < FALSE_ALARM_RATE:
            name = each["nuisance"]["name"]
            sentences.append(f"{floor['target']} alone reveals {name} with {_headline(floor)}.")
    if audit["kept"]:
        sentences.append(_kept_sentence(audit["kept"], audit["codes"]["sampled"]))
        if not cautions and _keeps_little(audit["kept"]):
            target = audit["kept"]["target"]
            cautions = [f"Warning: these codes keep little of {target}, whatever they hide."]
    return " ".join([*cautions, *sentences])


def _kept_scores(kept: Mapping[str, Any]) -> tuple[str, dict[str, Any], float]:
    """The score's name, the result on each kind of code, and what guessing gives."""
    score = "r2" if kept["majority_share"] is None else "accuracy"
    return score, {r["codes"]: r for r in kept["results"]}, kept["majority_share"] or 0


def _kept_sentence(kept: Mapping[str, Any], codes: str) -> str:
    score, on, blind = _kept_scores(kept)
    raw = f", against {on['raw'][score]:.3f} from the raw features" if "raw" in on else ""
    return (
        f"A new probe reads {kept['target']} from the {codes} with {score.replace('r2', 'R²')} "
        f"{on['sampled'][score]:.3f}{raw} (guessing gives {blind:.3f})."
    )


def _keeps_little(kept: Mapping[str, Any]) -> bool:
    score, on, blind = _kept_scores(kept)
    if "raw" not in on:
        return on["sampled"][f"{score}_interval"][0] <= blind
    return on["sampled"][score] - blind < LITTLE_KEPT * (on["raw"][score] - blind) > 0.02


def adversary_name(result: Mapping[str, Any]) -> str:
    depth = result["depth"]
    mlp = f"{depth} × 64 MLP" if depth else "linear model"
    return {"wide": "2 × 256 MLP", "trees": "boosted trees", "extra": "extra trees"}.get(
        result["adversary"], mlp
    )


def _sentence(audit: Mapping[str, Any], worst: list[Mapping[str, Any]], tries: int) -> str:
    first, *others = worst
    name, codes = audit["nuisance"]["name"], audit["codes"]
    who = f"the {first['protocol']} protocol's {adversary_name(first)}"
    if not first["beyond_chance"]:
        return (
            f"None of {tries} adversaries recovered {name} better than the luckiest of so many "
            f"might by chance (the best, {who} on {codes[first['codes']]}, reached "
            f"{_headline(first)}), which does not rule out a leak that a stronger adversary or "
            "more rows would find."
        )
    figures = _headline(first)
    if "accuracy" in first:
        figures += (
            f" (guessing gives 0.5) and accuracy {first['accuracy']:.3f} "
            f"(the majority share is {audit['majority_share']:.3f})"
        )
    rest = "".join(
        f"; {codes[other['codes']]} leak too, with {_headline(other)}"
        if other["beyond_chance"]
        else f"; on {codes[other['codes']]} the best {_headline(other)} could be chance"
        for other in others
    )
    return (
        f"The worst leak found is in the {codes[first['codes']]}, where {who} recovered {name} "
        f"with {figures}, more than chance explains among {tries} adversaries{rest}; "
        "a stronger adversary may find more."
    )


def _headline(result: Mapping[str, Any]) -> str:
    return f"AUC {result['auc']:.3f}" if "auc" in result else f"R² {result['r2']:.3f}"
