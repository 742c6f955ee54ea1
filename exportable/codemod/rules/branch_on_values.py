import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._branches import flattened, is_decision
from exportable.codemod.site import Site


@rule(
    "EX205",
    "branch-on-values",
    ast.If,
    ast.IfExp,
    before="""
        if x.max() > 1:
            x = x / 255
        return x
    """,
    after="""
        if not torch.jit.is_scripting() and ops.is_tracing():
            x = ops.select(x.max() > 1, x / 255, x)
        elif x.max() > 1:
            x = x / 255
        return x
    """,
    remedy="Compute both results and pick with `torch.where`, or use `torch.cond` under dynamo.",
)
def check(site: Site, node: ast.If | ast.IfExp) -> Problem | None:
    """An `if` tests the values in a tensor.

    The tracer keeps the arm that the example took, and dynamo fails. There is a fix when both arms
    are cheap elementwise expressions of one shape, or numbers. EX204 says which arms are too risky.
    If the arms turn out to differ in dtype, as here on uint8 input, the export names the line.
    """
    if is_decision(site, node) != "values":
        return None
    return flattened(
        site, node, f"{site.quote(node.test)} is decided once, by the example's values"
    )
