"""What can be shown from a function's source. A `Value` is only a likely guess, good for reporting.

Each function here errs on the side that leaves code alone.
"""

import ast
from collections.abc import Iterator

from exportable.codemod.analysis import vocabulary as words
from exportable.codemod.analysis.facts import Facts
from exportable.codemod.analysis.modules import last_name
from exportable.codemod.analysis.names import LAYER
from exportable.codemod.analysis.values import Kind

_DEPTH = 12
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.GeneratorExp)
_NOT_IN_TORCHSCRIPT = (ast.Lambda, ast.Try, ast.FunctionDef, ast.Yield, ast.NamedExpr, ast.Set)


def is_tensor(facts: Facts, node: ast.AST | None, depth: int = _DEPTH) -> bool:
    """Whether `node` is a tensor, and not a tuple of them, a list or a PackedSequence."""

    def known(part: ast.AST | None) -> bool:
        return depth > 0 and is_tensor(facts, part, depth - 1)

    match node:
        case ast.Name() if bindings := facts.bindings.get(node):
            return all(
                _used_as_tensor(facts, b, node) or known(facts.assigned(b)) for b in bindings
            )
        case ast.BinOp(left=a, right=b) | ast.Compare(a, [ast.Lt() | ast.Gt()], [b]):
            listed = Kind.SEQUENCE in (facts.value(a).kind, facts.value(b).kind)
            return not listed and (known(a) or known(b))
        case ast.UnaryOp(op=ast.USub() | ast.Invert()):
            return known(node.operand)
        case ast.Subscript():
            return ast.Slice in map(type, getattr(node.slice, "elts", ())) or known(node.value)
        case ast.Call():
            name, last = facts.qualified(node), last_name(node)
            if name == LAYER or last in words.ONLY_OF_TENSORS:
                return facts.value(node).kind is Kind.TENSOR and not facts.callees.get(node)
            if facts.value(node).kind is not Kind.TENSOR or last not in words.RETURN_A_TENSOR:
                return False
            return name.startswith("torch.") or known(getattr(node.func, "value", None))
    return False


def _used_as_tensor(facts: Facts, binding: ast.AST, node: ast.Name) -> bool:
    """Whether every path to `node` uses the variable as only a tensor can be."""
    here = facts.statement(node)
    enclosing = [here, *ancestors(facts, here)]
    for read in facts.reads.get(binding, ()):
        attribute = getattr(facts.parents.get(read), "attr", "")
        if attribute in words.ONLY_OF_TENSORS or attribute in ("shape", "ndim"):
            statement = facts.statement(read)
            around = [a for a in ancestors(facts, read) if isinstance(a, _CONDITIONAL)]
            block = _block_of(facts, statement)
            on_the_way = statement.lineno <= here.lineno and any(s in block for s in enclosing)
            if on_the_way and not around:
                return True
    return False


def _block_of(facts: Facts, statement: ast.stmt) -> list[ast.stmt]:
    fields = (field for _, field in ast.iter_fields(facts.parents[statement]))
    return next((f for f in fields if isinstance(f, list) and statement in f), [statement])


def ancestors(facts: Facts, node: ast.AST) -> Iterator[ast.AST]:
    while (parent := facts.parents.get(node)) is not None:
        yield (node := parent)


def is_number(facts: Facts, bindings: frozenset[ast.AST]) -> bool:
    """Whether a variable holds a number, which `+=` rebinds, and not a tensor, which it changes."""
    for binding in bindings:
        value = facts.value(binding)
        if isinstance(binding, ast.arg) and facts.function.entry:
            value = facts.function.arguments.get(binding.arg, value._replace(type=None))
        if value.kind is not Kind.NUMBER or not (value.type or value.data):
            return False
        made = facts.assigned(binding) or getattr(facts.parents.get(binding), "value", None)
        arms = [made.body, made.orelse] if isinstance(made, ast.IfExp) else []
        if any(facts.value(arm).kind is not Kind.NUMBER for arm in arms):
            return False
    return True


def sequence_type(facts: Facts, node: ast.AST | None, depth: int = _DEPTH) -> str | None:
    """Which it is: a `torch.Size` ("Size"), a list or a tuple ("plain"), or unknown (None)."""
    match node:
        case ast.List() | ast.Tuple() | ast.ListComp():
            return "plain"
        case ast.Attribute(attr="shape") | ast.Call(ast.Attribute(attr="size"), [], []):
            return "Size"
        case ast.Call():
            made = {"builtins.list": "plain", "builtins.tuple": "plain", "torch.Size": "Size"}
            return made.get(facts.qualified(node))
        case ast.Subscript(value=whole, slice=ast.Slice()) if depth:
            return sequence_type(facts, whole, depth - 1)
        case ast.BinOp(op=ast.Add()) if depth:
            types = {sequence_type(facts, part, depth - 1) for part in (node.left, node.right)}
            return "Size" if "Size" in types else None if None in types else "plain"
        case ast.Name() if depth:
            made_by = map(facts.assigned, facts.bindings.get(node, ()))
            types = {sequence_type(facts, part, depth - 1) for part in made_by}
            return types.pop() if len(types) == 1 else None
    return None


def has_effects(facts: Facts, node: ast.AST) -> bool:
    """Whether it may matter if `node` is evaluated once, twice or not at all, errors aside."""
    for part in ast.walk(node):
        if isinstance(part, (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)):
            return True
        if isinstance(part, ast.Call) and not _only_computes(facts, part):
            return True
    return False


def _only_computes(facts: Facts, call: ast.Call) -> bool:
    if is_random(facts, call) or _is_in_place(call):
        return False
    if callees := facts.callees.get(call):
        return all(
            function.facts is not None
            and function.facts is not facts
            and all(isinstance(s, (ast.Return, ast.Assign, ast.Expr)) for s in function.body)
            and not any(function.facts.callees.values())
            and not any(has_effects(function.facts, s) or _stores(s) for s in function.body)
            for function, _ in callees
        )
    package, _, last = facts.qualified(call).rpartition(".")
    if package == "builtins":
        return last in words.PURE_BUILTINS
    if package:
        return package.partition(".")[0] in ("exportable", "math", "numpy", "torch")
    receiver = facts.value(getattr(call.func, "value", None))
    if not isinstance(call.func, ast.Attribute) or receiver.refs:
        return False
    of_tensors = call.func.attr in words.TENSOR_ATTRIBUTES or call.func.attr == "item"
    return of_tensors or (receiver.tensorlike and call.func.attr not in words.CHANGE_CONTAINERS)


def _stores(statement: ast.stmt) -> bool:
    return any(
        isinstance(part, (ast.Attribute, ast.Subscript)) and isinstance(part.ctx, ast.Store)
        for part in ast.walk(statement)
    )


def is_random(facts: Facts, call: ast.Call) -> bool:
    name = facts.qualified(call) or last_name(call)
    return any(words.RANDOM.fullmatch(word) for word in name.split("."))


def _is_in_place(call: ast.Call) -> bool:
    name = last_name(call)
    flags = {k.arg for k in call.keywords if getattr(k.value, "value", True) is not False}
    return (name.endswith("_") and not name.endswith("__")) or bool(flags & {"inplace", "out"})


def is_written(facts: Facts, *nodes: ast.AST) -> bool:
    """Whether the function changes these tensors in place, under any name or through any view."""
    waiting, seen = list(nodes), set()
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        waiting += facts.reads.get(node, ())
        match parent := facts.parents.get(node):
            case ast.AugAssign() if node is parent.target:
                return True
            case ast.Subscript() | ast.Attribute() if node is parent.value:
                if not isinstance(parent.ctx, ast.Load):
                    return True
                if getattr(parent, "attr", "") not in ("shape", "size", "dtype", "device", "ndim"):
                    waiting.append(parent)
            case ast.Call():
                if _is_in_place(parent) and _is_subject(facts, parent, node):
                    return True
                if last_name(parent) not in words.COPIES:
                    waiting += [parent] * _is_subject(facts, parent, node)
            case ast.keyword(arg="out"):
                return True
            case ast.Assign() if node is parent.value:
                waiting += [n for t in parent.targets for n in getattr(t, "elts", [t])]
            case ast.AnnAssign() | ast.NamedExpr() | ast.For() | ast.comprehension():
                waiting.append(parent.target)
            case ast.Tuple() | ast.List() | ast.IfExp() if (
                facts.value(parent).kind is not Kind.OTHER
            ):
                waiting += [parent] * (not isinstance(getattr(parent, "ctx", 0), ast.Store))
    return False


def _is_subject(facts: Facts, call: ast.Call, node: ast.AST) -> bool:
    """Whether `node` is the `x` of `x.f(y)` or of `f(x, y)`."""
    receiver = getattr(call.func, "value", None)
    is_method = receiver is not None and facts.value(receiver).tensorlike
    return node is call.func or (call.args[:1] == [node] and not is_method)


def is_caught(facts: Facts, node: ast.AST) -> bool:
    """Whether an error at `node` may be caught in this function, and so is part of its result."""
    return any(
        getattr(outer, "handlers", None)
        or any(last_name(item.context_expr) == "suppress" for item in getattr(outer, "items", ()))
        for outer in ancestors(facts, node)
    )


def never_scripted(facts: Facts) -> bool:
    """Whether the function has syntax that TorchScript refuses."""
    function = facts.function
    if function.node.args.vararg or function.node.args.kwarg:
        return True
    return isinstance(function.node, ast.Lambda) or any(
        isinstance(node, _NOT_IN_TORCHSCRIPT) for node in facts.parents
    )
