import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._calls import as_helper
from exportable.codemod.site import Site, argument


@rule(
    "EX111",
    "roll-by-size",
    ast.Call,
    calls=["roll"],
    before="return torch.roll(x, x.shape[-1] // 2, -1)",
    after="return ops.roll(x, x.shape[-1] // 2, -1)",
    remedy="Use `ops.roll`, or export inside `exportable.patched`.",
    in_memory=False,
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """The shift of a `roll` is computed from a size.

    The tracer keeps the example's shift, and dynamo fails.
    """
    name, subject, first = site.operator(node)
    shifts = argument(node, first, "shifts")
    if name != "roll" or subject is None or not site.value(shifts).varying_numbers:
        return None
    message = f"the shift of {site.quote(node)} is frozen or refused"
    of_tensor = bool(site.called(node)) or site.value(subject).tensorlike
    return Problem(node, message, as_helper(site, node, "roll"), of_tensor)
