"""Turn the test of an `if` into an expression that can be traced."""

import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.values import Kind
from exportable.codemod.analysis.vocabulary import ELEMENTWISE, OPS, REDUCTIONS, RETURN_MASKS
from exportable.codemod.rules._risks import Risk, risk
from exportable.codemod.site import ATOM, COMPARISON, Site, strength

_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.GtE: ">=", ast.Gt: ">", ast.LtE: "<="}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_PURE = ELEMENTWISE | REDUCTIONS | RETURN_MASKS | {"dim", "item", "numel", "size"}


def decided_by(site: Site, test: ast.expr) -> str | None:
    """What the outcome of `test` follows: "values", "sizes", or nothing that varies."""
    match test:
        case ast.BoolOp():
            found = {decided_by(site, part) for part in test.values}
            return "values" if "values" in found else "sizes" if "sizes" in found else None
        case ast.UnaryOp(op=ast.Not()):
            return decided_by(site, test.operand)
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[cache]):
            made = site.facts.definition(cache)
            if site.called(getattr(made, "orelse", made)) == OPS + "size_cache":
                return None
    value = site.value(test)
    is_variable = isinstance(test, (ast.Name, ast.Attribute, ast.Subscript))
    tensor = site.facts.is_tensor(test) and (value.mask or not is_variable)
    if value.varies and (value.kind is Kind.NUMBER or tensor):
        return "values" if value.data else "sizes"
    return None


def is_pure(site: Site, node: ast.expr) -> bool:
    """Whether evaluating `node` changes nothing, and costs little."""
    for part in ast.walk(node):
        if isinstance(part, ast.Call):
            name = site.called(part)
            of_numbers = site.value(part).kind in (Kind.NUMBER, Kind.SEQUENCE)
            library = bool(name) and of_numbers and not name.startswith("torch.")
            ours = name in (OPS + "branch", OPS + "select")
            if not (library or ours or site.operator(part)[0] in _PURE):
                return False
    return not proofs.has_effects(site.facts, node)


def condition(site: Site, test: ast.expr, negated: bool = False) -> str | None:
    """`test`, or its opposite, with no `and`, `or` or `not`. None if it can't be written so."""
    found = _condition(site, test, negated) if is_pure(site, test) else None
    return found and found[0]


def _condition(site: Site, test: ast.expr, negated: bool) -> tuple[str, int] | None:
    value = site.value(test)
    match test:
        case ast.UnaryOp(op=ast.Not()):
            return _condition(site, test.operand, not negated)
        case ast.BoolOp():
            return _combined(site, test, negated)
        case ast.Compare():
            operands = [test.left, *test.comparators]
            pairs = zip(operands, test.ops, operands[1:], strict=False)
            if len(operands) > 2 and risk(site, test, *operands[2:]) > Risk.SETTINGS:
                return None
            parts = [_comparison(site, *pair, negated) for pair in pairs]
            return parts[0] if len(parts) == 1 else _joined(parts, either=negated)
        case ast.Name() if _was_decided(site, test):
            made, at = site.facts.definition(test), site.facts.statement(test)
            if made is None or not (site.facts.unchanged(made, at) and is_pure(site, made)):
                return None
            return _condition(site, made, negated)
        case ast.Call(args=[arg]) if site.called(test) in ("any", "all"):
            if not isinstance(getattr(arg, "elt", arg), (ast.Compare, ast.Name, ast.BinOp)):
                return None
            text = f"{site.ops}.evaluate({site.called(test)}, {site.text(arg)})"
        case _ if value.type == "bool" or value.mask:
            if site.operator(test)[0] in ("equal", "allclose") or site.called(test) == "bool":
                return None
            if not negated:
                return site.text(test), strength(test)
            text = site.text(test)
        case _:
            return f"{site.text(test, COMPARISON + 1)} {'==' if negated else '!='} 0", COMPARISON
    return (f"{site.ops}.select({text}, False, True)" if negated else text), ATOM


def _combined(site: Site, test: ast.BoolOp, negated: bool) -> tuple[str, int] | None:
    """Settings at the start keep their `and` or `or`, which never tests its last operand."""
    either = isinstance(test.op, ast.Or) != negated
    first = next((i for i, part in enumerate(test.values) if decided_by(site, part)), 0)
    fixed, rest = test.values[:first], test.values[first:]
    if not all(decided_by(site, part) or _is_plain(site, part) for part in rest):
        return None
    # All of the rest are now evaluated, so none may be there to guard another.
    if len({decided_by(site, part) for part in rest} - {None}) > 1:
        return None
    if any(risk(site, a, b) > Risk.SETTINGS for i, a in enumerate(rest) for b in rest[i + 1 :]):
        return None
    parts = [_condition(site, part, negated) for part in rest]
    found = parts[0] if len(parts) == 1 else _joined(parts, either)
    if found is None or not fixed:
        return found
    texts = ["not " * negated + site.text(part, 2) for part in fixed]
    last = found[0] if found[1] > 1 else f"({found[0]})"
    return (" or " if either else " and ").join([*texts, last]), 1


def _was_decided(site: Site, name: ast.Name) -> bool:
    """Whether Python has already branched to compute `name`, as in `padded = a > 0 or b > 0`."""
    for binding in site.facts.bindings.get(name, ()):
        for part in ast.walk(site.facts.assigned(binding) or ast.Pass()):
            match part:
                case ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Compare(ops=[_, _, *_]):
                    if decided_by(site, part):
                        return True
                case ast.Compare(left=left) if site.value(left).kind is Kind.SEQUENCE:
                    if decided_by(site, part):
                        return True
    return False


def _comparison(
    site: Site, left: ast.expr, op: ast.cmpop, right: ast.expr, negated: bool
) -> tuple[str, int] | None:
    symbol, values = _SYMBOLS.get(type(op)), (site.value(left), site.value(right))
    if symbol is None:
        return None
    if any(value.kind is Kind.SEQUENCE for value in values):
        if symbol not in ("==", "!="):
            return None
        text = f"{site.ops}.differs({site.text(left)}, {site.text(right)})"
        negated ^= symbol == "=="
    else:
        a, b = site.text(left, COMPARISON + 1), site.text(right, COMPARISON + 1)
        if not (negated and any(value.data for value in values)):  # where there may be a NaN
            return f"{a} {_OPPOSITES[symbol] if negated else symbol} {b}", COMPARISON
        text = f"{a} {symbol} {b}"
    return (f"{site.ops}.select({text}, False, True)" if negated else text), ATOM


def _joined(parts: list[tuple[str, int] | None], either: bool) -> tuple[str, int] | None:
    if None in parts:
        return None
    texts = (text if binds == ATOM else f"({text})" for text, binds in filter(None, parts))
    return (" | " if either else " & ").join(texts), COMPARISON + 1


def _is_plain(site: Site, test: ast.expr) -> bool:
    """A comparison of two numbers that don't vary."""
    operands = [test.left, *test.comparators] if isinstance(test, ast.Compare) else [test]
    return all(site.value(operand).kind is Kind.NUMBER for operand in operands)
