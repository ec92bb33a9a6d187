"""Which findings are more than chance, and the lines that say so."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chainer_acvae.auditing.bound import SAYS_NOTHING
from chainer_acvae.auditing.scores import as_auc
from chainer_acvae.core import counted, listed, quoted

Audit = Mapping[str, Any]
Result = Mapping[str, Any]  # one adversary's

FALSE_ALARM_RATE = 0.05  # for a whole audit, not for each adversary
LITTLE_KEPT = 0.25  # of what a probe gains over guessing on the raw features
NOTABLE = 0.05  # of AUC
FEW_SUBJECTS = 12  # with fewer, even a perfect score can hardly beat the luck of all adversaries
NAMES = {
    "wide": "2 × 256 MLP",
    "trees": "boosted trees",
    "extra": "extra trees",
    "patient": "patient adversary",
    "held_out": "patient adversary",
    "clusters": "mixtures of a few Gaussians",
    "copula": "adversary who invents rows by a copula",
    "sequential": "adversary who invents rows column by column",
    "mixture": "adversary who invents rows in clusters",
    "offsets": "adversary who invents rows with batch effects",
    "densities": "model's own densities",
}


def judge(audit: Audit) -> dict[str, Any]:
    """`worst`, the strongest result on each kind of code, and `verdict`."""
    results = [result for result in audit["results"] if result["codes"] != "raw"]
    judged = []
    for result in results:
        is_real = result["p_value"] * len(results) < FALSE_ALARM_RATE
        if not audit.get("test_subjects"):  # what a limit is held to must not pass for chance here
            is_real |= result.get("leak", 0.5) > 0.5
        judged.append({**result, "beyond_chance": is_real or _singles_out(result)})
    judged.sort(key=lambda result: (result["beyond_chance"], _figure(result)), reverse=True)
    worst: dict[str, Any] = {}
    for result in judged:
        worst.setdefault(result["codes"], result)
    return {"worst": worst, "verdict": "\n".join(_found(audit, worst))}


def parts(audit: Audit) -> Iterator[Audit]:
    """The audit of each nuisance, and of each continuous one's bins."""
    for each in (audit, *audit["other_nuisances"]):
        yield each
        if each["bins"]:
            yield each["bins"]


def largest_leaks(audit: Audit) -> dict[str, dict[str, Any]]:
    """For each kind of code, the one figure that a limit is held to."""
    found = [(part, result) for part in parts(audit) for result in part["results"]]
    found.sort(key=lambda pair: (pair[1]["leak"], _figure(pair[1])))
    said = {
        k for part in parts(audit) for k, best in part["worst"].items() if best["beyond_chance"]
    }
    return {
        result["codes"]: {
            "auc": _figure(result),
            "beyond_chance": result["leak"] > 0.5 or result["codes"] in said,
            "nuisance": part["nuisance"]["name"],
            "group": result["exposed"]["group"] if _singles_out(result) else None,
        }
        for part, result in found
    }


def closing(audit: Audit, cautions: Sequence[str]) -> str:
    """Each nuisance's lines, then what was kept; but a collapse is said before any success."""
    lines = [line for part in parts(audit) for line in _of_nuisance(part)]
    if audit["kept"]:
        lines.append(_kept_sentence(audit["kept"], audit["codes"]["sampled"]))
        if not cautions and _keeps_little(audit["kept"]):
            target = audit["kept"]["target"]
            cautions = [f"Warning: these codes keep little of {target}, whatever they hide."]
    return "\n".join([*cautions, *lines])


def adversary_name(result: Result) -> str:
    depth, among = result["depth"], result.get("among", "all")
    name = NAMES.get(result["adversary"], f"{depth} × 64 MLP" if depth else "linear model")
    return name if among == "all" else f"{name}, within the {among} rows"


def _singles_out(result: Result) -> bool:
    return "exposed" in result and result["exposed"]["beyond_chance"]


def _figure(result: Result) -> float:
    return as_auc(result)[0]


def _found(audit: Audit, worst: Mapping[str, Result]) -> Iterator[str]:
    name, codes, best = audit["nuisance"]["name"], audit["codes"], worst["sampled"]
    subjects = audit.get("test_subjects")
    if best["beyond_chance"]:
        yield from _of_a_leak(f"The {codes['sampled']} leak {name}", best)
    elif subjects and (subjects < FEW_SUBJECTS or best.get("leak", 0.5) > 0.5):
        yield f"The audit cannot tell whether the {codes['sampled']} leak {name}."
        few = counted(subjects, "held-out subject")
        yield f"The best {_headline(best)} could be chance with only {few}."
    else:
        what = name if "auc" in best else f"the mean of {name}"
        yield f"No leak of {what} was found: the best {_headline(best)} could be chance."
        yield "That does not rule out a leak that a stronger adversary or more rows would find."
    if (luck := unseen(audit)) > _figure(best) + NOTABLE:
        where = "in its smallest groups"
        if (least := unseen(audit, "lowest_chance")) < luck - NOTABLE:
            where += f", and up to {least:.2f} in its largest"
        yield f"With so few rows, a leak of up to AUC {luck:.2f} would pass for chance {where}."
    if subjects:
        yield _of_subjects([r for r in audit["results"] if r["codes"] == "sampled"])
    if not (of_means := worst.get("mean")):
        return
    if best["beyond_chance"] and _figure(of_means) < _figure(best):  # they meet fewer adversaries
        yield f"The {codes['mean']} have no noise, so expect them to leak more than sampled codes."
    elif of_means["beyond_chance"]:
        yield f"The {codes['mean']} leak it with {_headline(of_means)}, so do not hand them out."


def unseen(audit: Audit, reach: str = "highest_chance") -> float:
    """The AUC that luck reaches in the smallest or largest group, for the keenest adversary."""
    results = (r for r in audit["results"] if r["codes"] == "sampled" and "exposed" in r)
    return min((r["exposed"][reach] for r in results if r["among"] == "all"), default=0)


def _of_subjects(results: Sequence[Result]) -> str:
    pooled = max(result.get("pooled") or 0 for result in results)
    found = f"leak AUC {pooled:.3f}" if pooled else "may leak more"
    return f"That is for one code. A subject's codes together {found}, if they can be linked."


def _of_a_leak(start: str, best: Result) -> Iterator[str]:
    if exposed := best.get("exposed"):
        low, high = exposed["auc_interval"]
        group = f"{quoted(exposed['group'])}, at AUC {exposed['auc']:.3f} ({low:.2f} to {high:.2f})"
        if exposed["beyond_chance"]:
            yield f"{start}. The most exposed group is {group}; guessing gives 0.5."
        else:
            yield f"{start}: AUC {best['auc']:.3f} on average over the groups; guessing gives 0.5."
            yield f"The most exposed is {group}, which on {exposed['rows']:,} rows could be chance."
    else:
        yield f"{start}: {_headline(best)}; guessing gives 0."
    who = adversary_name(best)
    if best["protocol"] == "paper":
        who += " of the paper's protocol"
    yield f"That was found by the {who}. Another, or one with more rows, may find more."


def _of_nuisance(audit: Audit) -> Iterator[str]:
    yield audit["verdict"]
    nuisance, bound = audit["nuisance"], audit["bound"]
    if "bins" not in audit:  # these are the bins
        yield "A range that is narrower than those bins was not tested."
    for key, how in ("untested", "were not tested"), ("barely_tested", "had too few rows to test"):
        if groups := nuisance[key]:
            whose = f"these groups of {nuisance['name']}"
            yield f"Warning: {whose} {how}, and may leak: {listed(groups)}."
    if bound and bound["auc"] < SAYS_NOTHING:
        yield (
            f"No adversary can exceed AUC {bound['auc']:.3f} for any group, on one draw a row "
            "(a 95% bound)."
        )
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
    little = LITTLE_KEPT * (on["raw"][score] - blind)
    return little > 0.02 and on["sampled"][score] - blind < little


def _headline(result: Result) -> str:
    return f"AUC {_figure(result):.3f}" if "auc" in result else f"R² {result['r2']:.3f}"
