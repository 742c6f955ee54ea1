import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import ATOM, OPERATORS, UNARY, Site, argument, strength
from exportable.codemod.text import Edit

_FUNCTIONS = {
    name: name
    for name in "abs ceil cos exp expm1 floor log log1p log2 sign sin sqrt square tanh".split()  # noqa: SIM905
} | {"absolute": "abs", "copy": "clone"}
_REDUCTIONS = {"max": "amax", "amax": "amax", "min": "amin", "amin": "amin"}
_REDUCTIONS |= {name: name for name in ("mean", "std", "sum", "var")}
_BACK = ("torch.from_numpy", "torch.as_tensor", "torch.tensor")


@rule(
    "EX303",
    "numpy-round-trip",
    ast.Call,
    calls=["array", "asarray", "numpy"],
    before="""
        peak = np.abs(x.detach().numpy()).max(axis=(2, 3), keepdims=True)
        return x / torch.from_numpy(peak)
    """,
    after="""
        peak = x.detach().abs().amax(dim=(2, 3), keepdim=True)
        return x / peak
    """,
    remedy="Do the same with torch operators.",
    safety="unsafe",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A tensor goes through numpy.

    The tracer stores what comes back as a constant. There is a fix if all that is done to the
    array is arithmetic, slicing, clipping and common reductions. It is unsafe because torch sums
    in another order and promotes integers differently; exports get it in memory.
    """
    source = _converted(site, node)
    if source is None or not site.value(source).varies:
        return None
    try:
        edits = _translate_all(site)
    except _UntranslatableError:
        edits = []
    message = f"what is computed from {site.quote(node)} is a constant to the tracer"
    return Problem(node, message, edits, safe=False, in_memory=True)


class _UntranslatableError(Exception):
    pass


def _converted(site: Site, node: ast.AST) -> ast.expr | None:
    """The tensor that `node` turns into an array."""
    name, subject, _ = site.operator(node)
    if isinstance(node, ast.Call) and site.called(node) in ("numpy.asarray", "numpy.array"):
        subject = node.args[0] if len(node.args) == 1 and not node.keywords else None
        return subject if subject and site.facts.is_tensor(subject) else None
    return subject if name == "numpy" and site.value(subject).tensorlike else None


def _is_array(site: Site, node: ast.AST | None) -> bool:
    return site.value(node).kind is Kind.ARRAY and site.value(node).varies


def _translate_all(site: Site) -> list[Edit]:
    """Rewrite every array in the function, or none."""
    edits: list[Edit] = []
    for node in site.facts.values:
        if not _is_array(site, node) or isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(site.parent(node), ast.AugAssign) and _is_array(site, node):
                raise _UntranslatableError
            continue
        parent = site.parent(node)
        outer = site.parent(parent) if isinstance(parent, (ast.Attribute, ast.keyword)) else parent
        if _is_array(site, outer) or _is_array(site, parent):
            continue
        if not isinstance(node, ast.expr):
            raise _UntranslatableError  # a parameter
        if isinstance(parent, ast.Assign) and all(isinstance(t, ast.Name) for t in parent.targets):
            edits.append(site.replace(node, *_translate(site, node)))
        elif (
            isinstance(parent, ast.Call) and site.called(parent) in _BACK and parent.args == [node]
        ):
            text, binds = _translate(site, node)
            if parent.keywords:
                options = ", ".join(map(site.text, parent.keywords))
                text, binds = f"{_bracketed((text, binds), ATOM)}.to({options})", ATOM
            edits.append(site.replace(parent, text, binds))
        else:
            raise _UntranslatableError
    if any(a is not b and a.touches(b) for a in edits for b in edits):
        raise _UntranslatableError
    return edits


def _bracketed(translated: tuple[str, int], at_least: int) -> str:
    return translated[0] if translated[1] >= at_least else f"({translated[0]})"


def _translate(site: Site, node: ast.expr) -> tuple[str, int]:
    if not _is_array(site, node):
        if site.value(node).kind is not Kind.NUMBER:
            raise _UntranslatableError
        return site.text(node), strength(node)
    if source := _converted(site, node):
        return site.text(source), strength(source)
    match node:
        case ast.Name():
            return node.id, ATOM
        case ast.UnaryOp(op=ast.USub()):
            return f"-{_bracketed(_translate(site, node.operand), UNARY)}", UNARY
        case ast.BinOp():
            symbol, binds = OPERATORS[type(node.op)]
            left = _bracketed(_translate(site, node.left), binds + isinstance(node.op, ast.Pow))
            return f"{left} {symbol} {_bracketed(_translate(site, node.right), binds + 1)}", binds
        case ast.Subscript() if not any(
            _is_array(site, part) or getattr(part, "step", None) for part in ast.walk(node.slice)
        ):
            owner = _bracketed(_translate(site, node.value), ATOM)
            return f"{owner}[{site.source.of(node.slice)}]", ATOM
        case ast.Call():
            return _call(site, node), ATOM
    raise _UntranslatableError


def _call(site: Site, node: ast.Call) -> str:
    name, subject, first = site.operator(node)
    if site.called(node).startswith("numpy.") and node.args:
        name, subject, first = site.called(node).removeprefix("numpy."), node.args[0], 1
    if subject is None or not _is_array(site, subject):
        raise _UntranslatableError
    tensor, rest = _bracketed(_translate(site, subject), ATOM), node.args[first:]
    keywords = {keyword.arg for keyword in node.keywords}
    if name in _FUNCTIONS and not rest and not keywords:
        return f"{tensor}.{_FUNCTIONS[name]}()"
    if name in _REDUCTIONS and len(rest) < 2 and keywords <= {"axis", "keepdims"}:
        given = {"dim": argument(node, first, "axis"), "keepdim": argument(node, -1, "keepdims")}
        options = [f"{key}={site.text(value)}" for key, value in given.items() if value]
        if given["dim"] is None and options:
            options.insert(0, f"dim=tuple(range({tensor}.ndim))")
        options += ["correction=0"] * (name in ("std", "var"))
        function = _REDUCTIONS[name] if options else _REDUCTIONS[name].removeprefix("a")
        return f"{tensor}.{function}({', '.join(options)})"
    if not keywords and len(rest) == (2 if name == "clip" else 1):
        texts = ["None" if site.source.of(arg) == "None" else None for arg in rest]
        if name == "astype" and site.facts.qualified(rest[0]) in ("numpy.float32", "numpy.float64"):
            return f"{tensor}.{'float' if site.source.of(rest[0]).endswith('32') else 'double'}()"
        bounds = ", ".join(
            text or _translate(site, arg)[0] for text, arg in zip(texts, rest, strict=True)
        )
        if name in ("clip", "maximum", "minimum"):
            return f"{tensor}.clamp({'max=' * (name == 'minimum')}{bounds})"
    raise _UntranslatableError
