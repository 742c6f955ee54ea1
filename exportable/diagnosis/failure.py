"""Add the user's line and a remedy to the exception of a failed export."""

import difflib
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator

from torch import nn
from torch.fx import Node

from exportable.capture.sites import Site, is_trampoline, is_users, users_site
from exportable.diagnosis.suspects import remedy
from exportable.diagnosis.watch import Watch
from exportable.engine import functions
from exportable.engine.trampoline import original_code
from exportable.findings import Finding

# A pattern in the exception's type and text, what it means, and what to do.
_CAUSES = [
    (
        r"GuardOnDataDependent|data-dependent",
        "Python decides here on a tensor's values, which a graph cannot do",
        "Compute both cases and choose with torch.where, or use torch.cond.",
    ),
    (
        r"No ONNX function found|UnsupportedOperatorError|DispatchError|UnsupportedOp",
        "the exporter has no ONNX form of an operator used here",
        "Write this step with other operators, or try the other exporter or a newer opset.",
    ),
    (
        r"Constraints violated|specialized|Found the following conflicts",
        "this fixes the size of an axis that was asked to be dynamic",
        "Keep the size out of Python numbers, loops and conditions, or make the axis static.",
    ),
    (
        r"SymbolicValueError|SymInt|SymFloat",
        "an operator here needs a constant where it got a size that varies",
        "Pass a plain number that does not come from a tensor's shape, or make the axis static.",
    ),
]
_UNKNOWN = (
    "the export failed here",
    "Check that the model runs on the example; if it does, try the other exporter.",
)


def explain(error: BaseException, model: nn.Module, watch: Watch) -> Finding:
    chain = list(_chain(error))
    text = "\n".join(f"{type(link).__name__}: {link}" for link in reversed(chain))
    cause, advice = next((rest for pattern, *rest in _CAUSES if re.search(pattern, text)), _UNKNOWN)
    site = (
        _raised_at(chain)
        or _fixed_at(text, watch)
        or _named_in(text, watch)
        or _translated_at(chain)
    )
    if site is None:
        site = forward_site(model)
        cause = "the export failed, outside the model's own code" if cause == _UNKNOWN[0] else cause
        cause = cause.replace(" here", " in this function or one that it calls")
    if site is None:
        return Finding("export-failed", cause, remedy=advice, severity="error")
    source = linecache.getline(site.file, site.line).strip()
    message = f"in {site.function}, {cause}" + (f": `{source}`" if source else "")
    return Finding("export-failed", message, site.file, site.line, remedy(site, advice), "error")


def forward_site(model: nn.Module) -> Site | None:
    """Where the outermost forward of the user's starts, or else the line that exports."""
    for module in model.modules():
        function = functions.redirectable(module.forward)
        if function is not None:
            code = original_code(inspect.unwrap(function))
            if is_users(code.co_filename):
                return Site(code.co_filename, code.co_firstlineno, code.co_name)
    return users_site()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _raised_at(chain: list[BaseException]) -> Site | None:
    for link in reversed(chain):
        for frame, line in reversed(list(traceback.walk_tb(link.__traceback__))):
            code = frame.f_code
            if is_users(code.co_filename) and not is_trampoline(code):
                return Site(code.co_filename, line, code.co_name)
    return None


def _named_in(text: str, watch: Watch) -> Site | None:
    """The first use of the operator that a translation error is about."""
    uses = {_stem(name): site for name, site in reversed(watch.first_use.items())}
    for name in re.findall(r"(?:(?:aten|prims|torchvision)(?:::|\.|_)|of operator )(\w+)", text)[
        :3
    ]:
        # The exporter names what an operator was lowered to, such as `_linalg_eigh` for `eigvalsh`.
        if similar := difflib.get_close_matches(_stem(name), uses, n=1, cutoff=0.6):
            return uses[similar[0]]
    # The tracer quotes the Python stack that made the node.
    for file, line, function in re.findall(r"([^\s#]+\.py)\((\d+)\): (\w+)", text):
        if is_users(file):
            return Site(file, int(line), function)
    return None


def _stem(name: str) -> str:
    return re.sub(r"^(linalg|fft)_|_(forward|ex)$", "", name.strip("_"))


def _translated_at(chain: list[BaseException]) -> Site | None:
    """The line that made the node which dynamo's exporter was translating."""
    for link in chain:
        for frame, _ in traceback.walk_tb(link.__traceback__):
            node = frame.f_locals.get("node")
            stack = node.stack_trace if isinstance(node, Node) else None
            places = re.findall(r'File "(.+)", line (\d+), in (\S+)', stack or "")
            for file, line, function in reversed(places):
                if is_users(file) and linecache.getline(file, int(line)).split()[:1] != ["def"]:
                    return Site(file, int(line), function)
    return None


def _fixed_at(text: str, watch: Watch) -> Site | None:
    if not re.search(_CAUSES[2][0], text):
        return None
    fixing = [s for s in watch.suspects if getattr(s.guard, "rel_op", None) == "=="]
    exact = [s for s in fixing if s.guard.lhs.is_Symbol]
    return next((suspect.site for suspect in (*exact, *fixing, *watch.suspects)), None)
