"""Work out what an expression holds, and bind it to names."""

import ast
from typing import TYPE_CHECKING

from exportable.codemod.analysis import calls, vocabulary
from exportable.codemod.analysis.facts import Facts, Variable, Variables, integer
from exportable.codemod.analysis.library import arithmetic, axis_size, shape_of, slice_of_shape
from exportable.codemod.analysis.modules import Function, Instance, last_name
from exportable.codemod.analysis.names import literal
from exportable.codemod.analysis.values import (
    COUNT,
    NOTHING,
    OTHER,
    Kind,
    Value,
    derived,
    join,
    join_all,
    row,
    sequence,
)
from exportable.digests.syntax import children

if TYPE_CHECKING:
    from exportable.codemod.analysis.project import Project


class Expressions:
    arithmetic = staticmethod(arithmetic)

    def __init__(self, project: "Project", function: Function) -> None:
        self.project = project
        self.function = function
        self.facts = Facts(function)
        self.variables: Variables = {}

    def set(self, name: str, binding: ast.AST, value: Value) -> None:
        self.variables[name] = Variable(value, frozenset([binding]))
        self.facts.values[binding] = value
        self.facts.ever[name] = join(self.facts.ever.get(name, NOTHING), value)

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                pinned = value.size and not value.data and vocabulary.CHANNELS.fullmatch(name)
                self.set(name, target, value.fixed() if pinned and value.integral else value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                starred = False
                for position, part in enumerate(parts):
                    if isinstance(part, ast.Starred):
                        starred = True
                        self.bind(part.value, sequence(value.element()))
                        continue
                    index = position - len(parts) if starred else position
                    if value.shape == "whole":
                        name = last_name(part)
                        self.bind(
                            part, axis_size(value, index, self.project.axes, name, len(parts))
                        )
                    else:
                        self.bind(part, value.element(index))
            case ast.Attribute():
                for owner in self.evaluate(target.value).refs:
                    if isinstance(owner, Instance):
                        self.project.store(owner.of, target.attr, value)
            case ast.Subscript():
                self.evaluate(target.slice)
                if self.evaluate(target.value).kind is Kind.SEQUENCE:
                    whole = isinstance(target.slice, ast.Slice)
                    self.put_in(target.value, value.element() if whole else value)

    def put_in(self, container: ast.expr, value: Value) -> None:
        if isinstance(container, ast.Name) and container.id in self.variables:
            old = self.variables[container.id]
            grown = sequence(join(old.value.element(), value))
            self.variables[container.id] = old._replace(value=grown)

    def used_as_tensor(self, node: ast.expr) -> None:
        self.facts.tensors.update(self.facts.bindings.get(node, ()))

    def truth(self, test: ast.expr) -> bool | None:
        """What `test` is during any export, if that is known."""
        match test:
            case ast.UnaryOp(op=ast.Not()):
                known = self.truth(test.operand)
                return None if known is None else not known
            case ast.BoolOp():
                decisive = isinstance(test.op, ast.Or)
                parts = [self.truth(part) for part in test.values]
                return decisive if decisive in parts else None if None in parts else not decisive
            case ast.Call(func=ast.Name(id="isinstance"), args=[subject, kind]):
                # Code that asks whether a size is a tensor has an arm for the tracer.
                traced = last_name(kind) == "Tensor" and self.facts.value(subject).varying_number
                return traced or None
            case ast.Call() | ast.Attribute() | ast.Name(id="training"):
                return vocabulary.WHILE_EXPORTING.get(last_name(test))
        return None

    def evaluate(self, node: ast.expr | None) -> Value:
        if type(node) is ast.Name:  # the commonest nodes, for which `match` is too slow
            value = self.read(node)
        elif type(node) is ast.Attribute:
            value = self.attribute(node)
        elif type(node) is ast.Call:
            value = calls.result(self, node)
        elif type(node) is ast.Constant:
            value = literal(node)
        elif node is None:
            return NOTHING
        else:
            value = self._evaluate(node)
        self.facts.values[node] = value
        return value

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.BinOp():
                return arithmetic(node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.Subscript():
                return self.subscript(node)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                values = [self.evaluate(part) for part in parts]
                return (
                    sequence(join_all(values)) if ast.Starred in map(type, parts) else row(values)
                )
            case ast.Starred():
                return self.evaluate(node.value).element()
            case ast.UnaryOp():
                value = self.evaluate(node.operand)
                if isinstance(node.op, ast.Not):
                    return self.condition(node.operand)
                return value._replace(nonnegative=False)
            case ast.Compare():
                return self.comparison(node)
            case ast.BoolOp():
                values = []
                for part in node.values:
                    values.append(self.evaluate(part))
                    if self.truth(part) is isinstance(node.op, ast.Or):
                        break
                return join_all(values)
            case ast.IfExp():
                self.evaluate(node.test)
                known = self.truth(node.test)
                if known is not None:
                    return self.evaluate(node.body if known else node.orelse)
                arms = join(self.evaluate(node.body), self.evaluate(node.orelse))
                return calls.chosen(self.condition(node.test), arms)
            case ast.NamedExpr():
                self.bind(node.target, value := self.evaluate(node.value))
                return value
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self.comprehension(node)
            case ast.Lambda():
                outer = self.variables.copy()
                for parameter in ast.iter_child_nodes(node.args):
                    if isinstance(parameter, ast.arg):
                        self.set(parameter.arg, parameter, OTHER)
                self.evaluate(node.body)
                self.variables = outer
                return OTHER
        parts_of = [self.evaluate(n) for n in children(node) if isinstance(n, ast.expr)]
        holds_tensors = isinstance(node, ast.Dict) and any(v.tensorlike for v in parts_of)
        if isinstance(node, ast.Slice):
            return derived(Kind.OTHER, *parts_of)
        return derived(Kind.INPUT, *parts_of) if holds_tensors else OTHER

    def condition(self, test: ast.expr) -> Value:
        """`bool(test)`."""
        value = self.facts.value(test)
        decides = value.kind is Kind.NUMBER or self.facts.is_tensor(test)
        return derived(Kind.NUMBER, *[value] * decides, type="bool")

    def read(self, node: ast.Name) -> Value:
        if variable := self.variables.get(node.id):
            self.facts.note_read(node, variable.bindings)
            return variable.value
        outer = self.function.outer.function
        while outer and node.id not in self.function.scope.names:
            if outer.facts and node.id in outer.facts.ever:
                return outer.facts.ever[node.id].doubted()
            outer = outer.outer.function
        return self.project.names.lookup(self.function.scope, node.id)

    def attribute(self, node: ast.Attribute) -> Value:
        owner, name = self.evaluate(node.value), node.attr
        if owner.refs:
            found = NOTHING
            for ref in owner.refs:
                if isinstance(ref, Instance):
                    found = join(found, self.project.attribute(self.function, ref.of, name))
                else:
                    found = join(found, self.project.names.member(ref, name))
            return OTHER if found is NOTHING else found
        if name in vocabulary.TENSOR_ATTRIBUTES:
            self.used_as_tensor(node.value)
        if name == "shape":
            return shape_of(owner, self.project.axes)
        if name == "ndim":
            return COUNT
        if name in ("values", "indices") and owner.element().kind is Kind.TENSOR:
            return owner.element()
        if owner.tensorlike or owner.kind is Kind.ARRAY:
            if name in ("T", "mT", "data", "values", "indices", "real", "imag"):
                return owner
            settings = name in ("dtype", "device", "requires_grad") or name.startswith("is_")
            if owner.kind is Kind.INPUT and not settings:
                return owner
        return OTHER

    def subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        if owner.kind is Kind.SEQUENCE:
            if not isinstance(node.slice, ast.Slice):
                if owner.shape == "whole":
                    return axis_size(owner, integer(node.slice), self.project.axes)
                return owner.element(integer(node.slice))
            if owner.shape:
                return slice_of_shape(owner, integer(node.slice.lower), self.project.axes)
            return sequence(owner.element())
        if owner.nested_sizes:
            return owner
        indices = (index.items or ()) if isinstance(node.slice, ast.Tuple) else (index,)
        several = isinstance(node.slice, ast.Tuple) and ast.Slice in map(type, node.slice.elts)
        if several:
            self.used_as_tensor(node.value)
        if owner.tensorlike or (index.varies and (several or index.kind is Kind.TENSOR)):
            ragged = owner.ragged or any(part.mask or part.ragged for part in indices)
            kind = Kind.TENSOR if several or index.kind is Kind.TENSOR else owner.kind
            return derived(kind, owner, index, ragged=ragged, mask=owner.mask)
        return owner if owner.kind is Kind.ARRAY else OTHER

    def comparison(self, node: ast.Compare) -> Value:
        values = [self.evaluate(part) for part in (node.left, *node.comparators)]
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            values = []
        elif isinstance(node.ops[0], (ast.In, ast.NotIn)):
            values = [value for value in values if value.varying_numbers]
        for kind in (Kind.TENSOR, Kind.ARRAY, Kind.INPUT):
            beside_sizes = kind is Kind.INPUT and any(value.varying_numbers for value in values)
            if any(value.kind is kind for value in values) and not beside_sizes:
                return derived(kind, *values, mask=True)
        return derived(Kind.NUMBER, *(v for v in values if v.varying_numbers), type="bool")

    def comprehension(
        self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
    ) -> Value:
        outer = self.variables.copy()
        for clause in node.generators:
            self.bind(clause.target, self.evaluate(clause.iter).element())
            for test in clause.ifs:
                self.evaluate(test)
        if isinstance(node, ast.DictComp):
            self.evaluate(node.key)
            value = self.evaluate(node.value)
            result = derived(Kind.INPUT, value) if value.tensorlike else OTHER
        else:
            result = sequence(self.evaluate(node.elt))
        self.variables = outer
        return result
