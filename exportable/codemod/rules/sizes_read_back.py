import ast

from exportable.codemod.analysis.uses import uses
from exportable.codemod.analysis.values import Kind
from exportable.codemod.analysis.vocabulary import OPS
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site
from exportable.codemod.text import Edit

_CONSTRUCTORS = ("torch.tensor", "torch.as_tensor", OPS + "tensor")


@rule(
    "EX109",
    "sizes-read-back",
    ast.Assign,
    before="""
        sizes = torch.as_tensor([x.shape[2:]])
        return [x.reshape(-1, h * w) for h, w in sizes]
    """,
    after="""
        sizes = [x.shape[2:]]
        return [x.reshape(-1, h * w) for h, w in sizes]
    """,
    remedy="Keep the sizes in a list, and loop over that.",
    safety="unsafe",
    in_memory=False,
)
def check(site: Site, node: ast.Assign) -> Problem | None:
    """Sizes are put in a tensor, and then read back one by one to be used as sizes.

    Dynamo can't tell that such a value is a size, and fails at the first `split` or `reshape`. The
    fix loops over the list instead. It is unsafe only in that the loop then yields ints, and not
    0-d tensors. In an export an operator patch does the same work.
    """
    match node:
        case ast.Assign(targets=[ast.Name() as target], value=ast.Call(args=[data]) as call):
            rows = site.value(data)
        case _:
            return None
    if site.called(call) not in _CONSTRUCTORS or rows.element().kind is not Kind.SEQUENCE:
        return None
    reads = list(site.facts.reads.get(target, ()))
    loops = [r for r in reads if site.facts.bindings[r] == {target} and _yields_sizes(site, r)]
    indent = site.source.indent(node)
    if not loops or not rows.varying_numbers or not rows.element().element().integral:
        return None
    if len(loops) + 1 == len(site.facts.mentions(target.id)):
        edits = [site.replace(call, site.text(data))]
    elif indent is not None:
        name, start = site.fresh(f"{target.id}_list"), site.source.start(node)
        edits = [Edit(start, start, f"{name} = {site.text(data)}{site.source.newline}{indent}")]
        edits += [site.replace(use, name) for use in (data, *loops)]
    else:
        edits = []
    message = f"the sizes in `{target.id}` are data to dynamo when they are read back"
    return Problem(call, message, edits, safe=False)


def _yields_sizes(site: Site, read: ast.Name) -> bool:
    """Whether `read` is looped over, row by row, for numbers that are only used as sizes."""
    parent, position = site.parent(read), None
    if isinstance(parent, ast.Call) and site.called(parent) in ("zip", "enumerate"):
        position = parent.args.index(read) + (site.called(parent) == "enumerate")
        parent = site.parent(parent)
    if not isinstance(parent, (ast.For, ast.comprehension)):
        return False
    row: ast.expr | None = parent.target
    if position is not None:
        row = (
            row.elts[position] if isinstance(row, ast.Tuple) and position < len(row.elts) else None
        )
    if not isinstance(row, ast.Tuple):
        return False
    numbers = [use for part in row.elts for use in site.facts.reads.get(part, ())]
    return all(_is_used_as_size(site, number) for number in numbers)


def _is_used_as_size(site: Site, node: ast.AST) -> bool:
    while isinstance(site.parent(node), ast.BinOp):
        node = site.facts.parents[node]
    if isinstance(site.parent(node), ast.Attribute):
        return False
    found = uses(site.facts, node)
    return found.safe and not found.augmented
