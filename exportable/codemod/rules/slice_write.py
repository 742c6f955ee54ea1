import ast

from exportable.codemod.analysis.facts import integer
from exportable.codemod.analysis.vocabulary import ELEMENTWISE
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._choices import shaped_like
from exportable.codemod.rules._views import index_parts, is_slice_of_tensor
from exportable.codemod.site import ATOM, Site


@rule(
    "EX402",
    "slice-write",
    ast.Assign,
    ast.AugAssign,
    before="""
        y = x.abs()
        y[..., :2] = y[..., :2] * 8 - 2
        return y
    """,
    after="""
        y = x.abs()
        y = torch.cat([(y[..., :2] * 8 - 2).type_as(y), y[..., 2:]], dim=-1)
        return y
    """,
    remedy="Build the result from its parts, with `torch.cat`, `torch.stack` or `F.pad`.",
    safety="unsafe",
    in_memory=False,
    severity="note",
)
def check(site: Site, node: ast.Assign | ast.AugAssign) -> Problem | None:
    """A slice of a tensor is assigned to.

    The graph is right, but each write becomes a ScatterND, with index tensors as large as the
    slice. The fix concatenates instead, where one axis is sliced at constant places, the new values
    have the slice's shape, and nothing else refers to the tensor. It is unsafe because the result
    may have other strides, on which a later `.view` depends. In an export an operator patch does
    the same work.
    """
    target = node.target if isinstance(node, ast.AugAssign) else node.targets[0]
    if not isinstance(target, ast.Subscript) or not is_slice_of_tensor(site, target):
        return None
    if site.called(getattr(site.parent(node), "test", None)) == "torch.jit.is_tracing":
        return None  # written by the fix for EX401
    if site.is_for_tracing(site.facts.parents[node]):
        return None
    message = f"the write to {site.quote(target)} becomes a ScatterND"
    text = None
    if (
        isinstance(node, ast.Assign)
        and len(node.targets) == 1
        and isinstance(target.value, ast.Name)
        and shaped_like(site, node.value) == ast.unparse(target)
        and _is_unshared(site, target.value)
    ):
        text = _concatenated(site, target, node.value)
    edits = [site.replace(target, text)._replace(end=site.source.end(node))] if text else []
    return Problem(target, message, edits, safe=False)


def _concatenated(site: Site, target: ast.Subscript, value: ast.expr) -> str | None:
    parts, tensor = index_parts(target), site.text(target.value)
    texts = [site.source.of(part) for part in parts]
    sliced = [position for position, text in enumerate(texts) if text not in (":", "...")]
    part = parts[sliced[0]] if len(sliced) == 1 else None
    if not isinstance(part, ast.Slice) or part.step:
        return None
    position, low, high = sliced[0], integer(part.lower), integer(part.upper)
    if (part.lower and low is None) or (part.upper and high is None):
        return None
    if low and high is not None and not 0 <= low <= high:
        return None

    def piece(bounds: str) -> str:
        return f"{tensor}[{', '.join([*texts[:position], bounds, *texts[position + 1 :]])}]"

    pieces = [piece(f":{low}")] if low else []
    pieces.append(f"{site.text(value, ATOM)}.type_as({tensor})")
    pieces += [piece(f"{high}:")] if high is not None else []
    axis = position - len(parts) if "..." in texts[:position] else position
    return f"{tensor} = {site.torch}.cat([{', '.join(pieces)}], dim={axis})"


def _is_unshared(site: Site, name: ast.Name) -> bool:
    """Whether the tensor was made here, and no other name or view of it exists yet."""
    facts = site.facts
    for binding in facts.bindings.get(name, ()):
        made = facts.assigned(binding)
        copies = site.operator(made)[0] in {*ELEMENTWISE, "cat"} - {"contiguous", "detach", "float"}
        if not (isinstance(made, ast.BinOp) or copies) or "inplace" in ast.unparse(made or name):
            return False
    for mention in facts.mentions(name.id):
        if isinstance(mention.ctx, ast.Store) or mention not in facts.values:
            if mention not in facts.values:
                return False
        elif facts.bindings[mention] & facts.bindings[name] and not _is_passing(
            site, mention, name
        ):
            return False
    return True


def _is_passing(site: Site, read: ast.Name, write: ast.Name) -> bool:
    """Whether `read` leaves no alias behind that the write should have changed."""
    statement = site.facts.statement(read)
    loops = any(
        isinstance(s, (ast.For, ast.While)) and write in ast.walk(s) for s in site.facts.before
    )
    if statement is site.facts.statement(write) or (read.lineno > write.lineno and not loops):
        return True
    user = site.parent(read)
    if isinstance(user, ast.Subscript):
        if isinstance(user.ctx, ast.Store):
            return True
        user = site.parent(user)
    return isinstance(user, ast.BinOp) or getattr(user, "attr", "") in ("shape", "size", "dtype")
