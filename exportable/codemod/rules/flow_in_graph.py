import ast
import dataclasses

from exportable.codemod import blocks
from exportable.codemod.analysis.facts import UNBOUND
from exportable.codemod.flow.syntax import bound, walk
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules import loop_over_size
from exportable.codemod.rules._branches import is_decision
from exportable.codemod.rules._tests import condition
from exportable.codemod.site import Site, same
from exportable.codemod.text import Edit

#: These mean something else inside a nested function.
_BOUND_TO_SCOPE = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.NamedExpr)
_BOUND_TO_SCOPE += (ast.Await, ast.Global, ast.Nonlocal, ast.AnnAssign)  # type: ignore[assignment]


@rule(
    "EX603",
    "flow-in-graph",
    ast.If,
    ast.IfExp,
    ast.For,
    before="""
        state = x[:, 0]
        for t in range(x.shape[1]):
            state = torch.tanh(state + x[:, t])
        return state.mean(1) if x.shape[2] > 8 else state[:, 0]
    """,
    after="""
        state = x[:, 0]
        def turn(t):
            nonlocal state
            state = torch.tanh(state + x[:, t])
        ops.for_each(ops.steps(x.shape[1]), turn)
        return ops.cond(x.shape[2] > 8, lambda: state.mean(1), lambda: state[:, 0])
    """,
    remedy="Export inside `exportable.patched`, which does the same in memory.",
    safety="unsafe",
    on_request=True,
)
def _check(site: Site, node: ast.If | ast.IfExp | ast.For) -> Problem | None:
    """A branch or a loop can be written so that it always becomes an If or a Loop.

    `exportable.patched` does this in memory once an export has proved wrong without it. Written
    out, it saves that first export. It takes effect only inside `patched` or `export`, and is
    unsafe because TorchScript has no nested functions.
    """
    if isinstance(node, ast.For):
        found = loop_over_size.check.check(site, node)
        edits = _loop(site, node) if found else []
    else:
        edits = _branch(site, node) if is_decision(site, node) else []
    header = node.iter if isinstance(node, ast.For) else node.test
    message = f"what {site.quote(header)} decides can go into the graph"
    return Problem(header, message, edits, safe=False) if edits else None


# Unlike the other rules that run on request, it needs to know what a forward reaches.
check = dataclasses.replace(_check, whole_file=False)


def _can_nest(*nodes: ast.AST) -> bool:
    names = {part.id for part in walk(nodes, ()) if isinstance(part, ast.Name)}
    plain = not any(isinstance(part, _BOUND_TO_SCOPE) for part in walk(nodes))
    return plain and names.isdisjoint(("super", "locals", "vars"))


def _branch(site: Site, node: ast.If | ast.IfExp) -> list[Edit]:
    def choice(a: ast.expr, b: ast.expr) -> str | None:
        test = condition(site, node.test) if _can_nest(a, b) else None
        return test and f"{site.ops}.cond({test}, lambda: {site.text(a)}, lambda: {site.text(b)})"

    match node:
        case ast.IfExp():
            text = choice(node.body, node.orelse)
            return [site.replace(node, text)] if text else []
        case ast.If(body=[ast.Return(ast.expr() as a)], orelse=[ast.Return(ast.expr() as b)]):
            start = "return"
        case ast.If(body=[ast.Assign([one], a)], orelse=[ast.Assign([two], b)]) if same(one, two):
            start = f"{site.source.of(one)} ="
        case ast.If(body=[ast.Assign([ast.Name() as b], a)], orelse=[]) if _is_set(
            site, node, b.id
        ):
            start = f"{b.id} ="
        case _:
            return []
    text = choice(a, b)
    return blocks.replace_statement(site.source, node, [f"{start} {text}"]) if text else []


def _is_set(site: Site, node: ast.stmt, name: str) -> bool:
    variable = site.facts.before[node].get(name)
    return variable is not None and UNBOUND not in variable.bindings


def _loop(site: Site, node: ast.For) -> list[Edit]:
    source, indent, inner = site.source, site.source.indent(node), site.source.indent(node.body[0])
    if indent is None or not inner or node.orelse or not _can_nest(*node.body):
        return []
    is_range = isinstance(node.iter, ast.Call) and site.called(node.iter) == "range"
    if not isinstance(node.target, ast.Name) or not (is_range or site.facts.is_tensor(node.iter)):
        return []
    assigned, inside = bound(node.body) - {node.target.id}, set(ast.walk(node))
    carried = sorted(name for name in assigned if _is_set(site, node, name))
    for name in {*assigned, node.target.id} - {*carried}:  # these become the function's own
        if name in site.facts.before[node] or not set(site.facts.mentions(name)) <= inside:
            return []
    if any(isinstance(part, (ast.Lambda, ast.FunctionDef)) for part in walk(node.body)):
        return []  # each turn would give them variables of their own
    items, name = site.text(node.iter), site.fresh("turn")
    items = f"{site.ops}.steps{items[items.index('(') :]}" if is_range else items
    colon = source.text.index(":", source.end(node.iter))
    first, end = source.starts[source.line_at(colon)], source.line_end(node)
    declared = f"{inner}nonlocal {', '.join(carried)}{source.newline}" if carried else ""
    return [
        Edit(source.start(node), colon, f"def {name}({node.target.id})"),
        Edit(first, first, declared),
        Edit(end, end, f"{source.newline}{indent}{site.ops}.for_each({items}, {name})"),
    ]
