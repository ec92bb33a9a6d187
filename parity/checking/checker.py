"""Judge one answer against one case."""

from pathlib import Path
from typing import Any

from parity.cases.files import Case, load_case, suggestion
from parity.checking.answers import Answer, read_answer
from parity.checking.comparison import differences, worst_excess
from parity.checking.declared_case import as_declared
from parity.checking.diagnosis import diagnose
from parity.checking.findings import accepting
from parity.checking.report import Report
from parity.checking.tolerances import comparable
from parity.reference.architecture import layer_shapes
from parity.reference.operations import Tensors

Shapes = dict[str, tuple[int, ...]]
MOST_SUGGESTIONS = 5  # each one searches every name


def answer_shapes(case: Case) -> Shapes:
    if case.settings["kind"] != "initialisation":
        return {name: value.shape for name, value in case.expected.items()}
    shapes: Shapes = {}
    for layer, shape in layer_shapes(case.settings).items():
        shapes |= {f"{layer}/W": shape, f"{layer}/b": shape[:1]}
    return shapes


def sort_out(answer: Tensors, shapes: Shapes) -> tuple[Tensors, list[str]]:
    """The tensors that can be compared, and what is wrong with each of the others."""
    usable, problems = {}, []
    for name, shape in shapes.items():
        if name not in answer:
            continue
        tensor = answer[name]
        # Some languages cannot write a scalar but as an array of one.
        if tensor.shape == shape or (shape == () and tensor.size == 1):
            usable[name] = tensor.reshape(shape)
        elif tensor.shape == shape[::-1]:
            problems.append(f"{name} is transposed: its shape is {tensor.shape}, not {shape}")
        else:
            problems.append(f"{name} has the wrong shape: {tensor.shape}, not {shape}")
    for count, name in enumerate(name for name in answer if name not in shapes):
        nearest = suggestion(name, shapes) if count < MOST_SUGGESTIONS else ""
        if "/main/adversary/" in name and "step1/main/adversary/nll" not in shapes:
            nearest = "; in this case the main turn does not run the adversary"
        problems.append(f"{name} is an unknown name{nearest}")
    if not answer:
        problems.append("the answer is empty")
    return usable, problems


def check(case: Case | str | Path, answer: Answer, **declaration: Any) -> Report:
    """Compare a port's tensors, given as a mapping or a file, with a case.

    Keywords declare where the port means to differ from the paper: `activation`, `sigma`,
    `likelihood`, `reduction`, `optimiser` and `adversary`.
    """
    case = case if isinstance(case, Case) else load_case(case)
    given = read_answer(answer)
    case = as_declared(case, declaration, given) if declaration else case
    shapes = answer_shapes(case)
    usable, problems = sort_out(given, shapes)
    tensors = comparable(case, usable)
    findings, stages = diagnose(case, tensors)
    return Report(
        case=case.name,
        compared=len(usable),
        missing=[name for name in shapes if name not in given],
        problems=problems,
        findings=findings,
        differing=[d.tensor for d in differences(tensors, case.expected, case.tolerances)],
        worst=worst_excess(tensors, case.expected, case.tolerances),
        stages=stages,
        declaration=accepting(findings, declaration),
    )
