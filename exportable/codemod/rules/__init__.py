"""The rules: one a file, as its `check`. Files whose names start with `_` hold shared parts."""

import importlib
import pkgutil
from collections.abc import Sequence

from exportable.codemod.rule import Rule

_found = (
    importlib.import_module(f"{__name__}.{module.name}").check
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
)
#: In order of code, which is also the order in which they are tried on a node.
RULES: dict[str, Rule] = {rule.code: rule for rule in sorted(_found, key=lambda rule: rule.code)}


def choose(select: Sequence[str] = (), ignore: Sequence[str] = ()) -> list[Rule]:
    """The rules named by `select` and not by `ignore`. A prefix leaves out those on request."""
    chosen = {code for word in select or ["DEFAULT"] for code in _codes(word, exact_only=True)}
    chosen -= {code for word in ignore for code in _codes(word, exact_only=False)}
    return [rule for code, rule in RULES.items() if code in chosen]


def _codes(word: str, exact_only: bool) -> list[str]:
    word = word.strip()
    if word.upper() == "DEFAULT":
        return [code for code, rule in RULES.items() if not rule.on_request]
    is_prefix = word.upper().startswith("EX")
    found = [
        rule
        for code, rule in RULES.items()
        if word.lower() == rule.name or (is_prefix and code.startswith(word.upper()))
    ]
    if not found:
        raise ValueError(f"there is no rule {word!r}; the codes are {', '.join(RULES)}")
    usual = [rule for rule in found if not rule.on_request] if exact_only else []
    return [rule.code for rule in usual or found]
