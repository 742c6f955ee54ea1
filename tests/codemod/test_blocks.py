"""A statement that is replaced keeps its comments."""

import ast

import pytest

from exportable.codemod import blocks
from exportable.codemod.text import Source

OLD = '''\
def f(x):
    if x:  # first
# second
        y = "# a string" + """
  # another"""
\f
    elif x is None:  # third
        y = (1,  # fourth
  2)  # last
'''


def replaced(text, pick):
    source = Source(text)
    node = pick(ast.parse(text).body[0].body[0])
    return source.edited(blocks.replace_statement(source, node, ["y = 0  # fourth"])).text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("end", ["\n", ""])
def test_comments_go_above_and_strings_are_not_comments(newline, end):
    lines = ["def f(x):", "# first", "# second", "# third", "# last", "y = 0  # fourth"]
    text = replaced((OLD.rstrip() + end).replace("\n", newline), lambda node: node)
    assert text == ("\n    ".join(lines) + end).replace("\n", newline)


def test_an_elif_becomes_an_else():
    text = replaced(OLD, lambda node: node.orelse[0])
    assert text.endswith("\n    else:\n        # third\n        # last\n        y = 0  # fourth\n")
