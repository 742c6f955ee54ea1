"""Make fixed code look as a person would have left it: comments kept, no needless brackets, and
lines no longer than the file's own."""

import ast
import contextlib
import io
import keyword
import re
import tokenize
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from exportable.codemod.analysis.modules import Module
from exportable.codemod.analysis.shelf import parse
from exportable.codemod.blocks import indent_unit
from exportable.codemod.text import Edit, Source

_NARROWEST, _WIDEST = 100, 120
#: Where a line may be broken, best first. A comma stays on its line, and the others start the next.
_BREAKS = [signs.split() for signs in (",", "for", "if else", "or", "and", "| &", "+ -", "* /")]
_STATEMENT = re.compile(r"(if|elif|while|return|assert) |[\w.\[\], ]+ [-+*/]?= ")


class _Token(NamedTuple):
    text: str
    start: int
    end: int
    #: How many brackets are open around it.
    depth: int


def _tokens(text: str) -> list[_Token]:
    """Of a file, or of one line of it. An f-string is one token, on every version of Python."""
    starts, found, depth, opened = Source(text).starts, [], 0, []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
            kind = tokenize.tok_name[token.type]
            if not token.string.strip():
                continue
            start, end = (starts[row - 1] + column for row, column in (token.start, token.end))
            if kind.endswith("STRING_START"):
                opened.append(start)
            elif kind.endswith("STRING_END"):
                start = opened.pop()
            if not opened:
                depth -= token.string in (")", "]", "}")
                found.append(_Token(text[start:end], start, end, depth))
                depth += token.string in ("(", "[", "{")
    return found


def rescued_comments(module: Module, edits: Sequence[Edit]) -> list[Edit]:
    """Edits that put each comment that `edits` would delete above its statement."""
    source, found = module.source, []
    for edit in (edit for edit in edits if "#" in source.text[edit.start : edit.end]):
        holders = (n for n in ast.walk(module.tree) if isinstance(n, ast.stmt))
        start = max(s for n in holders if (s := source.starts[n.lineno - 1]) <= edit.start)
        line = source.line(source.line_at(start))
        indent = line[: len(line) - len(line.lstrip())]
        for token in _tokens(source.text[start : edit.end] + source.newline):
            lost = token.text.startswith("#") and start + token.start >= edit.start
            if lost and not any(token.text in other.text for other in edits):
                found.append(Edit(start, start, indent + token.text + source.newline))
    return found


def tidied(original: Source, fixed: Source) -> Source:
    """`fixed`, with the lines that differ from the original's made neat."""
    old = {original.line(n) for n in range(1, len(original.starts) + 1)}
    widths = map(len, old)
    limit = max([_NARROWEST, *(width for width in widths if width <= _WIDEST)])
    for step in (_unbracketed, _wrapped):
        changed = {n for n in range(1, len(fixed.starts) + 1) if fixed.line(n) not in old}
        rows: dict[int, list[_Token]] = {}
        for token in _tokens(fixed.text):
            if (row := fixed.line_at(token.start)) in changed:
                rows.setdefault(row, []).append(token)
        edits = [edit for row in rows for edit in step(original, fixed, row, rows[row], limit)]
        if edits and _says_the_same(fixed.text, (result := fixed.edited(edits)).text):
            fixed = result
    return fixed


def _says_the_same(a: str, b: str) -> bool:
    try:
        return ast.dump(parse(a, "<a>")) == ast.dump(parse(b, "<b>"))
    except SyntaxError:
        return False


def _pairs(tokens: Sequence[_Token]) -> Iterator[tuple[int, int]]:
    """The positions of the brackets that open and close among `tokens`."""
    opened = []
    for position, token in enumerate(tokens):
        if token.text in ("(", "[", "{"):
            opened.append(position)
        elif token.text in (")", "]", "}") and opened:
            yield opened.pop(), position


def _unbracketed(
    original: Source, fixed: Source, row: int, tokens: list[_Token], limit: int
) -> Iterator[Edit]:
    """Take out brackets that a fix left around one call, or around all that other brackets hold."""
    texts = ["", *(token.text for token in tokens), ""]
    for first, last in _pairs(tokens):
        before, after = texts[first], texts[last + 2]
        is_call = before[-1:] in (")", "]") or (
            before.isidentifier() and not keyword.iskeyword(before)
        )
        group = fixed.text[tokens[first].start : tokens[last].end]
        if tokens[first].text != "(" or is_call or not before:
            continue
        try:
            inner = ast.parse(group, mode="eval").body
        except SyntaxError:
            continue
        if isinstance(inner, (ast.Tuple, ast.GeneratorExp, ast.NamedExpr, ast.Yield)):
            continue
        alone = before in ("(", "[", ",", "=", "return") and after in (")", "]", ",", "")
        alone &= bool(after) or not tokens[last].depth
        if alone or isinstance(inner, (ast.Call, ast.Subscript, ast.Name)):
            written = fixed.text[tokens[first - 1].start : tokens[last].end]
            if written not in original.text and fixed.text[tokens[first].start - 1] in " ([=":
                yield from (Edit(t.start, t.end, "") for t in (tokens[first], tokens[last]))


def _wrapped(
    original: Source, fixed: Source, row: int, tokens: list[_Token], limit: int
) -> Iterator[Edit]:
    line = fixed.line(row)
    code = [token for token in tokens if not token.text.startswith("#")]
    start = fixed.starts[row - 1]
    indent = line[: len(line) - len(line.lstrip())]
    if not code or code[-1].end - start <= limit or line.endswith("\\"):
        return
    # A comment at the end may be addressed to a checker, and is left on its line.
    if code[0].start - start != len(indent) or code[-1].end > start + len(line) or code != tokens:
        return
    lines = _lines(fixed.text, code, indent, indent_unit(indent), limit, code[0].depth > 0)
    yield Edit(start, code[-1].end, fixed.newline.join(lines))


def _lines(
    text: str, tokens: Sequence[_Token], indent: str, unit: str, limit: int, bracketed: bool
) -> list[str]:
    """`tokens` on as few lines as fit."""

    def laid_out(part: Sequence[_Token], deeper: bool = False, free: bool = True) -> list[str]:
        return _lines(text, part, indent + unit * deeper, unit, limit, free)

    whole = indent + text[tokens[0].start : tokens[-1].end]
    if len(whole) <= limit:
        return [whole]
    level = min(token.depth for token in tokens)
    for signs in _BREAKS if bracketed else ():
        cuts = [
            i + (token.text == ",")
            for i, token in enumerate(tokens[1:-1], 1)
            if token.text in signs and token.depth == level and text[token.end] == " "
        ]
        if cuts:
            pieces = zip([0, *cuts], [*cuts, len(tokens)], strict=True)
            return [line for a, b in pieces for line in laid_out(tokens[a:b])]
    pairs = [(a, b) for a, b in _pairs(tokens) if tokens[a].depth == level and b > a + 1]
    a, b = max(pairs, key=lambda p: tokens[p[1]].end - tokens[p[0]].start, default=(0, 0))
    head, tail = text[tokens[0].start : tokens[a].end], text[tokens[b].start : tokens[-1].end]
    opening = None if bracketed else _STATEMENT.match(whole.lstrip())
    loose = any(t.text in ("if", "and", "or") and t.depth == level for t in tokens)
    if opening and (
        loose or not b or " " in tail or tail.endswith(":") or len(indent + head) > limit
    ):
        first = next(i for i, t in enumerate(tokens) if t.start - tokens[0].start >= opening.end())
        stops = (":", ",") if opening[1] not in (None, "return") else ()
        ends = (
            i for i, t in enumerate(tokens) if i > first and t.text in stops and t.depth == level
        )
        end = next(ends, len(tokens))
        rest = text[tokens[end].start : tokens[-1].end] if end < len(tokens) else ""
        return [f"{indent}{opening[0]}(", *laid_out(tokens[first:end], True), f"{indent}){rest}"]
    if not b:
        return [whole]
    return [indent + head, *laid_out(tokens[a + 1 : b], True), indent + tail]
