import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site
from exportable.codemod.text import Edit


@rule(
    "EX304",
    "cuda-in-forward",
    ast.Call,
    calls=["cuda"],
    before="return x + torch.arange(x.shape[3]).cuda()",
    after="return x + torch.arange(x.shape[3]).to(x.device)",
    remedy="Use `.to(x.device)` with an input `x`, or register the tensor as a buffer.",
    safety="unsafe",
    in_memory=False,
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`.cuda()` is called during `forward`.

    The model then can't be exported on the CPU. The fix moves the tensor to an input's device. It
    is unsafe because a model that is given CPU tensors, and moves them itself, will now not.
    """
    if not isinstance(node.func, ast.Attribute) or node.func.attr != "cuda" or site.called(node):
        return None
    facts = site.facts
    ancestor: ast.AST | None = node
    while ancestor := site.parent(ancestor or node):
        if "cuda" in ast.unparse(getattr(ancestor, "test", ast.Pass())):
            return None  # as under `if x.is_cuda:`
    inputs = [
        name
        for name, variable in facts.before[facts.statement(node)].items()
        if variable.value.tensorlike and all(isinstance(b, ast.arg) for b in variable.bindings)
    ]
    edits = []
    if inputs and inputs[0] != ast.unparse(node.func.value):
        start = site.source.end(node.func) - len("cuda")
        edits = [Edit(start, site.source.end(node), f"to({inputs[0]}.device)")]
    return Problem(node, "`.cuda()` ties the export to a GPU", edits, safe=False)
