"""Where a number goes, and whether a traced value can go there in its place.

A traced size is a 0-d tensor or a `SymInt`. It differs from an int in `isinstance`, as a dict key,
under `+=`, and as an argument that an exporter needs to be constant, such as a kernel size.
"""

import ast
import dataclasses

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis import vocabulary as words
from exportable.codemod.analysis.facts import Facts
from exportable.codemod.analysis.modules import Instance, last_name
from exportable.codemod.analysis.values import Kind

_MAX_STEPS = 2000
_PASS_THROUGH = {
    f"builtins.{name}"
    for name in ("abs", "all", "any", "enumerate", "list", "max", "min", "reversed")
} | {"builtins.sum", "builtins.tuple", "builtins.zip", "math.prod", "torch.Size"}
_CONSTANT_KEYWORDS = {"alpha", "axis", "dim", "dims", "mode", "step", "value"}
# The position of the arguments that may vary, for operators that also take an axis.
_VARYING_POSITIONS = {
    "narrow": (1, 2),
    "roll": (0,),
    "split": (0,),
    "topk": (0,),
    "unflatten": (1,),
}


@dataclasses.dataclass
class Uses:
    #: Every use takes a traced value.
    safe: bool = True
    #: The same, if no `lru_cache` is in the way, as none is inside `patched`.
    safe_uncached: bool = True
    #: Some use is more than a check or a message.
    matters: bool = False
    #: Some use is an operand or a size of a tensor operator.
    reaches_graph: bool = False
    #: `n += 1`, which changes a traced size in place. Safe once it is written `n = n + 1`.
    augmented: list[ast.AugAssign] = dataclasses.field(default_factory=list)


def uses(facts: Facts, node: ast.AST) -> Uses:
    """The uses of an expression's value, or of what an assignment's target is given."""
    search = _Search(facts, facts.value(node).type == "bool")
    if isinstance(getattr(node, "ctx", None), ast.Store):
        search.bound(facts, node)
    else:
        search.follow(facts, node)
    while search.waiting:
        search.step(*search.waiting.pop())
    return search.found


def only_complains(body: list[ast.stmt]) -> bool:
    """Whether a block does nothing but raise, assert or log."""
    if body and isinstance(body[-1], ast.Raise):
        jumps = (ast.Return, ast.Break, ast.Continue)
        return not any(isinstance(part, jumps) for node in body for part in ast.walk(node))
    return all(
        isinstance(node, (ast.Assert, ast.Pass))
        or (isinstance(node, ast.Expr) and last_name(node.value) in words.MESSAGES)
        or (
            isinstance(node, (ast.If, ast.For))
            and all(map(only_complains, [node.body, node.orelse]))
        )
        for node in body
    )


class _Search:
    def __init__(self, home: Facts, of_truth: bool) -> None:
        self.of_truth = of_truth
        self.home = home
        self.found = Uses()
        self.seen: set[ast.AST] = set()
        self.waiting: list[tuple[Facts, ast.AST]] = []

    def follow(self, facts: Facts, node: ast.AST) -> None:
        if len(self.seen) > _MAX_STEPS:
            self.end(safe=False)
        elif node not in self.seen:
            self.seen.add(node)
            self.waiting.append((facts, node))

    def allow(self, safe: bool) -> None:
        self.found.safe &= safe
        self.found.safe_uncached &= safe

    def end(self, safe: bool = True, graph: bool = False) -> None:
        self.found.matters = True
        self.allow(safe)
        self.found.reaches_graph |= graph

    def step(self, facts: Facts, node: ast.AST) -> None:
        value = facts.value(node)
        whole = (value.item or value).type != "float"
        match parent := facts.parents.get(node):
            case ast.BinOp() | ast.Compare():
                result = facts.value(parent)
                if self.of_truth and _counts(parent) and not result.tensorlike:
                    self.end(safe=False)  # True + True is 2 in Python, and True in torch
                elif is_negative_power(facts, parent) or _tells_apart(facts, parent, node):
                    self.end(safe=False)
                elif result.tensorlike:
                    self.end(graph=True)
                elif isinstance(parent, ast.Compare) and isinstance(
                    parent.ops[0], (ast.In, ast.NotIn)
                ):
                    self.end(isinstance(parent.comparators[0], (ast.Tuple, ast.List)))
                elif result.kind is Kind.SEQUENCE and value.kind is Kind.NUMBER:
                    self.end()  # a count of repeats, which is frozen either way
                elif result.kind in (Kind.NUMBER, Kind.SEQUENCE):
                    self.follow(facts, parent)
                else:
                    self.end(safe=False)
            case ast.Slice() | ast.UnaryOp(op=ast.USub() | ast.Invert()) if self.of_truth:
                self.end(safe=False)
            case ast.IfExp() | ast.While() if node is parent.test:
                self.end()
            case ast.If():
                if not (only_complains(parent.body) and only_complains(parent.orelse)):
                    self.end()
            case ast.Assert() | ast.Raise() | ast.Expr():
                pass
            case ast.Tuple() if isinstance(outer := facts.parents[parent], ast.Subscript) and (
                outer.slice is parent
            ):
                several = ast.Slice in map(type, parent.elts)  # else it may be a dict's key
                self.end(whole and (several or facts.is_tensor(outer.value)), graph=True)
            case ast.Slice():
                self.end(whole and node is not parent.step, graph=True)
            case ast.Subscript() if node is parent.slice:
                owner = facts.value(parent.value)
                self.end(whole and owner.kind in (Kind.TENSOR, Kind.SEQUENCE), owner.tensorlike)
            case ast.Subscript() if isinstance(parent.ctx, ast.Store):
                pass
            case ast.Attribute():
                if value.kind is Kind.SEQUENCE:
                    self.allow(parent.attr in ("append", "extend", "insert", "reverse"))
                else:
                    self.end(parent.attr in words.TENSOR_ATTRIBUTES, graph=True)
            case ast.comprehension() | ast.For():
                self.bound(facts, parent.target) if node is parent.iter else self.end()
            case ast.Assign():
                for target in parent.targets:
                    self.bound(facts, target)
            case ast.AnnAssign() | ast.NamedExpr():
                self.bound(facts, parent.target)
                if isinstance(parent, ast.NamedExpr):
                    self.follow(facts, parent)
            case ast.AugAssign():
                self.augmented(facts, parent)
            case ast.Call():
                self.argument(facts, parent, node, None)
            case ast.keyword():
                call = facts.parents[parent]
                assert isinstance(call, ast.Call)
                self.argument(facts, call, node, parent.arg)
            case ast.Return():
                self.returned(facts)
            case ast.Tuple() if len(paired := _paired(facts, parent, node)) == 1:
                self.bound(facts, paired[0])
            case ast.Lambda():
                self.end(facts.qualified(facts.parents[parent]) == words.OPS + "branch", graph=True)
            case (
                ast.UnaryOp() | ast.BoolOp() | ast.IfExp() | ast.Subscript() | ast.Starred()
                | ast.Tuple() | ast.List() | ast.ListComp() | ast.GeneratorExp()
                | ast.FormattedValue() | ast.JoinedStr()
            ):  # fmt: skip
                self.follow(facts, parent)
            case _:
                self.end(safe=False)

    def bound(self, facts: Facts, target: ast.AST) -> None:
        match target:
            case ast.Name(id=name) | ast.arg(arg=name):
                if facts.value(target).kind is Kind.TENSOR:
                    return  # another element of the same tuple
                for read in facts.reads.get(target, ()):
                    self.follow(facts, read)
                if is_shared(facts, name):
                    self.end(safe=False)
            case ast.Tuple() | ast.List():
                for part in target.elts:
                    self.bound(facts, part)
            case ast.Starred():
                self.bound(facts, target.value)
            case ast.Subscript() if facts.value(target.value).tensorlike:
                self.end(facts.is_tensor(target.value), graph=True)
            case ast.Subscript():
                self.contained(facts, target.value)
            case ast.Attribute():
                self.stored(facts, target)

    def contained(self, facts: Facts, container: ast.expr) -> None:
        bindings = facts.bindings.get(container, frozenset())
        local = bindings and not any(isinstance(binding, ast.arg) for binding in bindings)
        if not local or facts.value(container).kind is not Kind.SEQUENCE:
            self.end(safe=False)
            return
        for binding in bindings:
            self.bound(facts, binding)

    def stored(self, facts: Facts, target: ast.Attribute) -> None:
        """An attribute is safe only on a helper object that was made during this call."""
        owner = facts.function.owner
        temporary = facts.function.name == "__init__" and owner is not None
        if not owner or not temporary or facts.value(target.value).refs != {Instance(owner)}:
            self.end(safe=False)
            return
        for reader in owner.readers.get(target.attr, ()):
            for node in reader.facts.values if reader.facts else ():
                if isinstance(node, ast.Attribute) and node.attr == target.attr and reader.facts:
                    self.follow(reader.facts, node)

    def augmented(self, facts: Facts, node: ast.AugAssign) -> None:
        kind = facts.value(node.target).kind
        if kind in (Kind.TENSOR, Kind.INPUT):
            self.end(graph=True)
            return
        if kind is not Kind.SEQUENCE:
            variable = facts.before[node].get(last_name(node.target))
            named = isinstance(node.target, ast.Name) and variable
            if facts is not self.home or (named and not proofs.is_number(facts, named.bindings)):
                self.end(safe=False)
            elif node not in self.found.augmented:
                self.found.augmented.append(node)
        self.bound(facts, node.target)

    def returned(self, facts: Facts) -> None:
        function, followed = facts.function, False
        for caller in function.callers:
            for call, callees in caller.facts.callees.items() if caller.facts else ():
                # By its summary, which stays the same object when its file is revised.
                if caller.facts and any(f.arguments is function.arguments for f, _ in callees):
                    self.follow(caller.facts, call)
                    followed = True
        if not followed:
            self.end(safe=False)

    def argument(self, facts: Facts, call: ast.Call, node: ast.AST, keyword: str | None) -> None:
        name, last = facts.qualified(call), last_name(call)
        package, _, plain = name.rpartition(".")
        last = plain or last
        value = facts.value(node)
        receiver = call.func.value if isinstance(call.func, ast.Attribute) and not name else None
        if last in words.MESSAGES or (name == "builtins.len" and value.kind is Kind.SEQUENCE):
            return
        if callees := facts.callees.get(call):
            for callee, filled in callees:
                if callee.facts and node in filled:
                    if callee.decorators & {"lru_cache", "cache"}:
                        self.found.matters, self.found.safe = True, False
                    self.bound(callee.facts, filled[node])
                else:
                    self.end(safe=False)
        elif name.startswith(words.OPS):
            self.end(graph=True) if facts.value(call).tensorlike else self.follow(facts, call)
        elif (self.of_truth and facts.value(call).tensorlike) or (
            name == "builtins.round" and len(call.args) + len(call.keywords) > 1
        ):
            self.end(safe=False)
        elif name in _PASS_THROUGH or package == "math" or _is_conversion(facts, call):
            self.follow(facts, call)
        elif name == "builtins.range":
            self.end()
        elif receiver and facts.value(receiver).kind is Kind.SEQUENCE:
            self.contained(facts, receiver)
        elif isinstance(node, ast.JoinedStr) or not facts.value(call).element().tensorlike:
            self.end(safe=False)
        elif _is_tensor_method(facts, receiver, last) or name.startswith(("torch.", "einops.")):
            if last in words.TAKE_NUMBERS or keyword == "scale_factor":
                self.end(keyword not in _CONSTANT_KEYWORDS, graph=True)
                return
            allowed = last in words.TAKE_SIZES and keyword not in _CONSTANT_KEYWORDS
            if last in _VARYING_POSITIONS and node in call.args:
                position = call.args.index(node) - (receiver is None)  # type: ignore[arg-type]
                allowed &= position in _VARYING_POSITIONS[last]
            if last == "split":
                allowed &= value.kind is Kind.SEQUENCE  # else it decides how many parts there are
            whole = (value.item or value).type != "float"
            self.end(allowed and (whole or last == "arange"), graph=True)
        else:
            self.end(safe=False)


def is_negative_power(facts: Facts, node: ast.AST) -> bool:
    """Whether this may be an int to a negative int: a float in Python, and 0 in torch."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)):
        return False
    base, power = facts.value(node.left), facts.value(node.right)
    return base.integral and power.integral and not power.nonnegative


def _tells_apart(facts: Facts, operation: ast.BinOp | ast.Compare, number: ast.AST) -> bool:
    """Whether this is `n is True`, or a division by `n` whose ZeroDivisionError is caught."""
    match operation:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[other]):
            return getattr(other, "value", 0) is not None
        case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=divisor):
            of_numbers = divisor is number and not facts.value(operation).tensorlike
            return of_numbers and proofs.is_caught(facts, operation)
    return False


def _counts(node: ast.BinOp | ast.Compare) -> bool:
    return isinstance(getattr(node, "op", None), (ast.Add, ast.Sub))


def _is_tensor_method(facts: Facts, receiver: ast.expr | None, name: str) -> bool:
    """A set has `add` too, and a string `split`."""
    if receiver is None or facts.value(receiver).refs:
        return False
    if name == "add":
        return facts.is_tensor(receiver)
    return facts.value(receiver).tensorlike or name in words.TENSOR_ATTRIBUTES or "new_" in name


def _is_conversion(facts: Facts, call: ast.Call) -> bool:
    name = facts.qualified(call)
    if name.startswith("numpy."):
        return facts.value(call).kind is Kind.NUMBER
    return name in ("builtins.int", "builtins.float", "builtins.round", "builtins.bool")


def _paired(facts: Facts, values: ast.Tuple, node: ast.AST) -> list[ast.expr]:
    """The target that `node` goes to in `a, b = x, y`."""
    match facts.parents.get(values):
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            return [target for target in targets if facts.assigned(target) is node]
    return []


def is_shared(facts: Facts, name: str) -> bool:
    """Whether a nested function, or the module, can see the variable."""
    for node in facts.before:
        if isinstance(node, (ast.Global, ast.Nonlocal)) and name in node.names:
            return True
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            inside = list(ast.walk(node))
            own = any(isinstance(part, ast.arg) and part.arg == name for part in inside)
            if not own and any(isinstance(part, ast.Name) and part.id == name for part in inside):
                return True
    return False
