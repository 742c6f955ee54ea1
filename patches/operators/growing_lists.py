"""Lists that a captured loop has filled."""

from typing import Any

import torch

from exportable.ops.flow.lists import as_rows

from ._support import name_of, named, operator_patch


@operator_patch(
    "growing_lists", *named("stack cat concat concatenate vstack hstack tensor", torch), quiet=True
)
def joined(operator: Any, tensors: Any, dim: int = 0) -> Any:
    """A list that a Loop has filled is a sequence in the graph, of unknown length."""
    if (rows := as_rows(tensors)) is None:
        return NotImplemented
    name = name_of(operator)
    if name == "tensor":
        result, form = rows.joined(0, new_axis=True), rows.contents.form
        is_real = form is not None and form.kind == "float"
        return result.flatten().to(torch.get_default_dtype()) if is_real else result
    if name in ("vstack", "hstack") and (form := rows.contents.form):
        flat = len(form.shape) < 2
        return rows.joined(int(name == "hstack" and not flat), new_axis=name == "vstack" and flat)
    return rows.joined(dim, new_axis=name == "stack")
