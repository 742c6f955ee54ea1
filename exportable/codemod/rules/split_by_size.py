import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site, argument


@rule(
    "EX114",
    "split-by-size",
    ast.Call,
    calls=["split"],
    before="y = torch.cat([x, -x]).relu()\nreturn y.split(x.shape[0])",
    after="y = torch.cat([x, -x]).relu()\nreturn y[: x.shape[0]], y[x.shape[0] :]",
    remedy="Take each piece as a slice, or export inside `exportable.patched`.",
    safety=None,
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`split` cuts a tensor into pieces of one length, which is computed from a size.

    The tracer keeps the example's length, and dynamo fails. There is no fix, since the source does
    not say how many pieces there are.
    """
    name, subject, first = site.operator(node)
    if name != "split" or subject is None or not site.value(subject).tensorlike:
        return None
    length = argument(node, first, "split_size") or argument(node, first, "split_size_or_sections")
    if not site.value(length).varying_number:
        return None
    return Problem(node, f"the length of the pieces of {site.quote(node)} is frozen")
