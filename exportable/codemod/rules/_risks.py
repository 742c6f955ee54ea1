"""What may go wrong if code is evaluated although the `if` or the `and` before it says not to."""

import ast
import enum

from exportable.codemod.analysis.facts import integer
from exportable.codemod.analysis.modules import last_name
from exportable.codemod.analysis.uses import is_negative_power
from exportable.codemod.analysis.values import Kind
from exportable.codemod.analysis.vocabulary import OPS, REAL_FUNCTIONS, REDUCTIONS, ROUNDING
from exportable.codemod.rules import _caches as caches
from exportable.codemod.site import Site, same

_FACTORIES = ("empty", "ones", "rand", "randn", "zeros")
_NEED_ELEMENTS = ("amax", "amin", "max", "min")


class Risk(enum.IntEnum):
    #: Arithmetic on numbers that can't raise.
    NONE = 0
    #: It raises only if a setting or a dtype does not fit it, and then at every size.
    SETTINGS = 1
    #: Python may raise, but a graph only gets an infinity or a NaN, which it then drops.
    IN_PYTHON = 2
    #: The graph may fail too.
    IN_GRAPH = 3


def risk(site: Site, test: ast.expr, *nodes: ast.AST) -> Risk:
    """Of evaluating `nodes` whatever `test` says."""
    parts = (part for node in nodes for part in ast.walk(node))
    found = max((_own_risk(site, test, part) for part in parts), default=Risk.NONE)
    # In `k is not None and width > k`, the first part says whether a setting can be used.
    guards_settings = isinstance(test, ast.BoolOp) and not all(
        site.value(part).varies for part in test.values
    )
    return Risk.IN_PYTHON if found is Risk.SETTINGS and guards_settings else found


def _own_risk(site: Site, test: ast.expr, node: ast.AST) -> Risk:
    value = site.value(node)
    match node:
        case ast.Name():
            return Risk.NONE if value.kind is Kind.NUMBER or value.refs else Risk.SETTINGS
        case ast.BinOp():
            return _of_arithmetic(site, test, node)
        case ast.Subscript():
            return _of_index(site, test, node)
        case ast.Call():
            return _of_call(site, test, node)
        case ast.Attribute() if isinstance(site.parent(node), ast.BinOp):
            unset = any(getattr(value, "value", 0) is None for value in _constructed(site, node))
            return Risk.IN_PYTHON if unset else Risk.SETTINGS
        case ast.Attribute() | ast.Starred() | ast.comprehension():
            return Risk.SETTINGS
    return Risk.NONE


def _of_arithmetic(site: Site, test: ast.expr, node: ast.BinOp) -> Risk:
    of_numbers = not site.value(node).tensorlike
    if isinstance(node.op, (ast.Div, ast.FloorDiv, ast.Mod)):
        if isinstance(node.right, ast.Constant) and node.right.value:
            return Risk.NONE
        if _is_never_zero(site, test, node.right):
            return Risk.SETTINGS
        if not isinstance(node.op, ast.Div):
            return Risk.IN_GRAPH
        return Risk.IN_PYTHON if of_numbers else Risk.SETTINGS
    if isinstance(node.op, (ast.Pow, ast.LShift, ast.RShift)) and of_numbers:
        if (integer(node.right) or 0) > 0:
            return Risk.NONE
        if is_negative_power(site.facts, node):
            return Risk.IN_GRAPH
        return Risk.SETTINGS if _is_never_zero(site, test, node.left) else Risk.IN_PYTHON
    if of_numbers:
        return Risk.NONE
    # A table may fit only some sizes: those that the test names, or that it was made for.
    for operand in (
        part for part in (node.left, node.right) if site.value(part).kind is Kind.OTHER
    ):
        given = _constructed(site, operand)
        is_number = given and all(isinstance(value, ast.Constant) for value in given)
        if any(map(_is_table, given)) or (_pins_a_size(test) and not is_number):
            return Risk.IN_GRAPH
    return Risk.NONE


def _constructed(site: Site, attribute: ast.expr) -> list[ast.expr]:
    """What constructors set an attribute of the module to, given their default arguments."""
    name = caches.own_attribute(attribute)
    found = caches.mentions(site, name) if name else ()
    values = []
    for mention in found:
        constructor = mention.facts.function
        if mention.sets and mention.given and constructor.name == "__init__":
            names = [parameter.arg for parameter in constructor.positional]
            defaults = dict(zip(names[::-1], constructor.node.args.defaults[::-1], strict=False))
            values.append(defaults.get(getattr(mention.given, "id", ""), mention.given))
    return values


def _is_table(made: ast.expr) -> bool:
    """Whether a tensor is made with neither of its last two sizes 1, as no bias or gain is."""
    for call in ast.walk(made):
        if isinstance(call, ast.Call) and last_name(call) in _FACTORIES and call.args:
            sizes = getattr(call.args[0], "elts", call.args)
            return len(sizes) > 1 and 1 not in map(integer, sizes[-2:])
    return False


def _of_index(site: Site, test: ast.expr, node: ast.Subscript) -> Risk:
    parts = getattr(node.slice, "elts", [node.slice])
    indices = [p for p in parts if not isinstance(p, ast.Slice) and not _is_placeholder(p)]
    owner = site.value(node.value)
    if not owner.tensorlike:
        return Risk.IN_GRAPH if any(site.value(i).varies for i in indices) else Risk.SETTINGS
    ends = all(integer(index) in (0, -1) for index in indices)
    may_be_empty = owner.ragged or _tests_for_no_size(site, test)
    return Risk.SETTINGS if not indices or (ends and not may_be_empty) else Risk.IN_GRAPH


def _is_placeholder(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value in (None, ...)


def _of_call(site: Site, test: ast.expr, node: ast.Call) -> Risk:
    called, (name, subject, _) = site.called(node), site.operator(node)
    rounds = called.rpartition(".")[2] in ("int", "to_int", *ROUNDING)
    if rounds and Risk.IN_PYTHON in (
        _own_risk(site, test, n) for a in node.args for n in ast.walk(a)
    ):
        return Risk.IN_GRAPH  # an infinity has no integer
    if called.removeprefix(OPS) in ("bool", "float", "int", "item", "to_float", "to_int"):
        name, subject = "item", node.args[0] if node.args else None
    if name == "item" and site.value(subject).tensorlike:
        reduction, _, first = site.operator(subject)
        whole = reduction in REDUCTIONS and len(getattr(subject, "args", ())) == first
        return Risk.SETTINGS if whole else Risk.IN_GRAPH
    if name in _NEED_ELEMENTS and subject is not None:
        cut = any(isinstance(part, ast.Subscript) for part in ast.walk(subject))
        made = site.facts.definition(subject)
        cut |= isinstance(made, ast.Subscript)
        if cut or site.value(subject).ragged or _tests_for_no_size(site, test):
            return Risk.IN_GRAPH
    if called.rpartition(".")[2] in REAL_FUNCTIONS and site.value(node).kind is Kind.NUMBER:
        positive = all(_is_never_zero(site, test, arg) for arg in node.args)
        return Risk.SETTINGS if positive else Risk.IN_PYTHON
    return Risk.IN_GRAPH if called == "divmod" else Risk.SETTINGS


def _is_never_zero(site: Site, test: ast.expr, node: ast.expr) -> bool:
    """Whether `node` is a setting, or the length of an axis that `test` does not doubt."""
    value = site.value(node)
    first = test.values[0] if isinstance(test, ast.BoolOp) else test
    if not value.varies or any(
        isinstance(part, ast.BinOp)
        and isinstance(part.op, (ast.Div, ast.FloorDiv, ast.Mod))
        and same(part.right, node)
        for part in ast.walk(first)
    ):
        return True
    if value.data or not value.nonnegative or _tests_for_no_size(site, test):
        return False
    match made := site.facts.definition(node) or node:
        case ast.BinOp(op=ast.Mult()):
            return all(_is_never_zero(site, test, part) for part in (made.left, made.right))
        case ast.Call():
            of_sizes = site.called(made).removeprefix(OPS) in ("min", "max", "minimum", "maximum")
            if of_sizes:
                return all(_is_never_zero(site, test, arg) for arg in made.args)
            return site.operator(made)[0] in ("size", "numel")
    return isinstance(made, (ast.Name, ast.Subscript))


def _pins_a_size(test: ast.expr) -> bool:
    for node in ast.walk(test):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.NotEq)):
            sides = (node.left, *node.comparators)
            if not any(
                integer(side) in (0, 1) or isinstance(getattr(side, "op", None), ast.Mod)
                for side in sides
            ):
                return True
    return False


def _tests_for_no_size(site: Site, test: ast.expr) -> bool:
    """Whether `test` may be there to keep a zero, or something empty, from the code under it."""
    match test:
        case ast.BoolOp():
            return any(_tests_for_no_size(site, part) for part in test.values)
        case ast.UnaryOp(op=ast.Not()):
            return _tests_for_no_size(site, test.operand)
    value = site.value(test)
    if not value.size or value.data or value.kind is not Kind.NUMBER:
        return False
    if isinstance(test, ast.Compare):
        constants = [getattr(part, "value", None) for part in (test.left, *test.comparators)]
        return 0 in constants or (1 in constants and isinstance(test.ops[0], (ast.Lt, ast.GtE)))
    return True
