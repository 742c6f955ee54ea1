import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._legacy import LEGACY_NAMES, LEGACY_TYPES
from exportable.codemod.site import Site


@rule(
    "EX306",
    "legacy-constructor",
    ast.Call,
    calls=LEGACY_NAMES,
    before="return x + torch.FloatTensor(x.shape[2], x.shape[3]).zero_()",
    after="return x + torch.zeros(x.shape[2], x.shape[3], dtype=torch.float32)",
    remedy="Use `torch.zeros` or `torch.empty` with `dtype=`, or `x.new_zeros`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`torch.FloatTensor(...)`, or one of its kind, is given sizes.

    The graph keeps the example's shape. Given a list or a tuple, and not a `torch.Size`, these
    constructors take it for values: that is EX108's case.
    """
    name = site.called(node)
    dtype = LEGACY_TYPES.get(name.replace(".cuda.", "."))
    values = [site.value(arg) for arg in node.args]
    if dtype is None or not any(value.varying_numbers for value in values):
        return None
    message = f"{site.quote(node)} keeps the example's shape"
    if node.keywords or not _are_sizes(site, node.args):
        return Problem(node, message)
    arguments = [*map(site.text, node.args), f"dtype={site.torch}.{dtype}"]
    arguments += ['device="cuda"'] * (".cuda." in name)
    whole, factory = node, "empty"
    match site.parent(site.facts.parents[node]):
        case ast.Call(func=ast.Attribute(attr="zero_", value=made)) as call if made is node:
            whole, factory = call, "zeros"
    text = f"{site.torch}.{factory}({', '.join(arguments)})"
    return Problem(node, message, [site.replace(whole, text)])


def _are_sizes(site: Site, args: list[ast.expr]) -> bool:
    if len(args) > 1 or isinstance(args[0], ast.Starred):
        return True
    value = site.value(args[0])
    if value.kind is Kind.NUMBER:
        return value.integral
    return proofs.sequence_type(site.facts, args[0]) == "Size"
