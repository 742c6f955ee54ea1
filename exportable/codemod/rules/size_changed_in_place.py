import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.uses import Uses
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site


@rule(
    "EX113",
    "size-changed-in-place",
    ast.AugAssign,
    before="""
        width = half = x.shape[3]
        half //= 2
        return x[..., half:width]
    """,
    after="""
        width = half = x.shape[3]
        half = half // 2
        return x[..., half:width]
    """,
    remedy="Write `n = n + 1` in place of `n += 1`.",
)
def check(site: Site, node: ast.AugAssign) -> Problem | None:
    """A size that has a second name is changed with `+=` or the like.

    Under the tracer a size is a tensor, which `+=` changes in place: the other name changes too.
    The fix is unsafe where the variable may hold a real tensor, which the code means to change.
    """
    target, facts = node.target, site.facts
    if not isinstance(target, ast.Name) or target.id not in facts.before[node]:
        return None
    variable = facts.before[node][target.id]
    if not (variable.value.varying_number and site.value(target).varying_number):
        return None
    if not any(_is_shared(site, binding) for binding in variable.bindings):
        return None
    message = f"{site.quote(node)} also changes, under the tracer, every other name for this size"
    edits = site.spelled_out(Uses(augmented=[node]))
    return Problem(node, message, edits, proofs.is_number(facts, variable.bindings))


def _is_shared(site: Site, binding: ast.AST) -> bool:
    facts, parent = site.facts, site.parent(binding)
    if not site.value(binding).varying_number:
        return False
    if isinstance(binding, ast.arg) or len(getattr(parent, "targets", ())) > 1:
        return True
    source = facts.assigned(binding) or (parent and facts.assigned(parent))
    if isinstance(source, ast.Name) or isinstance(getattr(source, "value", None), ast.Name):
        return not isinstance(source, ast.Attribute)  # a copy of a name, or of a list's element
    for read in facts.reads.get(binding, ()):
        holder = site.parent(read)
        while isinstance(holder, (ast.Tuple, ast.List)):
            holder = site.parent(holder)
        if isinstance(holder, ast.Assign) or site.operator(holder)[0] == "append":
            return True
    return False
