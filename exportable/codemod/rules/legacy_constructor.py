import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._legacy import LEGACY_TYPES
from exportable.codemod.site import Site


@rule(
    "EX306",
    "legacy-constructor",
    ast.Call,
    before="return x + torch.FloatTensor(x.shape[2], x.shape[3]).zero_()",
    after="return x + torch.zeros(x.shape[2], x.shape[3], dtype=torch.float32)",
    remedy="Use `torch.zeros` or `torch.empty` with `dtype=`, or `x.new_zeros`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`torch.FloatTensor(...)`, or one of its kind, is given sizes.

    The graph keeps the example's shape.
    """
    name = site.called(node)
    dtype = LEGACY_TYPES.get(name.replace(".cuda.", "."))
    values = [site.value(arg) for arg in node.args]
    if dtype is None or not any(value.varying_numbers for value in values):
        return None
    message = f"{site.quote(node)} keeps the example's shape"
    is_data = len(values) == 1 and values[0].kind is Kind.SEQUENCE and values[0].shape is None
    if is_data or node.keywords:
        return Problem(node, message)
    arguments = [*map(site.text, node.args), f"dtype={site.torch}.{dtype}"]
    arguments += ['device="cuda"'] * (".cuda." in name)
    whole, factory = node, "empty"
    match site.parent(site.facts.parents[node]):
        case ast.Call(func=ast.Attribute(attr="zero_", value=made)) as call if made is node:
            whole, factory = call, "zeros"
    text = f"{site.torch}.{factory}({', '.join(arguments)})"
    return Problem(node, message, [site.replace(whole, text)])
