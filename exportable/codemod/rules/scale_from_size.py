import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import Widening
from exportable.codemod.site import Site, argument


@rule(
    "EX112",
    "scale-from-size",
    ast.Call,
    calls=["interpolate"],
    before='return F.interpolate(x, scale_factor=16 / x.shape[3], mode="bilinear")',
    after='return ops.interpolate(x, scale_factor=16 / ops.to_float(x.shape[3]), mode="bilinear")',
    remedy="Pass `size=`, or use `ops.interpolate`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """The `scale_factor` of a resize is computed from a size.

    Both exporters keep the example's factor. Position tables are often resized this way. In an
    export an operator patch does the same work, but in float32. So a factor that is a float is also
    fixed in memory: `49 * (16 / 49)` rounds down to 15 only in Python's double precision.
    """
    factor = argument(node, 2, "scale_factor")
    if site.called(node) != "torch.nn.functional.interpolate" or factor is None:
        return None
    if not site.value(factor).varying_numbers:
        return None
    wide = Widening(site, factor)
    edits = [site.replace(node.func, f"{site.ops}.interpolate"), *wide.edits]
    message = f"the scale factor {site.quote(factor)} is frozen at the example's size"
    return Problem(node, message, edits, wide.exact, in_memory=wide.exact and wide.double)
