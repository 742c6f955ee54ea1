"""Work out what a call runs and what it returns."""

import ast
from typing import TYPE_CHECKING

from exportable.codemod.analysis import library
from exportable.codemod.analysis.facts import integer
from exportable.codemod.analysis.modules import Bound, Class, Function, Instance, last_name
from exportable.codemod.analysis.names import LAYER, LIBRARIES
from exportable.codemod.analysis.values import (
    NOTHING,
    OTHER,
    Kind,
    Value,
    derived,
    join,
    join_all,
    reference,
    sequence,
)
from exportable.codemod.analysis.vocabulary import ASK_FOR_SEVERAL, ELEMENTWISE, OPS, REDUCTIONS

if TYPE_CHECKING:
    from exportable.codemod.analysis.expressions import Expressions


def chosen(condition: Value, arms: Value) -> Value:
    """One of `arms`, picked by `condition`."""
    if not condition.varies or (arms.item or arms).kind is not Kind.NUMBER:
        return arms
    return arms.mapped(size=arms.size or condition.size, data=arms.data or condition.data)


def result(flow: "Expressions", node: ast.Call) -> Value:
    found = _result(flow, node)
    for keyword in node.keywords if found.kind is Kind.TENSOR else ():
        asks = ASK_FOR_SEVERAL.fullmatch(keyword.arg or "")
        if asks and getattr(keyword.value, "value", None) is not False:
            return sequence(found)
    return found


def _result(flow: "Expressions", node: ast.Call) -> Value:
    facts = flow.facts
    callee = flow.evaluate(node.func)
    args = list(map(flow.evaluate, node.args))
    everything = args + [flow.evaluate(k.value) for k in node.keywords] if node.keywords else args
    facts.callees.pop(node, None)  # of an earlier round of a loop
    if (name := callee.qualified) and (found := _of_library(flow, node, name, args, everything)):
        return found

    if isinstance(node.func, ast.Attribute) and not callee.refs:
        receiver = facts.value(node.func.value)
        if facts.qualified(node.func.value) == "builtins.super" and flow.function.owner:
            method = flow.project.names.method(flow.function.owner, node.func.attr, inherited=True)
            callee = reference(Bound(method)) if method else OTHER
        elif not receiver.refs:
            first = node.args or [keyword.value for keyword in node.keywords]
            index = integer(first[0]) if first and node.func.attr == "size" else None
            found = library.method(node.func.attr, receiver, everything, index, flow.project.axes)
            if found is not None:
                return found
    return _run(flow, node, callee, node.args, everything)


def _of_library(
    flow: "Expressions", node: ast.Call, name: str, args: list[Value], everything: list[Value]
) -> Value | None:
    """What the library function `name` returns, if it is one that we know."""
    facts = flow.facts
    if name in ("builtins.isinstance", "torch.is_tensor", "torch.jit.isinstance") and node.args:
        facts.type_tested.add(last_name(node.args[0]))
    if name.endswith("checkpoint.checkpoint") and args:
        return _run(flow, node, args[0], node.args[1:], everything[1:])
    if name == "functools.partial" and args:
        _run(flow, node, args[0], node.args[1:], everything[1:])
        return args[0] if len(args) == 1 else OTHER
    if name == "builtins.map" and len(args) > 1:
        spread = [ast.Starred(arg) for arg in node.args[1:]]
        facts.values.update(zip(spread, (arg.element() for arg in args[1:]), strict=True))
        return sequence(_run(flow, node, args[0], [*spread], [facts.values[s] for s in spread]))
    if name == OPS + "branch" and len(args) == 3:
        arms = join_all(facts.value(getattr(arm, "body", None)) for arm in node.args[1:])
        return chosen(args[0], arms)
    if name == OPS + "select" and len(args) == 3:
        return chosen(args[0], join(args[1], args[2]))
    if name == OPS + "evaluate" and args:
        return library.function(facts.qualified(node.args[0]), args[1:], args, flow.project.axes)
    if name.partition(".")[0] in LIBRARIES or name.startswith("torchvision.ops."):
        operator = last_name(node) in ELEMENTWISE or last_name(node) in REDUCTIONS
        takes_tensor = name == LAYER or name.startswith("torch.nn.functional.")
        if node.args and (takes_tensor or (operator and name.startswith("torch."))):
            flow.used_as_tensor(node.args[0])
        return library.function(name, args, everything, flow.project.axes)
    return None


def _run(
    flow: "Expressions", node: ast.Call, callee: Value, args: list[ast.expr], given: list[Value]
) -> Value:
    """Pass the arguments to each function of the project that `callee` may be."""
    names, results = flow.project.names, []
    for ref in callee.refs:
        match ref:
            case Function():
                found = _enter(flow, node, ref, args, bound=False)
                # What another caller's sizes make of it says nothing about this call.
                alone = not ref.outer.function and not any(value.varies for value in given)
                results.append(found.fixed() if alone else found)
            case Bound():
                results.append(_enter(flow, node, ref.function, args, bound=True))
            case Instance():
                if method := names.method(ref.of, "__call__") or names.method(ref.of, "forward"):
                    results.append(_enter(flow, node, method, args, bound=True))
            case Class():
                if method := names.method(ref, "__init__"):
                    _enter(flow, node, method, args, bound=True)
                results.append(ref.instance)
    found = join_all(results)
    if found.kind is not Kind.NOTHING and (found.kind is not Kind.OTHER or found.refs):
        return found
    if (
        not callee.refs
        and any(v.tensorlike for v in given)
        and any(v.varying_numbers for v in given)
    ):
        # A layer that is given sizes is most likely one of those in this file that take as many.
        for owner in flow.function.module.classes:
            method = owner.methods.get("forward")
            if method and method is not flow.function and _accepts(method, node):
                _enter(flow, node, method, args, bound=True)
    if any((value.item or value).tensorlike for value in given):
        return derived(Kind.INPUT, *given)
    if not results and any(value.varying_numbers for value in given):
        return derived(Kind.INPUT, *given)
    return OTHER


def _accepts(method: Function, node: ast.Call) -> bool:
    names = [parameter.arg for parameter in method.positional[1:]]
    required = names[: len(names) - len(method.node.args.defaults)]
    keywords = {keyword.arg for keyword in node.keywords}
    return len(node.args) <= len(names) and (
        set(required[len(node.args) :]) <= keywords <= set(names[len(node.args) :])
    )


def _enter(
    flow: "Expressions", node: ast.Call, callee: Function, args: list[ast.expr], bound: bool
) -> Value:
    signature = callee.node.args
    free = callee.positional[bound:]
    by_name = {parameter.arg: parameter for parameter in (*free, *signature.kwonlyargs)}
    filled: dict[ast.AST, ast.arg] = {}
    values: dict[str, Value] = {}
    for arg in args:
        spread = [flow.facts.value(arg)]
        if isinstance(arg, ast.Starred) and arg in node.args:
            required = max(
                len(free) - len(signature.defaults) - len(args[args.index(arg) + 1 :]), 1
            )
            spread = list(flow.facts.value(arg.value).items or spread * required)
        for value in spread:
            if parameter := free.pop(0) if free else signature.vararg:
                values[parameter.arg] = join(values.get(parameter.arg, NOTHING), value)
                if not isinstance(arg, ast.Starred):
                    filled[arg] = parameter
    for keyword in node.keywords:
        if parameter := by_name.get(keyword.arg or ""):
            filled[keyword.value] = parameter
            values[parameter.arg] = flow.facts.value(keyword.value)
    flow.facts.callees.setdefault(node, []).append((callee, filled))
    return flow.project.call(flow.function, callee, values)
