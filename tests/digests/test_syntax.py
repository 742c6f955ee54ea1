import ast

import pytest

from exportable.digests.syntax import digest

SOURCE = "def f(x, k=2):\n    y = [v * k for v in x]\n    return g(y, axis=1), f'{k}'\n"


def of(source):
    return digest(ast.parse(source).body[0])


def test_the_digest_is_stable():
    """Patches hold digests, also other people's, so they may never change."""
    assert of(SOURCE) == "4a05030aa80d"


@pytest.mark.parametrize(
    ("old", "new"),
    [("def f", "@d\ndef h"), ("y", "z"), ("k=2):", "k: int = 2) -> None:\n    'Doc.'  # note")],
)
def test_names_and_notes_do_not_count(old, new):
    assert of(SOURCE.replace(old, new)) == of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("k=2", "k=3"), ("v * k", "k * v"), ("g(", "h("), ("axis", "dim"), ("(y", "(x")],
)
def test_what_the_code_does_counts(old, new):
    assert of(SOURCE.replace(old, new)) != of(SOURCE)
