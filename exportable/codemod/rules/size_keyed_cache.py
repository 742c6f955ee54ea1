import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, same, strength
from exportable.codemod.text import Edit


@rule(
    "EX202",
    "size-keyed-cache",
    ast.If,
    before="""
        if self.ramp is None or self.ramp.shape[0] != x.shape[3]:
            self.ramp = torch.arange(x.shape[3])
        return x + self.ramp
    """,
    after="""
        if ops.is_tracing() or self.ramp is None or self.ramp.shape[0] != x.shape[3]:
            self.ramp = torch.arange(x.shape[3])
        return x + self.ramp
    """,
    remedy="Rebuild it every time while `ops.is_tracing()`.",
)
def check(site: Site, node: ast.If) -> Problem | None:
    """A tensor is kept on the module, and rebuilt when the size changes.

    If the model has run before the export, the graph holds the cached tensor as a constant, and
    fits one size. The fix rebuilds it while tracing. A dict keyed by sizes gets `ops.size_cache`.
    A cache that only grows has a safe fix if the size only says how long its table is.
    """
    if not decided_by(site, node.test):
        return None
    message = "the graph keeps what was cached for one size"
    match node.test:
        case ast.Compare(ops=[ast.NotIn() | ast.In()], comparators=[ast.Attribute() as cache]):
            stores = [
                t for t in _targets(node) if isinstance(t, ast.Subscript) and same(t.value, cache)
            ]
            if stores:
                return Problem(node.test, message, _bypass(site, node, cache, node.test.left))
    tested = {ast.unparse(n) for n in ast.walk(node.test) if isinstance(n, ast.Attribute)}
    if _returns_early(site, node, tested):
        bracket = strength(node.test) < 2
        guard = f"not {site.ops}.is_tracing() and {'(' * bracket}"
        return Problem(node.test, message, site.wrap(node.test, guard, ")" * bracket))
    if node.orelse or not tested & _attributes_set(site, node.body):
        return None
    if decided_by(site, node.test) != "sizes":
        return None
    grows = any(isinstance(n, (ast.Gt, ast.Lt, ast.GtE, ast.LtE)) for n in ast.walk(node.test))
    bracket = isinstance(node.test, ast.IfExp)
    edits = site.wrap(node.test, f"{site.ops}.is_tracing() or {'(' * bracket}", ")" * bracket)
    return Problem(node.test, message, edits, not grows or _only_sets_length(site, node))


def _returns_early(site: Site, node: ast.If, tested: set[str]) -> bool:
    """As in `if self.grid.shape == shape: return self.grid`, before the lines that rebuild it."""
    match node:
        case ast.If(body=[ast.Return(value=ast.Attribute() as cached)], orelse=[]):
            later = [s for s in site.facts.function.body if s.lineno > node.lineno]
            ordered = (ast.Gt, ast.Lt, ast.GtE, ast.LtE)
            return (
                ast.unparse(cached) in tested & _attributes_set(site, later)
                and decided_by(site, node.test) == "sizes"
                and not any(isinstance(part, ordered) for part in ast.walk(node.test))
            )
    return False


def _targets(node: ast.AST) -> list[ast.AST]:
    return [part for part in ast.walk(node) if isinstance(getattr(part, "ctx", None), ast.Store)]


def _attributes_set(site: Site, body: list[ast.stmt]) -> set[str]:
    """By these statements, or by the methods that they call."""
    calls = [n for statement in body for n in ast.walk(statement) if isinstance(n, ast.Call)]
    methods = [f.node for call in calls for f, _ in site.facts.callees.get(call, ()) if f.owner]
    targets = [target for node in (*body, *methods) for target in _targets(node)]
    found = {ast.unparse(t.value if isinstance(t, ast.Subscript) else t) for t in targets}
    for call in calls:
        if getattr(call.func, "attr", "") == "register_buffer":
            found.add(f"self.{getattr(call.args[0], 'value', '')}" if call.args else "")
    return found


def _only_sets_length(site: Site, node: ast.If) -> bool:
    """Whether a longer table starts with the shorter one."""
    for part in (part for statement in node.body for part in ast.walk(statement)):
        if isinstance(part, ast.Name) and site.value(part).varying_number:
            parent = site.parent(part)
            is_length = site.operator(parent)[0] in ("arange", "zeros", "ones", "empty")
            if not (is_length or isinstance(parent, ast.Assign)):
                return False
    return True


def _bypass(site: Site, node: ast.If, cache: ast.Attribute, key: ast.expr) -> list[Edit]:
    facts, indent = site.facts, site.source.indent(node)
    mentions = [n for n in facts.parents if isinstance(n, ast.Attribute) and same(n, cache)]
    # The stand-in tells traced sizes apart by identity, so each lookup must use the same objects.
    named = all(isinstance(n, (ast.Name, ast.Attribute)) for n in getattr(key, "elts", [key]))
    block = set(ast.walk(facts.parents[node]))
    for mention in mentions:
        parent = facts.parents[mention]
        indexed = isinstance(parent, ast.Subscript) and same(parent.slice, key)
        if (
            not (indexed or parent is node.test)
            or mention.lineno < node.lineno
            or mention not in block
        ):
            return []
    if not named or indent is None or site.source.of(node).startswith("elif"):
        return []
    holder = vars(facts.parents[node])
    if node not in holder.get("body", ()) or holder.get("orelse"):
        return []
    name, start = site.fresh("cache"), site.source.start(node)
    line = f"{name} = {site.ops}.size_cache({site.text(cache)}){site.source.newline}{indent}"
    return [Edit(start, start, line), *(site.replace(mention, name) for mention in mentions)]
