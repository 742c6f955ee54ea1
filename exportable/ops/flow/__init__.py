"""Branches and loops that go into the graph as If and Loop. Rewritten code calls these.

Outside an export, and on anything that cannot vary, each does just what Python would.
"""

from exportable.ops.flow.branches import branch
from exportable.ops.flow.calls import lazily, own, unzipped
from exportable.ops.flow.conditions import all_of, any_of, checked, compared, quantified
from exportable.ops.flow.loops import collect, for_each, repeat
from exportable.ops.flow.numbers import arithmetic, converted
from exportable.ops.flow.truth import is_false

__all__ = [
    "all_of",
    "any_of",
    "arithmetic",
    "branch",
    "checked",
    "collect",
    "compared",
    "converted",
    "for_each",
    "is_false",
    "lazily",
    "own",
    "quantified",
    "repeat",
    "unzipped",
]
