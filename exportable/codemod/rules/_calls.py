"""Shared by the rules that swap a torch call for its namesake in `ops`."""

import ast

from exportable.codemod.site import Site
from exportable.codemod.text import Edit


def as_helper(site: Site, call: ast.Call, name: str) -> list[Edit]:
    """Turn `torch.f(x, ...)` or `x.f(...)` into `ops.name(x, ...)`."""
    if site.called(call) or not isinstance(call.func, ast.Attribute):
        return [site.replace(call.func, f"{site.ops}.{name}")]
    bracket = site.source.text.index("(", site.source.end(call.func)) + 1
    space = " " * (site.source.text[bracket] not in "\r\n")
    opening = f"{site.ops}.{name}({site.text(call.func.value)},{space}"
    return [site.replace(call.func, opening)._replace(end=bracket)]
