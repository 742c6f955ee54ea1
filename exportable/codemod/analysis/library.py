"""What the operators and functions of Python, numpy and torch return."""

import ast

from exportable.codemod.analysis import vocabulary as words
from exportable.codemod.analysis.names import LAYER
from exportable.codemod.analysis.values import (
    COUNT,
    OTHER,
    SIZE,
    Kind,
    NumberType,
    Value,
    derived,
    join,
    join_all,
    row,
    sequence,
)

# The builtin that each of these helpers stands in for.
_HELPERS = {"to_int": "int", "to_float": "float", "minimum": "min", "maximum": "max"}


def shape_of(tensor: Value, axes: str) -> Value:
    varies = tensor.ragged or (tensor.size and axes != "none")
    varies = varies and (tensor.tensorlike or tensor.kind is Kind.ARRAY)
    return sequence(SIZE if varies else COUNT, shape="whole", ragged=tensor.ragged)


def axis_size(shape: Value, index: int | None, axes: str, name: str = "", rank: int = 0) -> Value:
    """One element of a whole shape, judged by its place and by the name that it is given."""
    if axes == "batch" and not shape.ragged:
        varies = index in (0, None) or bool(words.BATCH.fullmatch(name))
    elif rank == 4 and index == 1:
        varies = name.lower() != "d" and bool(words.EXTENTS.fullmatch(name))
    else:
        varies = not (rank in (3, 4) and index == rank - 1 and name.lower() == "d")
    return shape.element() if varies else COUNT


def slice_of_shape(shape: Value, start: int | None, axes: str) -> Value:
    fixed = axes == "batch" and start and not shape.ragged
    return sequence(COUNT if fixed else shape.element(), shape="part")


def arithmetic(op: ast.operator, left: Value, right: Value) -> Value:
    if not isinstance(op, (ast.Add, ast.Mult)):
        left, right = left.as_operand(), right.as_operand()
    kinds = (left.kind, right.kind)
    if Kind.SEQUENCE in kinds and Kind.TENSOR not in kinds and Kind.ARRAY not in kinds:
        if isinstance(op, ast.Mod):
            return OTHER
        if isinstance(op, ast.Add):
            return sequence(join(left.element(), right.element()))
        return sequence((left if left.kind is Kind.SEQUENCE else right).element())
    for kind in (Kind.TENSOR, Kind.ARRAY, Kind.INPUT):
        if kind in kinds:
            return derived(kind, left, right, mask=left.mask and right.mask)
    if Kind.NUMBER not in kinds:
        return OTHER
    number: NumberType
    if isinstance(op, ast.Div) or "float" in (left.type, right.type):
        number = "float"
    elif isinstance(op, (ast.BitAnd, ast.BitOr)) and "bool" in (left.type, right.type):
        number = "bool"
    elif left.type == right.type == "int" and not isinstance(op, ast.Pow):
        number = "int"
    elif left.integral and right.integral:
        number = "index"
    elif isinstance(op, (ast.Mult, ast.Pow)):
        number = None  # a setting that multiplies is as likely a ratio as a count
    else:
        number = "index" if all(v.integral or not v.varies for v in (left, right)) else None
    # A setting that divides is taken to be positive.
    divisor = right.nonnegative or not right.varies and right.type != "int"  # noqa: RUF021
    if isinstance(op, ast.Mod):
        nonnegative = divisor
    elif isinstance(op, (ast.Div, ast.FloorDiv)):
        nonnegative = left.nonnegative and divisor
    else:
        nonnegative = left.nonnegative and right.nonnegative and not isinstance(op, ast.Sub)
    double = left.double or right.double
    return derived(Kind.NUMBER, left, right, type=number, nonnegative=nonnegative, double=double)


def function(name: str, args: list[Value], everything: list[Value], axes: str) -> Value:
    """The result of the library function `name`. `everything` includes keyword arguments."""
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    first = args[0] if args else OTHER
    if name.startswith(words.OPS + "math."):
        return function(f"math.{last}", args, [OTHER, *args], axes)
    if name.startswith(words.OPS):
        if last == "length":
            return shape_of(first, axes).element()
        if last == "item":
            return _contents(first)
        if last == "differs":
            return derived(Kind.NUMBER, *args, type="bool")
        if last == "ceil_div":
            return arithmetic(ast.FloorDiv(), first, args[-1] if args else OTHER)
        if last in _HELPERS:
            found = _builtin(_HELPERS[last], args, axes)
            return found._replace(double=found.type == "float")
        if last == "size_cache":
            return OTHER
        if last == "padded_window_partition":
            return row([first, row([shape_of(first, axes).element()] * 2)])
    if package == "builtins":
        return _builtin(last, args, axes)
    if package == "math" or (package == "numpy" and _is_scalar_function(last, args)):
        if last in words.EXTREMES:
            return _builtin("min", args, axes)
        whole = package == "math" and last in (*words.ROUNDING, "gcd", "isqrt", "lcm")
        number: NumberType = "index" if last == "prod" else "int" if whole else "float"
        numbers = [_as_number(value.item or value) for value in args]
        double = len(everything) > len(args) and number == "float"  # through `ops.evaluate`
        return derived(Kind.NUMBER, *numbers, type=number, double=double)
    if package == "numpy":
        return derived(Kind.ARRAY, *everything)
    if name == LAYER:
        return derived(Kind.TENSOR, *everything)
    if last == "Size":
        return sequence(first.element(), items=first.items)
    if last == "numel":
        return shape_of(first, axes).element()
    if last in ("equal", "allclose", "is_nonzero"):
        return derived(Kind.NUMBER, *args, type="bool")
    if last in ("sym_min", "sym_max", "sym_int", "sym_float"):
        return _builtin(last[4:], args, axes)
    if name == "torch.jit.annotate":
        return args[-1] if args else OTHER
    is_class = last[:1].isupper() and not last.endswith(("Tensor", "Variable"))
    if package == "functools" or is_class or name.startswith(("torch.jit.", "torch.distributed.")):
        return OTHER
    if name.startswith("torch.nn.utils.rnn.") and "pack" in last:
        return derived(Kind.INPUT, *everything)
    if last == "where" and len(everything) == 1:
        return sequence(derived(Kind.TENSOR, first, ragged=True))
    return _tensor_operator(last, everything)


def method(
    name: str, receiver: Value, args: list[Value], index: int | None, axes: str
) -> Value | None:
    """The result of `receiver.name(...)`, or None if that may be the user's own code."""
    if name == "size" and receiver.kind is not Kind.SEQUENCE:
        shape = shape_of(receiver, axes)
        return axis_size(shape, index, axes) if args else shape
    if name in ("numel", "nelement"):
        return receiver.element() if receiver.shape else shape_of(receiver, axes).element()
    if receiver.kind is Kind.SEQUENCE:
        return {"copy": receiver, "pop": receiver.element()}.get(name, OTHER)
    if receiver.kind is Kind.NUMBER:
        # Either a numpy scalar, or a size times something that turns out to be a tensor.
        return receiver if name in ("item", "astype") else derived(Kind.TENSOR, receiver)
    if receiver.tensorlike or receiver.kind is Kind.ARRAY:
        if name == "item":
            return _contents(receiver)
        if name == "tolist":
            return sequence(_contents(receiver))
        if name == "numpy" or receiver.kind is Kind.ARRAY:
            return derived(Kind.ARRAY, receiver, *args)
        if name in words.CONTAINER_METHODS:
            return receiver._replace(kind=Kind.INPUT)
        if name.startswith("new_") or name == "new":
            return derived(Kind.TENSOR, *args)
    elif name not in words.TENSOR_ATTRIBUTES:
        return None
    if name in ("to", "type_as", "type"):
        return derived(Kind.TENSOR, receiver, mask=receiver.mask) if args else OTHER
    return _tensor_operator(name, [receiver, *args])


def _tensor_operator(name: str, args: list[Value]) -> Value:
    if name in words.RETURN_SETTINGS or name.startswith("is_"):
        return OTHER
    tensor = derived(Kind.TENSOR, *args, mask=name in words.RETURN_MASKS or name in ("all", "any"))
    if name in words.RETURN_RAGGED:
        tensor = tensor._replace(ragged=tensor.data)
    if name.endswith("_like"):
        tensor = tensor._replace(data=False)
    if name in ("max", "min", "median", "nanmedian") and len(args) > 1:
        if args[1].kind is Kind.NUMBER or len(args) > 2:
            return row([tensor, tensor])
        return tensor if args[1].kind is Kind.TENSOR else tensor._replace(kind=Kind.INPUT)
    if name in words.RETURN_PAIRS:
        return row([tensor, tensor])
    return sequence(tensor) if name in words.RETURN_SEQUENCES else tensor


def _is_scalar_function(name: str, args: list[Value]) -> bool:
    if name == "prod" or name in words.EXTREMES:
        args = [value.item or value for value in args]
    elif name not in words.ROUNDING and name not in words.REAL_FUNCTIONS:
        return False
    kinds = {value.kind for value in args}
    return Kind.NUMBER in kinds and kinds <= {Kind.NUMBER, Kind.OTHER}


def _contents(tensor: Value) -> Value:
    return derived(Kind.NUMBER, tensor, type="bool" if tensor.mask else None)


def _as_number(value: Value) -> Value:
    """What a function that wants a number makes of `value`."""
    if value.kind is Kind.NUMBER:
        return value
    return _contents(value) if value.kind in (Kind.TENSOR, Kind.ARRAY) else OTHER


def _builtin(name: str, args: list[Value], axes: str) -> Value:
    first = args[0] if args else OTHER
    match name:
        case "int" | "round" | "float" | "bool":
            number: NumberType = "bool" if name == "bool" else "int"
            if name == "float" or (name == "round" and len(args) > 1):
                number = "float"
            source = _as_number(first)
            return derived(Kind.NUMBER, source, type=number, nonnegative=source.nonnegative)
        case "len":
            return shape_of(first, axes).element() if first.kind is Kind.TENSOR else COUNT
        case "min" | "max" | "sum":
            candidates = args if len(args) > 1 and name != "sum" else [first.element()]
            found = join_all(candidates)
            if found.kind is Kind.INPUT and any(v.varying_number for v in candidates):
                found = join_all(v if v.kind is Kind.NUMBER else OTHER for v in candidates)
            if name == "max" and any(value.nonnegative for value in candidates):
                return found._replace(nonnegative=True)
            return OTHER if found.kind is Kind.NOTHING else found
        case "any" | "all":
            return derived(Kind.NUMBER, _as_number(first.element()), type="bool")
        case "abs":
            return first._replace(nonnegative=True)
        case "divmod" if len(args) == 2:
            return row([arithmetic(ast.FloorDiv(), *args), arithmetic(ast.Mod(), *args)])
        case "tuple" | "list" if first.kind is Kind.SEQUENCE:
            return first
        case "tuple" | "list" | "reversed" | "sorted":
            return sequence(first.element()) if args else row([])
        case "range":
            return sequence(COUNT._replace(nonnegative=len(args) == 1))
        case "zip":
            return sequence(row(value.element() for value in args))
        case "enumerate":
            return sequence(row([COUNT, first.element()]))
        case "slice":
            return derived(Kind.OTHER, *args)
    return OTHER
