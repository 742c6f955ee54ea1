"""The words for a dynamic axis: `height`, `height=224..1024/14`, `height/4` or `past+new`.

Never imports torch, so that the command can refuse a mistake at once.
"""

import ast
import dataclasses
import math
import operator
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

_RANGE = re.compile(r"\s*(?:(\d*)\s*\.\.\s*(\d*))?\s*(?:/\s*(\d+))?\s*")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


@dataclasses.dataclass(frozen=True)
class Range:
    """The sizes from `least` to `greatest` that are multiples of `multiple`."""

    least: int = 0
    greatest: int | None = None
    multiple: int = 1

    @classmethod
    def parse(cls, text: str) -> "Range | None":
        """From `LEAST..GREATEST/MULTIPLE`, any part of which may be left out. None if it is not."""
        if not text.strip() or not (match := _RANGE.fullmatch(text)):
            return None
        found = cls(int(match[1] or 0), int(match[2]) if match[2] else None, int(match[3] or 1))
        if not found.multiple or found.first not in found:
            raise ValueError(f"no size lies in the range {text.strip()}")
        return found

    @property
    def first(self) -> int:
        """The least size in the range, other than 0."""
        return -(-max(self.least, 1) // self.multiple) * self.multiple

    @property
    def last(self) -> int | None:
        return None if self.greatest is None else self.greatest // self.multiple * self.multiple

    def nearest(self, size: float) -> int:
        size = max(round(size / self.multiple) * self.multiple, self.first)
        return size if self.last is None else min(size, self.last)

    def __contains__(self, size: int) -> bool:
        within = self.least <= size and (self.greatest is None or size <= self.greatest)
        return within and size % self.multiple == 0

    def __and__(self, other: "Range") -> "Range":
        ends = [end for end in (self.greatest, other.greatest) if end is not None]
        multiple = math.lcm(self.multiple, other.multiple)
        return Range(max(self.least, other.least), min(ends, default=None), multiple)

    def __str__(self) -> str:
        if self == ANY:
            return "any"
        ends = f"{self.first}..{'' if self.greatest is None else self.greatest}"
        return ends if self.multiple == 1 else f"{ends}/{self.multiple}"


ANY = Range()


def split(label: str) -> tuple[str, Range]:
    """The name or formula in `label`, and the range after it."""
    name, equals, rest = label.rpartition("=")
    found = Range.parse(rest) if equals else None
    return (label, ANY) if found is None else (name.strip(), found)


def joined(name: str, sizes: Range) -> str:
    return name if sizes == ANY else f"{name}={sizes}"


class Formula:
    """A size in terms of named ones. Text that is no arithmetic is a name, whatever it holds."""

    def __init__(self, text: str, *, is_name: bool = False) -> None:
        self.text = text
        self._tree = (None if is_name else _arithmetic(text)) or ast.Name(text)
        found = (node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        self.names = list(dict.fromkeys(found))
        self.is_name = isinstance(self._tree, ast.Name)

    def at(self, sizes: Mapping[str, Any]) -> Any:
        """Exact for whole numbers. `sizes` may also be arrays."""

        def value(node: ast.AST) -> Any:
            if isinstance(node, ast.BinOp):
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            return sizes[node.id] if isinstance(node, ast.Name) else vars(node)["value"]

        return value(self._tree)

    def solve(self, name: str, size: int, known: Mapping[str, int]) -> Fraction | None:
        """The value of `name` at which the formula, taken to be linear in it, gives `size`."""
        at_zero, at_one = (Fraction(self.at({**known, name: Fraction(n)})) for n in (0, 1))
        return (size - at_zero) / (at_one - at_zero) if at_one > at_zero else None


def _arithmetic(text: str) -> ast.expr | None:
    def is_valid(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            divisor = isinstance(node.right, ast.Constant) and node.right.value
            if isinstance(node.op, (ast.Div, ast.FloorDiv)) and not divisor:
                return False
            return type(node.op) in _OPERATORS and is_valid(node.left) and is_valid(node.right)
        return isinstance(node, ast.Name) or type(getattr(node, "value", None)) is int

    if not re.fullmatch(r"[\w\s()+*/-]+", text) or re.search(r"\b\d+[^\d\W]", text):
        return None
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        return None
    has_name = any(isinstance(node, ast.Name) for node in ast.walk(tree))
    return tree if isinstance(tree, ast.BinOp) and has_name and is_valid(tree) else None
