import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._legacy import LEGACY_TYPES
from exportable.codemod.site import ATOM, Site, argument, strength

_NEW = ("arange", "empty", "eye", "full", "linspace", "ones", "rand", "randn", "tensor", "zeros")


@rule(
    "EX305",
    "variable-wrapper",
    ast.Call,
    calls=["Variable"],
    before="return x + Variable(torch.ones(x.shape[3]))",
    after="return x + torch.ones(x.shape[3])",
    remedy="Use the tensor itself, or `.detach()` it.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A tensor is wrapped in `torch.autograd.Variable`.

    The wrapper only detaches, and dynamo can lose track of what it returns.
    """
    if site.called(node) not in ("torch.autograd.Variable", "torch.autograd.variable.Variable"):
        return None
    message, flag = (
        f"{site.quote(node)} hides a tensor from dynamo",
        argument(node, 1, "requires_grad"),
    )
    plain = len(node.args) + len(node.keywords) == 1 + (getattr(flag, "value", None) is False)
    if not node.args or not plain or isinstance(node.args[0], (ast.Starred, ast.Constant)):
        return Problem(node, message)
    data = origin = node.args[0]
    while site.operator(origin)[0] in ("zero_", "cuda", "float") and (
        inner := site.operator(origin)[1]
    ):
        origin = inner
    # `torch.FloatTensor(x)` is `x` itself, with its gradient.
    kinds = {site.value(arg).kind for arg in getattr(origin, "args", ())}
    is_new = site.called(origin).removeprefix("torch.") in _NEW or (
        site.called(origin) in LEGACY_TYPES and kinds <= {Kind.NUMBER, Kind.SEQUENCE}
    )
    if is_new and "requires_grad" not in site.source.of(data):
        return Problem(node, message, [site.replace(node, site.text(data), strength(data))])
    return Problem(node, message, [site.replace(node, f"{site.text(data, ATOM)}.detach()")])
