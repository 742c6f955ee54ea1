import ast

from exportable.codemod import blocks
from exportable.codemod.drop_ins import DROP_INS
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site
from exportable.codemod.text import Edit

_HOME = "exportable.models"


@rule(
    "EX602",
    "drop-in-imports",
    ast.ImportFrom,
    ast.Call,
    before="from torchvision.models import resnet50, swin_t",
    after="""
        from torchvision.models import resnet50
        from exportable.models import swin_t
    """,
    remedy="Import it from `exportable.models`.",
    on_request=True,
)
def check(site: Site, node: ast.ImportFrom | ast.Call) -> Problem | None:
    """A model that has a drop-in is taken from its own library.

    The drop-in takes the same arguments and weights, and exports with a bare `torch.onnx.export`.
    Calls such as `torchvision.models.swin_t()` are switched too. A class that the file subclasses,
    or tests for with `isinstance`, is left alone.
    """
    if isinstance(node, ast.Call):
        return _call(site, node)
    moved = [
        alias
        for alias in node.names
        if not node.level
        and node.module in DROP_INS.get(alias.name, ())
        and _is_only_called(site, alias.asname or alias.name)
    ]
    if not moved:
        return None
    message = f"`{moved[0].name}` has a drop-in that exports correctly"
    kept = [alias for alias in node.names if alias not in moved]
    if not kept:
        start = site.source.start(node)
        home = site.source.text.index(node.module or "", start + len("from"))
        return Problem(node, message, [Edit(home, home + len(node.module or ""), _HOME)])
    lines = [
        f"from {module} import {', '.join(map(site.text, aliases))}"
        for module, aliases in ((node.module, kept), (_HOME, moved))
    ]
    return Problem(node, message, blocks.replace_statement(site.source, node, lines))


def _is_only_called(site: Site, name: str) -> bool:
    for mention in site.facts.mentions(name):
        parent = site.parent(mention)
        parent = site.parent(parent) if isinstance(parent, ast.Tuple) else parent
        tested = ast.unparse(getattr(parent, "func", ast.Pass())) in ("isinstance", "issubclass")
        if tested or isinstance(parent, ast.ClassDef):
            return False
    return True


def _call(site: Site, node: ast.Call) -> Problem | None:
    if not isinstance(node.func, ast.Attribute) or node.func.attr not in DROP_INS:
        return None
    name = node.func.attr
    refs = site.file.names.constant(site.scope_of(node), node.func).refs
    if not refs & {f"{module}.{name}" for module in DROP_INS[name]}:
        return None
    edit = site.replace(node.func, f"{site.file.library(_HOME)}.{name}")
    return Problem(node.func, f"`{name}` has a drop-in that exports correctly", [edit])
