import ast

from exportable.codemod import blocks
from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.vocabulary import ELEMENTWISE
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._views import is_slice_of_tensor
from exportable.codemod.site import Site, argument
from exportable.codemod.text import Edit

_RESHAPES = ("squeeze", "unflatten", "unsqueeze", "view")
_FILLS = ("fill", "masked_fill", "zero")
#: Other functions may round otherwise on a copy, which is computed with vector instructions.
_EXACT = (*_FILLS, "abs", "add", "clamp", "clip", "mul", "neg", "relu", "sub")
_NOT_WRITES = ("detach_", "requires_grad_", "squeeze_", "unsqueeze_", "t_", "transpose_")


@rule(
    "EX401",
    "write-through-view",
    ast.Expr,
    ast.Assign,
    ast.AugAssign,
    before="""
        y = x * 2
        y[:, :2].clamp_(min=0)
        return y
    """,
    after="""
        y = x * 2
        y[:, :2] = y[:, :2].clone().clamp_(min=0)
        return y
    """,
    remedy="Assign the result to the slice: `y[:, :2] = ...`.",
    in_memory=False,
)
def check(site: Site, node: ast.Expr | ast.Assign | ast.AugAssign) -> Problem | None:
    """A tensor is changed in place through a view of it.

    The tracer does not see that the tensor has changed, and drops the write. Where the view has a
    name, the fix copies it back while tracing, so that all other names for either stay as they are.
    """
    view = _written(site, node)
    if view is None:
        return None
    message = f"the tracer does not see that this changes the tensor behind {site.quote(view)}"
    if isinstance(view, ast.Subscript) and isinstance(node, ast.Expr):
        if not is_slice_of_tensor(site, view) or site.operator(node.value)[0] == "copy_":
            return None
        start, end = site.source.start(node), site.source.end(view)
        edits = [Edit(start, start, f"{site.text(view)} = "), Edit(end, end, ".clone()")]
        simple = isinstance(view.value, ast.Name) and site.source.start(view) == start
        calls = [n for n in proofs.ancestors(site.facts, view) if isinstance(n, ast.Call)]
        if not (simple and _works_on_a_copy(site, view, calls)):
            return Problem(node, message)
        if not all(site.operator(call)[0].removesuffix("_") in _EXACT for call in calls):
            rest = site.source.text[end : site.source.end(node)]
            line = f"{site.text(view)} = {site.text(view)}.clone(){rest}"
            edits = blocks.put_ahead(site.source, node, site.while_tracing, [line])
        return Problem(node, message, edits)
    if not isinstance(view, ast.Name) or len(bindings := _origins(site, view)) != 1:
        return None
    made, base, write_back = _write_back(site, view.id, bindings.pop())
    if made is None or base is None or not _is_read_later(site, base, node):
        return None
    following = next((s for s in site.facts.before if s.lineno > (node.end_lineno or 0)), None)
    if isinstance(following, ast.If) and site.called(following.test) == "torch.jit.is_tracing":
        return None
    indent = site.source.indent(node)
    if indent is None or write_back is None or not site.facts.unchanged(made, node):
        return Problem(node, message)
    end, line = site.source.line_end(node), site.source.newline + indent
    text = f"{line}if {site.torch}.jit.is_tracing():{line}{blocks.indent_unit(indent)}{write_back}"
    return Problem(node, message, [Edit(end, end, text)])


def _works_on_a_copy(site: Site, view: ast.Subscript, calls: list[ast.Call]) -> bool:
    """Whether the chain of calls on `view` does the same to a copy of it."""
    names = [site.operator(call)[0].removesuffix("_") for call in calls]
    # A copy gets random numbers in another order, and a later argument may read the first result.
    later = [part for call in calls[1:] for part in (*call.args, *call.keywords)]
    return (
        all(name in ELEMENTWISE or name in _FILLS for name in names)
        and not any(site.value(n).tensorlike for part in later for n in ast.walk(part))
        and not proofs.has_effects(site.facts, view)
    )


def _written(site: Site, node: ast.stmt) -> ast.expr | None:
    """The tensor that a statement changes in place."""
    match node:
        case ast.Expr(value=ast.Call() as call):
            subject: ast.expr | None = call
            while (name := site.operator(subject)[0]).endswith("_") and name not in _NOT_WRITES:
                subject = site.operator(subject)[1]
            if getattr(argument(call, -1, "inplace"), "value", None) is True:
                return site.operator(call)[1]
            return None if subject is call else subject
        case ast.AugAssign(target=ast.Name() as target):
            return target
        case ast.AugAssign(target=ast.Subscript(value=owner)):
            return owner
        case ast.Assign(targets=[ast.Subscript(value=owner)]):
            return owner
    return None


def _origins(site: Site, name: ast.Name) -> set[ast.AST]:
    """The bindings of `name`, looking back through `name += ...`, which keeps the same tensor."""
    seen: set[ast.AST] = set()
    waiting = list(site.facts.bindings.get(name, ()))
    while waiting:
        if (binding := waiting.pop()) not in seen:
            seen.add(binding)
            waiting += site.facts.bindings.get(binding, ())
    return {binding for binding in seen if not isinstance(site.parent(binding), ast.AugAssign)}


def _write_back(
    site: Site, view: str, binding: ast.AST
) -> tuple[ast.expr | None, ast.Name | None, str | None]:
    """The expression that made a view, the tensor behind it, and a statement to copy it back."""
    made, group = site.facts.assigned(binding), site.parent(binding)
    if made is None and isinstance(group, ast.Tuple):
        made = site.facts.assigned(group)
    match made:
        case ast.Subscript(value=ast.Name() as whole) if is_slice_of_tensor(site, made):
            if site.facts.assigned(binding) and not proofs.has_effects(site.facts, made):
                return made, whole, f"{site.text(made)} = {view}"
    name, base, first = site.operator(made)
    if (
        not isinstance(base, ast.Name)
        or not isinstance(made, ast.Call)
        or not site.value(base).varies
    ):
        return None, None, None
    if name in _RESHAPES:
        return made, base, f"{base.id}[...] = {view}.clone().view_as({base.id})"
    if name in ("transpose", "t"):
        axes = ", ".join(map(site.text, made.args[first:]))
        return made, base, f"{base.id}[...] = {view}.clone().{name}({axes})"
    if name in ("chunk", "split", "unbind") and isinstance(group, ast.Tuple):
        axis = argument(made, first + (name != "unbind"), "dim")
        parts = ", ".join(map(site.text, group.elts))
        join = "stack" if name == "unbind" else "cat"
        joined = f"{site.torch}.{join}([{parts}], {site.text(axis) if axis else 0})"
        named_once = all(
            isinstance(part, ast.Name)
            and sum(
                isinstance(site.parent(m), (ast.Assign, ast.Tuple)) and isinstance(m.ctx, ast.Store)
                for m in site.facts.mentions(part.id)
            )
            == 1
            for part in group.elts
        )
        return made, base, f"{base.id}[...] = {joined}" if named_once else None
    return (
        (made, base, None)
        if name in ("flatten", "narrow", "permute", "select", "diagonal")
        else (None, None, None)
    )


def _is_read_later(site: Site, base: ast.Name, node: ast.stmt) -> bool:
    reads = (
        read for b in site.facts.bindings.get(base, ()) for read in site.facts.reads.get(b, ())
    )
    later = (read for read in reads if read.lineno > (node.end_lineno or 0))
    return any(
        getattr(site.parent(read), "attr", "") not in ("shape", "size", "dtype", "device")
        for read in later
    )
