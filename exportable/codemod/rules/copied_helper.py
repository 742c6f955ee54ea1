import ast
from typing import NamedTuple

from exportable.codemod import blocks
from exportable.codemod.analysis.modules import Function
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site
from exportable.codemod.text import Edit
from exportable.digests import copies
from exportable.digests.syntax import combine, digest


class _Helper(NamedTuple):
    digests: tuple[str, ...]
    owner: str
    #: A call to `ops`, with a number in braces for each of the function's parameters.
    call: str
    #: The function whose digest is part of this one's.
    inlines: str | None = None


_HELPERS = [
    _Helper(copies.SWIN_PARTITION, "Swin", "window_partition({0}, {1})"),
    _Helper(copies.SWIN_REVERSE, "Swin", "window_reverse({0}, {1}, {2}, {3})"),
    _Helper(
        copies.SWIN_MASK,
        "Swin",
        "shifted_window_mask({1}, {0}.window_size, {0}.shift_size)",
        "window_partition",
    ),
    _Helper(copies.SAM_PARTITION, "SAM", "padded_window_partition({0}, {1})"),
    _Helper(copies.SAM_UNPARTITION, "SAM", "padded_window_reverse({0}, {1}, {2}, {3})"),
    _Helper(copies.SAM_TABLE, "SAM", "relative_position_table({0}, {1}, {2})"),
    _Helper(
        copies.SAM_POSITIONS,
        "SAM",
        "add_decomposed_relative_positions({0}, {1}, {2}, {3}, {4}, {5})",
        "get_rel_pos",
    ),
]
_MOST_STATEMENTS = 16


@rule(
    "EX501",
    "copied-helper",
    ast.FunctionDef,
    before="""
        def window_reverse(windows, window_size, H, W):
            ...  # the lines from Microsoft's Swin
    """,
    after="""
        def window_reverse(windows, window_size, H, W):
            if not torch.jit.is_scripting() and ops.is_tracing():
                return ops.window_reverse(windows, window_size, H, W)
            ...  # the lines from Microsoft's Swin
    """,
    remedy="Call its counterpart in `exportable.ops`.",
    in_memory=False,
)
def check(site: Site, node: ast.FunctionDef) -> Problem | None:
    """A function is a copy of a window or relative position helper of Swin or SAM.

    Those fix the batch size, the padding or a table's length at the example's. A copy is known by
    its code, whatever its names, comments and layout. The fix calls the counterpart while
    tracing, and leaves the copy for every other run. Exports need no fix: a patch recognises the
    same copies.
    """
    if len(node.body) > _MOST_STATEMENTS or not _may_be_a_copy(site.source.of(node)):
        return None
    own = digest(node)
    helper = next((h for h in _HELPERS if _digest(site, own, h) in h.digests), None)
    if helper is None:
        return None
    first = node.body[ast.get_docstring(node) is not None]
    call = helper.call.format(*(parameter.arg for parameter in site.facts.function.positional))
    source, edits = site.source, []
    if indent := source.indent(first):
        line = first.lineno
        while source.line(line - 1).lstrip().startswith("#"):  # they are about the first statement
            line -= 1
        lines = [
            f"if {site.while_tracing}:",
            f"{blocks.indent_unit(indent)}return {site.ops}.{call}",
        ]
        start = source.starts[line - 1]
        edits = [Edit(start, start, "".join(indent + text + source.newline for text in lines))]
    message = f"`{node.name}` is a copy of {helper.owner}'s, which exports badly"
    return Problem(node, message, edits)


def _may_be_a_copy(text: str) -> bool:
    """A digest is dear, so a function gets none unless it has the words of one of the helpers."""
    moves_windows = "//" in text and ("permute" in text or "transpose" in text)
    return moves_windows or any(word in text for word in ("masked_fill", "interpolate", "einsum"))


def _digest(site: Site, own: str, helper: _Helper) -> str | None:
    if helper.inlines is None:
        return own
    inlined = site.file.module.scope.names.get(helper.inlines)
    if isinstance(inlined, Function) and isinstance(inlined.node, ast.FunctionDef):
        return combine(own, digest(inlined.node))
    return None
