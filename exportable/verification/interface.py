"""The names and types of a graph's inputs and outputs, against the model's."""

from collections.abc import Iterator, Sequence

import numpy as np

from exportable.arguments.example import names_for
from exportable.arguments.trees import Leaf, Path
from exportable.findings import Finding
from exportable.verification.binding import Binding
from exportable.verification.graphs import Port, holds, some


def misnamed_inputs(binding: Binding) -> Iterator[Finding]:
    example = binding.example
    chosen = {example.names[i] for i in example.tensors if _is_chosen(example.paths[i])}
    wrong = [
        f"input {port.name} is forward's {example.names[leaf]}"
        for leaf, port in binding.ports.items()
        if leaf in example.tensors and port.name in chosen and port.name != example.names[leaf]
    ]
    if wrong:
        remedy = "give input_names in the order of forward's parameters"
        yield Finding("misnamed", f"the graph's {some(wrong, ', and its ')}", remedy=remedy)


def misnamed_outputs(
    ports: Sequence[Port], made_up: set[str], expected: Sequence[Leaf]
) -> Iterator[Finding]:
    """`made_up` are the names that an exporter gave, which may equal a key by chance."""
    if len(ports) != len(expected):
        return
    names = names_for([leaf.path for leaf in expected], "output")
    chosen = {name for name, leaf in zip(names, expected, strict=True) if _is_chosen(leaf.path)}
    wrong = [
        f"output {port.name} is the model's {name}"
        for port, name in zip(ports, names, strict=True)
        if port.name in chosen - made_up and port.name != name
    ]
    if wrong:
        remedy = f"give output_names in the order in which the model returns them: {some(names)}"
        yield Finding("misnamed", f"the graph's {some(wrong, ', and its ')}", remedy=remedy)


def _is_chosen(path: Path) -> bool:
    """Whether the user named this value. `output_1` says nothing about which one is meant."""
    return bool(path) and isinstance(path[-1], str)


def mistyped_outputs(
    ports: Sequence[Port], expected: Sequence[Leaf], types: Sequence[str | None], reduced: bool
) -> Iterator[Finding]:
    """`types` has the name of each tensor's type in the model, and None for a Python number."""
    if len(ports) != len(expected):
        return
    wrong = [
        (port, ours)
        for port, ours in zip(ports, types, strict=True)
        if ours and port.dtype is not None and port.dtype.name != ours
        if not (reduced and holds(port.dtype.name, ours))
    ]
    if wrong:
        texts = [f"{p.name} is {p.dtype} in the graph and {ours} in the model" for p, ours in wrong]
        grave = any(_family(np.dtype(port.dtype).name) != _family(ours) for port, ours in wrong)
        yield Finding(
            "output-type",
            f"output {some(texts, '; ')}",
            remedy="end forward with an explicit cast, such as .long() or .float()",
            severity="error" if grave else "warning",
        )


def _family(name: str) -> str:
    return next((family for family in ("float", "int") if family in name), name)
