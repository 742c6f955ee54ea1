import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._calls import as_helper
from exportable.codemod.site import Site, argument


@rule(
    "EX110",
    "clamp-to-size",
    ast.Call,
    calls=["clamp", "clip"],
    before="return x.clamp(min=0, max=x.shape[3] - 1)",
    after="return ops.clamp(x, min=0, max=x.shape[3] - 1)",
    remedy="Use `ops.clamp`.",
    in_memory=False,
    severity="note",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A bound of `clamp` or `clip` is a size.

    The graph gets a Clip node whose bounds are computed. onnxruntime runs that, but runtimes that
    turn Clip into an activation need constant bounds. `ops.clamp` exports as Max and Min, and is
    `torch.clamp` eagerly, so that gradients at the bounds stay as they were.
    """
    name, subject, first = site.operator(node)
    if name not in ("clamp", "clip") or subject is None or not site.value(subject).tensorlike:
        return None
    bounds = (argument(node, first, "min"), argument(node, first + 1, "max"))
    if not any(site.value(bound).varying_number for bound in bounds):
        return None
    plain = all(keyword.arg in ("input", "min", "max") for keyword in node.keywords)
    # Arrays have `clip` too, and so do classes of boxes.
    plain &= name == "clamp" or bool(site.called(node)) or proofs.is_tensor(site.facts, subject)
    message = f"{site.quote(node)} becomes a Clip with computed bounds"
    return Problem(node, message, as_helper(site, node, "clamp") if plain else [])
