"""Find the user's line, and a remedy, for an export that raised or a graph that won't run."""

import dataclasses
import difflib
import linecache
import re
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import fx, nn

from exportable.capture.sites import Site, is_ours, is_trampoline, is_users, users_site
from exportable.diagnosis.suspects import advice_on_branch, remedy
from exportable.diagnosis.tracer_watch import traced_site
from exportable.diagnosis.watch import Watch
from exportable.engine import functions
from exportable.engine.trampoline import original_code
from exportable.findings import Finding
from exportable.passes import reading
from exportable.torch_internals import is_tracers_node

# What an exception means and what to do, by the names of the types in its chain.
_ON_VALUES = ("Python decides here on a tensor's values, which a graph cannot do", "")
_NO_OPERATOR = (
    "the exporter has no ONNX form of an operator used here",
    "Write this step with other operators, or try the other exporter or a newer opset.",
)
_FIXED_SIZE = (
    "this fixes the size of an axis that was asked to be dynamic",
    "Keep the size out of Python numbers, loops and conditions, or make the axis static.",
)
_NEEDS_CONSTANT = (
    "an operator here needs a constant where it got a size that varies",
    "Pass a plain number that does not come from a tensor's shape, or make the axis static.",
)
_UNKNOWN = (
    "the export failed here",
    "Check that the model runs on the example; if it does, try the other exporter.",
)
_OURS = (
    "exportable itself failed here, through no fault of the model's",
    "Export with source_fixes=False and only=[], and report this to exportable's authors.",
)
_CAUSES = {
    "GuardOnDataDependentSymNode": _ON_VALUES,
    "DataDependentOutputException": _ON_VALUES,
    "DispatchError": _NO_OPERATOR,
    "UnsupportedOperatorError": _NO_OPERATOR,
    "ConstraintViolationError": _FIXED_SIZE,
    "SymbolicValueError": _NEEDS_CONSTANT,
}


def explain(error: BaseException, model: nn.Module, watch: Watch) -> Finding:
    chain = list(_chain(error))
    kinds = [kind.__name__ for link in chain for kind in type(link).__mro__]
    cause = next(filter(None, map(_CAUSES.get, kinds)), None)
    is_in_capture = "TorchExportError" in kinds
    node = None if is_in_capture else _node_in_hand(chain)
    site = _raised_at(chain) or (node and _made_at(node, watch))
    if site is None and is_in_capture and watch.finished and (site := _fixed_at(watch)):
        cause = _FIXED_SIZE  # found out only when the whole of forward has run
    what, advice = cause or (_OURS if is_raised_by_us(error) else _UNKNOWN)
    if site is None:
        site = forward_site(model)
        what = "the export failed, outside the model's own code" if what == _UNKNOWN[0] else what
        what = what.replace(" here", " in this function or one that it calls")
    if site is None:
        return Finding("export-failed", what, remedy=advice or None, severity="error")
    advice = advice or f"{advice_on_branch(site)}, or use torch.cond."
    source = linecache.getline(site.file, site.line).strip()
    message = f"in {site.function}, {what}" + (f": `{source}`" if source else "")
    return Finding("export-failed", message, site.file, site.line, remedy(site, advice), "error")


def is_raised_by_us(error: BaseException) -> bool:
    """Whether the root cause was raised by a line of exportable's, its patches included."""
    *_, root = _chain(error)
    frames = [frame for frame, _ in traceback.walk_tb(root.__traceback__)]
    return bool(frames) and is_ours(frames[-1].f_code.co_filename)


def at_node(
    finding: Finding, graph: reading.Source, model: nn.Module, watch: Watch | None
) -> Finding:
    """`finding`, at the line that made the node which the runtime's message in it names."""
    words = set(re.findall(r"[^\s'\"(),]+", finding.message.replace("Name:", " ")))
    words |= {word.rstrip(".:") for word in words}
    node = next((n for n in reading.nodes(reading.read(graph)) if n.name in words), None)
    module = dict(model.named_modules()).get(reading.module_of(node) if node else "", model)
    places: list[Any] = [
        node and watch and watch.site_of_value(node.outputs[0].name or ""),
        node and reading.line_of(node),
        (finding.file, finding.line),
        forward_site(module),
    ]
    file, line, *_ = next((place for place in places if place and place[0]), (None, None))
    return dataclasses.replace(finding, file=file, line=line)


def forward_site(model: nn.Module) -> Site | None:
    """Where the outermost forward of the user's starts, or else the line that exports."""
    for module in model.modules():
        function = functions.redirectable(module.forward)
        if function is not None:
            code = original_code(functions.innermost(function))
            if is_users(code.co_filename):
                return Site(code.co_filename, code.co_firstlineno, code.co_name)
    return users_site()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _frames(chain: list[BaseException]) -> Iterator[tuple[FrameType, int]]:
    """The frames that the exceptions passed through, from the root cause outward."""
    for link in reversed(chain):
        yield from reversed(list(traceback.walk_tb(link.__traceback__)))


def _raised_at(chain: list[BaseException]) -> Site | None:
    for frame, line in _frames(chain):
        code = frame.f_code
        if is_users(code.co_filename) and not is_trampoline(code):
            return Site(code.co_filename, line, code.co_name)
    return None


def _node_in_hand(chain: list[BaseException]) -> Any:
    """The traced node that the exporter was decomposing or translating."""
    held = (frame.f_locals.get(name) for frame, _ in _frames(chain) for name in ("node", "n"))
    return next((node for node in held if isinstance(node, fx.Node) or is_tracers_node(node)), None)


def _made_at(node: Any, watch: Watch) -> Site | None:
    if is_tracers_node(node):
        return traced_site(node)
    # Dynamo records only frames called `forward`, so the first use of the operator says more.
    uses = {_stem(name): site for name, site in reversed(watch.first_use.items())}
    # Its name may be what the operator was lowered to, such as `_linalg_eigh` for `eigvalsh`.
    name = _stem(getattr(node.target, "__name__", "").partition(".")[0])
    if similar := difflib.get_close_matches(name, uses, n=1, cutoff=0.6):
        return uses[similar[0]]
    places = re.findall(r'File "(.+)", line (\d+), in (\S+)', node.stack_trace or "")
    for file, line, function in reversed(places):
        if is_users(file) and linecache.getline(file, int(line)).split()[:1] != ["def"]:
            return Site(file, int(line), function)
    return None


def _stem(name: str) -> str:
    return re.sub(r"^(linalg|fft)_|_(forward|ex)$", "", name.strip("_"))


def _fixed_at(watch: Watch) -> Site | None:
    """The line of dynamo's likeliest guard to have left an axis with fewer sizes than declared."""
    guards = [s for s in watch.suspects if s.kind != "operator" or s.is_equality]
    exact = [s for s in guards if s.is_equality and not isinstance(s.term[1], tuple)]
    return next((s.site for s in (*exact, *(s for s in guards if s.is_equality), *guards)), None)
