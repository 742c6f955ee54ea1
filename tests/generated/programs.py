"""A hypothesis strategy for the source of a module with a class `Net`."""

import re

from hypothesis import strategies as st

from generated.idioms import IDIOMS, MODULE, PARTS, SURROUNDINGS

_HOLE = re.compile(r"<(\w+)>")
_ALL = [idiom for idioms in IDIOMS.values() for idiom in idioms]


def _filled(text, hole, lines):
    """`text` with `lines` in place of the first `<hole>`, indented as that is."""
    start = text.index(f"<{hole}>")
    line = text[text.rfind("\n", 0, start) + 1 : start]
    indent = line if line.isspace() else ""
    return text.replace(f"<{hole}>", lines.replace("\n", "\n" + indent), 1)


@st.composite
def programs(draw, idioms=tuple(_ALL)):
    # One seed for all choices: separate draws would mostly give small changes to earlier programs.
    random = draw(st.randoms(use_true_random=True))
    # An idiom with more holes has more programs.
    (idiom,) = random.choices(idioms, [1 + 3 * len(_HOLE.findall(idiom)) for idiom in idioms])
    constructor, _, body = idiom.rpartition("\n---\n")
    text = _filled(MODULE, "body", _filled(random.choice(SURROUNDINGS), "idiom", body))
    text = _filled(text, "constructor", constructor or "pass")
    while hole := _HOLE.search(text):
        part = random.choice(PARTS[hole[1]])
        text = _filled(text, hole[1], f"({part})" if " if " in part and "\n" not in part else part)
    return text
