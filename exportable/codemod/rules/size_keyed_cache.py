import ast
import dataclasses

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.facts import integer
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules import _caches as caches
from exportable.codemod.rules._branches import rest_after_return
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, same
from exportable.codemod.text import Edit

_MESSAGE = "the graph keeps what was cached for one size"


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

    It has to be plain that rebuilding gives what was kept: the tensor follows from sizes and
    settings alone, nothing else writes to it, and the constructor leaves it empty or builds it the
    same way. A cache that only grows has a safe fix if the size only says how long its table is,
    and the table is only read up to that size.
    """
    if decided_by(site, node.test) != "sizes" or proofs.has_effects(site.facts, node.test):
        return None
    if not caches.attributes_in(node.test):
        return None
    match node.test:
        case ast.Compare(key, [ast.NotIn() | ast.In()], [ast.Attribute() as cache]):
            return _keyed(site, node, cache, key)
    rest = rest_after_return(site, node) if len(node.body) == 1 else []
    if node.orelse and not rest:
        return None
    build, test = caches.Build(site, rest or node.body), node.test
    if not rest and isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        *settings, test = test.values  # as in `if self.rotary and width != self.width:`
        if any(
            decided_by(site, s) or caches.attributes_in(s) & set(build.stores) for s in settings
        ):
            return None
    stale = _Staleness(site, set(build.stores))
    if not (build.repeatable and stale.read(test, not rest) and _is_cache(node, build, stale)):
        return None
    if rest and not _returns_the_same(node, rest, build):
        return None
    safe = not stale.needed or (build.starts_with_shorter() and _read_up_to(node, build, stale))
    return Problem(node.test, _MESSAGE, site.guarded(test, not rest), safe)


@dataclasses.dataclass
class _Staleness:
    """A test that says whether what is kept is missing, made for another size, or too short."""

    site: Site
    kept: set[str]
    #: The attributes that it asks about.
    keys: set[str] = dataclasses.field(default_factory=set)
    #: The sizes that a growing table has to reach.
    needed: list[ast.expr] = dataclasses.field(default_factory=list)

    def read(self, test: ast.expr, when: bool) -> bool:
        """Whether `test` is such a test, with the outcome `when` for a stale cache."""
        match test:
            case ast.UnaryOp(op=ast.Not()):
                return self.read(test.operand, not when)
            case ast.BoolOp():
                any_part = isinstance(test.op, ast.Or) == when
                return any_part and all([self.read(part, when) for part in test.values])  # noqa: C419
        asked = caches.attributes_in(test) & self.kept
        self.keys |= asked
        match test:
            case _ if not asked:
                return not decided_by(self.site, test)  # such as `self.training or ...`
            case ast.Call():
                return self.site.called(test) == "hasattr" and not when
            case ast.Compare(ops=[ast.Is() | ast.NotEq()]):
                return when
            case ast.Compare(ops=[ast.IsNot() | ast.Eq()]):
                return not when
            case ast.Compare(left, [ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as op], [right]):
                larger = isinstance(op, (ast.Gt, ast.GtE)) == when
                self.needed.append(left if larger else right)
                return not caches.attributes_in(self.needed[-1]) & self.kept
        return False


def _is_cache(node: ast.If, build: caches.Build, stale: _Staleness) -> bool:
    facts = build.site.facts
    inside = {part.node for part in build.parts}
    for part in build.parts:  # a variable that it sets would now be set every time
        if part.facts is facts and not set(facts.reads.get(part.node, ())) <= inside:
            return False
    first = {}
    for name in build.stores:
        if (found := caches.first_values(build.outside(name, node.test))) is None:
            return False
        first[name] = [value for mention in found for value in caches.first_built(mention)]
    if any(first[key] and all(map(caches.is_placeholder, first[key])) for key in stale.keys):
        return True
    return bool(stale.keys) and all(
        caches.built_alike(store.facts, store.given, value)
        for name, values in first.items()
        for value in values
        for store in build.stores[name]
    )


def _returns_the_same(node: ast.If, rest: list[ast.stmt], build: caches.Build) -> bool:
    """Whether the lines after `return self.grid` end by returning what they keep."""
    early, last = getattr(node.body[0], "value", None), getattr(rest[-1], "value", None)
    if not isinstance(rest[-1], ast.Return) or early is None:
        return False
    stores = build.stores.get(caches.own_attribute(early) or "", [])
    return same(early, last) or (
        isinstance(last, ast.Name) and any(same(store.given, last) for store in stores)
    )


def _read_up_to(node: ast.If, build: caches.Build, stale: _Staleness) -> bool:
    """Whether a table that is just as long as the test asks for will do."""
    facts = build.site.facts
    ends = {caches.spelling(facts, size) for size in stale.needed}
    for name in build.stores:
        for mention in build.outside(name, node.test):
            user, read = mention.facts.parents[mention.node], mention.node
            if mention.sets or getattr(user, "attr", "") in ("device", "dtype"):
                continue
            if mention.facts.function.name == "__init__":
                continue
            if caches.unmoved(call := mention.facts.parents.get(user)) is read and call:
                user = mention.facts.parents[call]
                if isinstance(user, ast.Assign) and caches.own_attribute(user.targets[0]) == name:
                    continue
            if mention.facts is not facts or not isinstance(user, ast.Subscript):
                return False
            parts = getattr(user.slice, "elts", [user.slice])
            cuts = [part for part in parts if getattr(part, "upper", None)]
            if not cuts or any(caches.spelling(facts, cut.upper) not in ends for cut in cuts):
                return False
            for part in parts:
                start = part.lower if isinstance(part, ast.Slice) else None
                if isinstance(start, ast.UnaryOp) or (integer(part) or 0) < 0:
                    return False
    return True


def _keyed(site: Site, node: ast.If, cache: ast.Attribute, key: ast.expr) -> Problem | None:
    """`if key not in self.cache:`, with the lines that fill it in either arm or after a return."""
    name = caches.own_attribute(cache)
    missing = isinstance(node.test, ast.Compare) and isinstance(node.test.ops[0], ast.NotIn)
    build = caches.Build(
        site, node.body if missing else node.orelse or rest_after_return(site, node)
    )
    filled = [
        part
        for _, part in build.parts
        if isinstance(part, ast.Subscript)
        and isinstance(part.ctx, ast.Store)
        and same(part.value, cache)
    ]
    if name is None or not filled or not build.repeatable or set(build.stores) - {name}:
        return None
    first = caches.first_values(build.outside(name, node.test))
    if not first or not all(caches.is_placeholder(mention.given) for mention in first):
        return None
    return Problem(node.test, _MESSAGE, _bypass(site, node, cache, key))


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
    stand_in = f"{site.ops}.size_cache({site.text(cache)})"
    if site.may_be_scripted and site.value(key).item is None:  # TorchScript has no tuples as keys
        stand_in = f"{site.text(cache)} if {site.torch}.jit.is_scripting() else {stand_in}"
    line = f"{name} = {stand_in}{site.source.newline}{indent}"
    return [Edit(start, start, line), *(site.replace(mention, name) for mention in mentions)]
