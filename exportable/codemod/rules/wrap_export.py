import ast

from exportable.codemod import blocks
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site, argument


@rule(
    "EX601",
    "wrap-export",
    ast.Call,
    before='torch.onnx.export(model, (x,), "model.onnx")',
    after="""
        with exportable.patched(model):
            torch.onnx.export(model, (x,), "model.onnx")
    """,
    remedy="Wrap the call in `with exportable.patched(model):`.",
    on_request=True,
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`torch.onnx.export` is called outside `exportable.patched`.

    There is a fix where the model is a name or an attribute, and so can be named twice.
    """
    if _resolved(site, node.func) != "torch.onnx.export":
        return None
    ancestor = site.parent(node)
    deferred = False
    while ancestor:
        for item in ancestor.items if isinstance(ancestor, ast.With) else ():
            if _resolved(site, getattr(item.context_expr, "func", node)) == "exportable.patched":
                return None
        deferred |= isinstance(ancestor, ast.Lambda) or hasattr(ancestor, "generators")
        ancestor = site.parent(ancestor)
    model, statement = argument(node, 0, "model"), site.facts.statement(node)
    edits = []
    if model and not deferred and not hasattr(statement, "body") and _is_name(site, model):
        # `model.eval()` and `model.cpu()` return the model itself.
        while isinstance(model, ast.Call) and isinstance(model.func, ast.Attribute):
            model = model.func.value
        context = f"{site.file.library('exportable')}.patched({site.text(model)})"
        edits = blocks.wrap_in_with(site.source, statement, context)
    return Problem(node, "this export runs without exportable's patches", edits)


def _is_name(site: Site, node: ast.expr) -> bool:
    match node:
        case ast.Call(
            func=ast.Attribute(value=model, attr="eval" | "cpu" | "cuda" | "to" | "float")
        ):
            return _is_name(site, model)
        case ast.Attribute():
            return _is_name(site, node.value) and not isinstance(node.value, ast.Call)
    return isinstance(node, ast.Name)


def _resolved(site: Site, node: ast.expr) -> str:
    if not isinstance(node, (ast.Name, ast.Attribute)):
        return ""
    refs = site.file.names.constant(site.scope_of(node), node).refs
    return next((ref for ref in refs if isinstance(ref, str)), "")
