"""Name the dynamic axes of a graph's outputs after the inputs' axes that they follow.

The exporters call them `Gemm_dim_0` or `u3`, and the tracer may give one name to axes that differ.
What they follow is read off the trials. An axis never becomes a number that way, however constant
it was: a runtime would compute with that number.
"""

import ast
import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

import onnx_ir as ir

from exportable.arguments import labels
from exportable.verification import Report, graphs

#: One axis's size in each trial.
Series = tuple[int, ...]
#: So many different sizes are no coincidence.
_ENOUGH = 3
_VARIABLE = re.compile(r"\b[^\W\d]\w*\b(?!\()")


def name_output_axes(model: ir.Model, report: Report, dynamic_axes: Mapping[str, Any]) -> None:
    """Names in the user's `dynamic_axes` come first, then dynamo's formulas, which are exact."""
    ranks = [len(output.shape or ()) for output in model.graph.outputs]
    trials = [
        trial
        for trial in report.trials
        if trial.status == "ok"
        and len(trial.output_shapes) == len(ranks)
        and all(len(s) >= rank for s, rank in zip(trial.output_shapes, ranks, strict=True))
    ]
    declared = [n for port in graphs.inputs(model) for n in port.shape or () if isinstance(n, str)]
    known = {*declared, *(name for text in declared for name in labels.Formula(text).names)}
    inputs = {
        name: tuple(trial.sizes[name] for trial in trials)
        for name in (trials[0].sizes if trials else ())
        if name in known
    }
    shared: dict[object, str] = {}
    taken = set(known)
    for index, output in enumerate(model.graph.outputs):
        if output.shape is None or output.is_graph_input():
            continue
        shape, given = list(output.shape), dynamic_axes.get(output.name or "")
        for axis, old in enumerate(shape):
            if isinstance(old, int):
                continue
            text, sizes = old.value or "", tuple(t.output_shapes[index][axis] for t in trials)
            if isinstance(given, Mapping) and isinstance(given.get(axis), str):
                name = labels.split(given[axis])[0]
            elif _is_in_terms_of(text, known) and inputs.get(text, sizes) == sizes:
                name = _tidied(text)
            elif not (name := _formula(sizes, inputs)):
                is_evident = len(set(sizes)) >= _ENOUGH
                same = text if re.fullmatch(r"u\d+", text) else is_evident and sizes
                name = f"{output.name}_{_word(sizes, inputs) or axis}"
                name = f"{name}_{axis}" if name in taken else name
                name = shared.setdefault(same, name) if same else name
            taken.add(name)
            shape[axis] = ir.SymbolicDim(name)
        output.shape = ir.Shape(shape)


def _is_in_terms_of(text: str, names: Collection[str]) -> bool:
    used = _VARIABLE.findall(text)
    return bool(text) and (text in names or (bool(used) and all(name in names for name in used)))


def _tidied(text: str) -> str:
    """Without dynamo's spare brackets."""
    with contextlib.suppress(SyntaxError):
        return ast.unparse(ast.parse(text, mode="eval")) if "((" in text else text
    return text


def _formula(sizes: Series, inputs: Mapping[str, Series]) -> str:
    """`height`, `2*height` or `height/4`, if that is the size in every trial. Else nothing."""
    for name, own in inputs.items():
        if own == sizes and len(set(own)) > 1:
            return name
    for name, own in inputs.items():
        if len(set(own)) < _ENOUGH or 0 in own or not name.isidentifier():
            continue
        ratio, *others = set(map(Fraction, sizes, own))
        if not others and ratio and 1 in (ratio.numerator, ratio.denominator):
            return f"{ratio}*{name}" if ratio > 1 else f"{name}/{ratio.denominator}"
    return ""


def _word(sizes: Series, inputs: Mapping[str, Series]) -> str:
    """The one input axis that decides `sizes`, or "count" if the values have a say."""
    if len(set(sizes)) < 2:
        return ""
    if not _decide(list(inputs.values()), sizes):
        return "count"
    return next((name for name, own in inputs.items() if _decide([own], sizes)), "size")


def _decide(causes: Sequence[Series], sizes: Series) -> bool:
    """Whether trials that agree in `causes` agree in `sizes`."""
    rows = set(zip(*causes, sizes, strict=True))
    return len(rows) == len({row[:-1] for row in rows})
