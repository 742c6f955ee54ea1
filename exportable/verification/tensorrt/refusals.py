"""What NVIDIA's parser or builder said against a graph, as findings about its nodes."""

import re
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from exportable.findings import Finding, Severity
from exportable.passes import reading
from exportable.verification import runtimes
from exportable.verification.tensorrt.builder import Builder

#: Full TensorRT has these. So it has ScatterElements with a reduction.
_NOT_IN_RTX = ("DFT", "DeformConv", "NonMaxSuppression", "NonZero", "RoiAlign")
_NO_DRIVER = re.compile(r"CUDA driver|cudaError (35|100)\b|CUDA initialization|libcuda", re.I)
#: Where in NVIDIA's own source it happened.
_INTERNALS = re.compile(r"\[\w+\.cpp::\S+\] | In \S+ at /\S+:\d+|Assertion failed: ")
_REMEDIES = {
    "refused": "compute this in another way, or outside the graph",
    "rtx": "build with the package tensorrt, on a GPU; or use a mask, a fixed k or fixed outputs",
    "range": "declare a narrower range of sizes",
    "driver": "verify again on a machine with a GPU",
}


def findings(
    graph: ir.Model, builder: Builder, refusals: Iterable[tuple[str, str]]
) -> Iterator[Finding]:
    """One for each operator refused. A refusal is a node's name, if it has one, and the reason."""
    # An error of any kind may be followed by a complaint about the driver, which the parser then
    # gives as its reason.
    logged = [text for text in builder.errors if "API Usage Error" in text]
    refusals = [
        (name, next((text for text in logged if name and name in text), reason))
        if _NO_DRIVER.search(reason)
        else (name, reason)
        for name, reason in refusals
    ]
    told: set[str | None] = set()
    causes = [refusal for refusal in refusals if not _NO_DRIVER.search(refusal[1])]
    if not causes:
        message = f"{builder.name} asked for a GPU's driver, so this graph was not built"
        yield _finding(None, "driver", f"{message}: {_plain(refusals[0][1])}", "warning")
    for name, reason in causes:
        node = _named(graph, name) or _named(graph, reason) or _unnamed(graph, reason)
        if (operator := None if node is None else node.op_type) in told or (told and node is None):
            continue
        told.add(operator)
        if node and builder.is_rtx and _is_only_in_full(node):
            what = f"{operator} with a reduction" if operator == "ScatterElements" else operator
            message = f"{builder.name} has no {what}, which full TensorRT has"
            yield _finding(node, "rtx", f"{message}, so this graph was not built", "warning")
        else:
            message = f"{builder.name} refuses {operator or 'the graph'}: {_plain(reason)}"
            yield _finding(node, "refused", message, "error")


def at_an_end(graph: ir.Model, builder: Builder, end: str, sizes: str) -> Iterator[Finding]:
    """The builder only warns if its engine can't run at an `end`, which is kMIN or kMAX."""
    for text in builder.warnings:
        if reason := text.partition(f"Profile {end} values are not self-consistent. ")[2]:
            message = f"the engine of {builder.name} can't run at {sizes}: {_plain(reason)}"
            yield _finding(_named(graph, reason), "range", message, "error")
            return


def _finding(node: ir.Node | None, kind: str, message: str, severity: Severity) -> Finding:
    code, remedy = f"tensorrt-{kind}", _REMEDIES[kind]
    if node is None:
        return Finding(code, message, remedy=remedy, severity=severity)
    return reading.finding_at(node, code, message, remedy, severity)


def _plain(reason: str) -> str:
    return runtimes.brief(_INTERNALS.sub("", reason))


def _named(graph: ir.Model, text: str) -> ir.Node | None:
    """The node that `text` names first. TensorRT names a layer after it, with a suffix."""
    named = [n for n in reading.nodes(graph) if n.name and n.name in text]
    # A range of layers names its ends, and says nothing of where the fault is between them.
    if "ForeignNode" in text and "..." in text:
        return None
    whole = (
        (match.start(), -len(match[0]), index)
        for index, node in enumerate(named)
        if (match := re.search(rf"(?<![\w/.]){re.escape(node.name or '')}(?![^\W_])", text))
    )
    return named[best[2]] if (best := min(whole, default=None)) else None


def _unnamed(graph: ir.Model, reason: str) -> ir.Node | None:
    """TensorRT-RTX refuses a reduction without saying whose."""
    scatters = (n for n in reading.nodes(graph) if n.op_type == "ScatterElements")
    return next(filter(_is_only_in_full, scatters), None) if "reduction type" in reason else None


def _is_only_in_full(node: ir.Node) -> bool:
    if node.op_type == "ScatterElements":
        return bool(reading.attribute(node, "reduction", "none") != "none")
    return node.op_type in _NOT_IN_RTX
