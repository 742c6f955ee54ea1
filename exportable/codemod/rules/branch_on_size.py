import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._branches import flattened, is_decision
from exportable.codemod.site import Site


@rule(
    "EX204",
    "branch-on-size",
    ast.If,
    ast.IfExp,
    before="""
        width = x.shape[3]
        if width % 4:
            x = F.pad(x, (0, 4 - width % 4))
        gain = 1 if width < 8 else 2
        return x * gain
    """,
    after="""
        width = x.shape[3]
        if not torch.jit.is_scripting() and ops.is_tracing():
            x = ops.apply_if(width % 4 != 0, F.pad, x, (0, 4 - width % 4))
        elif width % 4:
            x = F.pad(x, (0, 4 - width % 4))
        gain = ops.select(width < 8, 1, 2)
        return x * gain
    """,
    remedy="Make one path right for all sizes, use `ops.select`, or keep this axis static.",
)
def check(site: Site, node: ast.If | ast.IfExp) -> Problem | None:
    """An `if` tests a size.

    The graph holds only the arm that the example took. There is a fix when the arms choose between
    numbers, when one pads, crops, resizes or rolls a tensor that the other leaves alone, and when
    both are cheap elementwise expressions of one shape. An early `return` counts as an arm.

    A graph computes both arms. Unless they are plain arithmetic, the `if` therefore stays for eager
    runs and TorchScript. An arm that may fail in a graph, such as `table[width]`, has no fix. One
    that only Python refuses, such as `n / (n - 1)`, needs a lambda: exports get that in memory, and
    on disk it is unsafe because TorchScript has no lambdas.
    """
    if is_decision(site, node) != "sizes":
        return None
    return flattened(site, node, f"{site.quote(node.test)} is decided once, by the example's size")
