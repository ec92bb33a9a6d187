"""An audit as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from chainer_acvae.auditing.verdict import adversary_name, parts
from chainer_acvae.core import listed

HEADINGS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "mean AUC",
    "r2": "R²",
    "mutual_information": "MI bound (nats)",
}


def table(audit: Mapping[str, Any]) -> str:
    """Every score, under the codes that it was measured on. The verdict is not in it."""
    lines = [line for part in parts(audit) for line in ("", *_leak(part, audit["held_out"]))][1:]
    if kept := audit.get("kept"):
        labels = [f"{audit['codes'][r['codes']]}, {adversary_name(r)}" for r in kept["results"]]
        title = f"A new probe's prediction of {kept['target']}{_majority(kept)}:"
        lines += ["", title, *_block(labels, kept["results"])]
    if predictor := audit["predictor"]:
        results = predictor["results"]
        labels = [audit["codes"][result["codes"]] for result in results]
        title = f"The model's own prediction of {predictor['target']}{_majority(predictor)}:"
        lines += ["", title, *_block(labels, results)]
    return "\n".join(lines)


def summary(audit: Mapping[str, Any]) -> str:
    """A line for each kind of code."""
    columns = [["", *audit["codes"].values()]]
    columns.append(["leak (AUC)", *(_leak_cell(audit["leak"], kind) for kind in audit["codes"])])
    if kept := audit["kept"]:
        score = "r2" if kept["majority_share"] is None else "accuracy"
        title = f"{HEADINGS[score]} for {kept['target']}"
        columns.append([title, *(f"{result[score]:.3f}" for result in kept["results"])])
    return "\n".join(_aligned(columns))


def _leak_cell(leaks: Mapping[str, Any], kind: str) -> str:
    leak, sampled = leaks[kind], leaks["sampled"]
    if kind == "mean" and sampled["beyond_chance"] and leak["auc"] < sampled["auc"]:
        return f"{sampled['auc']:.3f} or more"  # means meet fewer adversaries
    return f"{leak['auc']:.3f}{'' if leak['beyond_chance'] else ' (could be chance)'}"


def _majority(part: Mapping[str, Any]) -> str:
    return (
        "" if part["majority_share"] is None else f" (majority share {part['majority_share']:.3f})"
    )


def _leak(audit: Mapping[str, Any], held_out: str) -> list[str]:
    rows, name = audit["rows"], audit["nuisance"]["name"]
    lines = [
        f"Recovering {name} on {rows['test']:,} {held_out} rows, with 95% intervals.",
        f"Adversaries learnt from {rows['fit']:,} training rows "
        f"and stopped early on {rows['validation']:,} more.",
    ]
    if audit["nuisance"].get("new_groups"):
        lines.append(f"Some groups are new, so those include half of the {held_out} rows.")
    if subjects := audit.get("test_subjects"):
        lines.append(f"Intervals and p-values count the {subjects:,} subjects of those rows.")
    if audit["majority_share"] is not None:
        lines.append(f"The majority share is {audit['majority_share']:.3f}; guessing has AUC 0.5.")
    for codes, description in audit["codes"].items():
        results = [result for result in audit["results"] if result["codes"] == codes]
        labels = [f"{result['protocol']:<6} {adversary_name(result)}" for result in results]
        lines += ["", f"On {description}:", *_block(labels, results)]
        for result in (result for result in results if result.get("still_gaining")):
            steps = f"{result['steps']:,} steps"
            lines.append(f"  The {adversary_name(result)} still gained a little at its {steps}.")
    if bound := audit.get("bound"):
        lines += [
            "",
            f"The best possible AUC of any group on sampled codes is at most {bound['auc']:.3f}, "
            "with 95% confidence.",
            f"It is highest for {bound['rows']} rows. Its estimate is {bound['estimate']:.3f}, "
            f"where shuffled groups give {bound['shuffled']:.3f}.",
            "That assumes independent rows that no choice has seen, and one draw for each.",
        ]
    elif cause := audit.get("no_bound_because"):
        lines += ["", f"There is no bound on the best possible adversary, as {cause}."]
    if floor := audit.get("floor"):
        lines += ["", "The floor, from the target alone:", *_block([floor["target"]], [floor])]
    return lines


def _block(labels: Sequence[str], results: Sequence[Mapping[str, Any]]) -> list[str]:
    columns = [["", *labels]]
    for score, heading in HEADINGS.items():
        if score in results[0]:
            columns.append([heading, *(_cell(result, score) for result in results)])
    if "parity_gap" in results[0]:
        columns.append(["parity gap", *(f"{result['parity_gap']:.3f}" for result in results)])
    if "exposed" in results[0]:
        columns.append(["most exposed group", *(_exposed(r["exposed"]) for r in results)])
    return _aligned(columns)


def _exposed(group: Mapping[str, Any]) -> str:
    doubt = "" if group["beyond_chance"] else f" (chance reaches {group['chance']:.3f})"
    return f"{group['auc']:.3f} {listed([group['group']])}{doubt}"


def _aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return [("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True)]


def _cell(result: Mapping[str, Any], score: str) -> str:
    low, high = result[f"{score}_interval"]
    form = " z.3f" if score in ("r2", "mutual_information") else ".3f"
    return f"{result[score]:{form}} [{low:{form}},{high:{form}}]"
