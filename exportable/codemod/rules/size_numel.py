import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import frozen, traced
from exportable.codemod.site import Site


@rule(
    "EX106",
    "shape-numel",
    ast.Call,
    calls=["numel"],
    before="return x.sum((2, 3)) / x.shape[2:].numel()",
    after="return x.sum((2, 3)) / math.prod(x.shape[2:])",
    remedy="Multiply the sizes, with `*` or `math.prod`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`numel` is called on a shape.

    `torch.Size.numel` multiplies plain ints, so the graph keeps the example's count.
    """
    name, shape, _ = site.operator(node)
    if name != "numel" or shape is None or not site.value(shape).varying_numbers:
        return None
    if site.value(shape).item is None:
        return None
    edit = site.replace(node, f"{site.file.library('math')}.prod({site.text(shape)})")
    return traced(site, node, frozen(site, node), [edit])
