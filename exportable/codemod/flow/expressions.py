"""Conditions, comprehensions and what loops run over, as calls of `exportable.ops.flow`."""

import ast
import copy
import itertools
from typing import Any

from exportable.codemod.flow.syntax import at, bound, deferred, helper, loaded, name, walk

#: Calls that may be given a list of varying length, or sizes, wherever they stand.
_ANYWHERE = {"item", "len", "length", "list", "max", "min", "sum", "tuple"}
#: Calls that matter only on the way to a condition, or to what a loop runs over.
_DECISIVE = {"chunk", "enumerate", "map", "range", "reversed", "split", "unbind", "zip"}
_DECISIVE |= {"allclose", "bool", "ceil", "equal", "float", "floor", "int", "round", "tolist"}
_ABOUT_TYPES = {"callable", "hasattr", "isinstance", "issubclass", "is_tensor", "is_tracing"}
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.In: "in", ast.NotIn: "not in"}
_OF_NUMBERS = {"ceil", "float", "floor", "int", "round", "sqrt"}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}


def called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", "")


def is_conversion(node: ast.AST) -> bool:
    """Whether this is a call such as `int(n)` or `math.ceil(n)`, which would freeze a size."""
    match node:
        case ast.Call(ast.Name() | ast.Attribute(value=ast.Name(id="math")), [argument], []):
            return called(node) in _OF_NUMBERS and not isinstance(argument, ast.Starred)
    return False


def _widened(node: ast.expr, call: ast.Call) -> ast.expr:
    """The arithmetic in `call`, done as Python does it. The exporters would use float32."""
    if not isinstance(node, ast.BinOp) or type(node.op) not in _ARITHMETIC:
        return node
    operands = (_widened(part, call) for part in (node.left, node.right))
    return at(call, helper("arithmetic", ast.Constant(_ARITHMETIC[type(node.op)]), *operands))


def is_settled(test: ast.expr) -> bool:
    """Whether its very form shows that a test follows neither sizes nor values."""
    match test:
        case ast.BoolOp():
            return all(map(is_settled, test.values))
        case ast.UnaryOp(op=ast.Not()):
            return is_settled(test.operand)
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.Attribute(attr="training"):
            return True
        case ast.Compare():
            operands = (test.left, *test.comparators)
            return any(isinstance(n, ast.Constant) and isinstance(n.value, str) for n in operands)
    return isinstance(test, ast.Constant) or called(test) in _ABOUT_TYPES


def can_defer(*nodes: ast.AST) -> bool:
    """Whether these mean the same inside a lambda."""
    return not any(isinstance(node, ast.NamedExpr) for node in walk(nodes))


def _is_harmless(node: ast.expr) -> bool:
    """Whether evaluating `node` can neither fail nor cost much: arithmetic on names and sizes."""
    match node:
        case ast.Name() | ast.Constant():
            return True
        case ast.Attribute():
            return _is_harmless(node.value)
        case ast.Subscript(value=ast.Attribute(attr="shape")):
            return _is_harmless(node.value)
        case ast.Call(func=ast.Attribute(attr="size" | "numel" | "dim") as method):
            return _is_harmless(method)
        case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod()):
            return isinstance(node.right, (ast.Constant, ast.Attribute)) and _is_harmless(node.left)
        case ast.BinOp() | ast.BoolOp() | ast.Compare() | ast.UnaryOp() | ast.Tuple():
            parts = (n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr))
            return all(map(_is_harmless, parts))
    return False


class Expressions(ast.NodeTransformer):
    """For the body of one function. It leaves the statements themselves as they are."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self._names = (f"item_{n}_in_flow_" for n in itertools.count())
        tests = [n.test for n in walk(body) if isinstance(n, (ast.If, ast.While, ast.IfExp))]
        sources = [n.iter for n in walk(body) if isinstance(n, (ast.For, ast.comprehension))]
        #: The variables that are tested as they are, and those that feed a test or a loop.
        self._tested = {n.id for test in tests for n in _operands(test) if isinstance(n, ast.Name)}
        self._feeding = loaded([*tests, *sources])
        assignments = [node for node in walk(body) if isinstance(node, ast.Assign)]
        for _ in range(3):
            self._feeding |= loaded(a.value for a in assignments if self._feeds(a))
        self._decisive = False

    def _feeds(self, node: ast.Assign) -> bool:
        return not self._feeding.isdisjoint(bound(node.targets))

    def decisive(self, node: ast.expr) -> Any:
        before, self._decisive = self._decisive, True
        result, self._decisive = self.visit(node), before
        return result

    def condition(self, test: ast.expr) -> ast.expr:
        """An expression with the truth of `test`, which Python does not decide on the way."""
        if is_settled(test) or not can_defer(test):
            return self.decisive(test)  # type: ignore[no-any-return]
        match test:
            case ast.UnaryOp(op=ast.Not()):
                return at(test, helper("is_false", self.condition(test.operand)))
            case ast.BoolOp():
                harmless = ast.Constant(all(map(_is_harmless, test.values[1:])))
                parts = (deferred(self.condition(part)) for part in test.values)
                function = "all_of" if isinstance(test.op, ast.And) else "any_of"
                return at(test, helper(function, *parts, harmless=harmless))
            case ast.Compare(ops=[_, _, *_]) if all(map(_is_harmless, test.comparators[:-1])):
                left = [test.left, *map(copy.deepcopy, test.comparators[:-1])]
                pairs = zip(left, test.ops, test.comparators, strict=True)
                links: list[ast.expr] = [ast.Compare(a, [op], [b]) for a, op, b in pairs]
                return self.condition(at(test, ast.BoolOp(ast.And(), links)))
            case ast.Compare(comparators=[ast.Constant()]):
                pass
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in _SYMBOLS:
                a, b = self.decisive(test.left), self.decisive(right)
                return at(test, helper("compared", a, ast.Constant(_SYMBOLS[type(op)]), b))
            case ast.Call(func=ast.Name(id="any" | "all"), args=[parts], keywords=[]):
                if isinstance(parts, (ast.GeneratorExp, ast.ListComp)):
                    parts.elt = self.condition(parts.elt)
                return at(test, helper("quantified", test.func, parts))
        return self.decisive(test)  # type: ignore[no-any-return]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_condition = all(isinstance(n, (ast.Compare, ast.Call)) for n in _operands(node.value))
        compound = not isinstance(node.value, ast.Call) or called(node.value) in ("any", "all")
        is_condition &= not isinstance(node.value, ast.BoolOp) or _compares(node.value)
        if is_condition and compound and not self._tested.isdisjoint(bound(node.targets)):
            node.value = self.condition(node.value)
            return node
        node.value = self.decisive(node.value) if self._feeds(node) else self.visit(node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if is_settled(node.test) or not can_defer(node):
            return self.generic_visit(node)
        arms = (deferred(self.visit(arm)) for arm in (node.body, node.orelse))
        return at(node.test, helper("branch", self.condition(node.test), *arms))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = called(node)
        match node:
            case ast.Call(ast.Name("zip"), [ast.Starred(items)], [] | [ast.keyword("strict")]):
                if isinstance(items, ast.GeneratorExp):
                    items = at(items, ast.ListComp(items.elt, items.generators))
                call = helper("unzipped", node.func, self.decisive(items))
                call.keywords = node.keywords
                return at(node, call)
        if function in ("list", "sum", "tuple") and isinstance(node.func, ast.Name):
            match node.args:
                case [ast.GeneratorExp() as inner, *_]:
                    node.args[0] = at(inner, ast.ListComp(inner.elt, inner.generators))
        if function in ("list", "sum", "tuple") and node.args:
            node.args[0] = self.decisive(node.args[0])
            node.args[1:] = [self.visit(argument) for argument in node.args[1:]]
            node.func = self.visit(node.func)
        else:
            self.generic_visit(node)
        if is_conversion(node) and not (self._decisive and function in _DECISIVE):
            return at(node, helper("converted", node.func, _widened(node.args[0], node)))
        anywhere = function in _ANYWHERE and (
            isinstance(node.func, ast.Name) or function in ("item", "length")
        )
        if anywhere or (self._decisive and function in _DECISIVE):
            call = helper("lazily", node.func, *node.args)
            call.keywords = node.keywords
            return at(node, call)
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        match node.elts:
            case [ast.Starred(value=first), *rest] if isinstance(node.ctx, ast.Load):
                start = helper(
                    "lazily",
                    ast.Attribute(ast.List([], ast.Load()), "__class__", ast.Load()),
                    first,
                )
                return at(node, ast.BinOp(start, ast.Add(), ast.List(rest, ast.Load())))
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not can_defer(node):
            return node
        holder = next(self._names)
        append = ast.Attribute(
            ast.Attribute(name(holder), "items", ast.Load()), "append", ast.Load()
        )
        step: ast.expr = ast.Call(append, [self.visit(node.elt)], [])
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                step = at(test, helper("branch", self.condition(test), deferred(step)))
            item, source = next(self._names), self.decisive(clause.iter)
            once = ast.comprehension(clause.target, ast.List([name(item)], ast.Load()), [], 0)
            step = ast.Subscript(ast.ListComp(step, [once]), ast.Constant(0), ast.Load())
            if clause is node.generators[0]:
                step = at(clause.iter, helper("collect", source, deferred(step, holder, item)))
            else:
                step = at(clause.iter, helper("for_each", source, deferred(step, item)))
        return step

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef  # type: ignore[assignment]


def _operands(test: ast.expr) -> list[ast.expr]:
    match test:
        case ast.BoolOp():
            return [operand for value in test.values for operand in _operands(value)]
        case ast.UnaryOp(op=ast.Not()):
            return _operands(test.operand)
    return [test]


def _compares(test: ast.BoolOp) -> bool:
    return any(isinstance(operand, ast.Compare) for operand in _operands(test))
