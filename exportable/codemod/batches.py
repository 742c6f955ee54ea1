"""Divide a project into batches of files that can be analysed apart.

The division is a guess from the text of the imports, made without parsing. The analysis of a batch
says which files it ran into, so a wrong guess costs time and changes no result.
"""

import collections
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from exportable.codemod.analysis.names import LIBRARIES
from exportable.codemod.analysis.paths import Paths

#: Unrelated files are put together up to this much text, since each batch has a cost of its own.
BATCH_CHARACTERS = 3_000_000

_FROM = re.compile(r"from (\.*)([\w.]*) import (\([^)]*\)|.*)")
_IMPORT = re.compile(r"\nimport ([\w.]+)")
_DEFINITION = re.compile(r"\n(?:def (\w+)|class (\w+)(\([^)]*\))?)")
_WORD = re.compile(r"\w+|\*")

Batch = tuple[str, ...]


def may_hold_models(text: str) -> bool:
    return "forward" in text


def divided(texts: Mapping[str, str], paths: Paths) -> list[Batch]:
    """Every file in one batch, and the largest batch first."""
    if size(texts, texts) <= BATCH_CHARACTERS:
        return [tuple(texts)]
    groups = joined(((path,) for path in texts), _Imports(texts, paths).links())
    batches: list[Batch] = []
    room = 0
    for needed, group in sorted(((size(group, texts), group) for group in groups), reverse=True):
        if needed > room:
            batches.append(())
            room = BATCH_CHARACTERS
        batches[-1] += group
        room -= needed
    return batches


def size(batch: Iterable[str], texts: Mapping[str, str]) -> int:
    return sum(len(texts[path]) for path in batch)


def joined(batches: Iterable[Batch], links: Iterable[tuple[str, str]]) -> list[Batch]:
    """`batches`, with any two that hold the ends of a link made one."""
    homes = {path: home for home in map(list, batches) for path in home}
    for link in links:
        small, large = sorted((homes[path] for path in link), key=len)
        if small is not large:
            large += small
            homes.update(dict.fromkeys(small, large))
    return list(map(tuple, {id(home): home for home in homes.values()}.values()))


class _Outline(NamedTuple):
    functions: set[str]
    classes: set[str]
    bases: set[str]
    #: The files that each name is imported from. Under "*" are those that may give any name.
    sources: dict[str, list[str]]
    #: The files that are imported as modules.
    modules: list[str]


class _Imports:
    def __init__(self, texts: Mapping[str, str], paths: Paths) -> None:
        self.texts, self.paths = texts, paths
        self.with_models = {path for path, text in texts.items() if may_hold_models(text)}
        self._outlines: dict[str, _Outline] = {}

    def links(self) -> Iterator[tuple[str, str]]:
        """Pairs of files of which the first is likely to run, or inherit, code of the second."""
        waiting, seen = list(self.with_models), set(self.with_models)
        for path in waiting:
            outline = self._outline(path)
            others = {*outline.modules, *outline.sources.get("*", ())}
            for name, sources in outline.sources.items():
                others.update(self._homes(name, sources, path))
            yield from ((path, other) for other in others)
            waiting += others - seen
            seen |= others

    def _homes(self, name: str, sources: list[str], user: str) -> Iterator[str]:
        """Where `name` is defined, unless it is a class that `user` seems only to mention."""
        sources = list(sources)
        for path in sources:
            outline = self._outline(path)
            if name in outline.functions:
                yield path
            elif name in outline.classes:
                inherited = name in self._outline(user).bases
                if path in self.with_models or inherited or f"{name}(" in self.texts[user]:
                    yield path
            else:
                further = outline.sources.get(name) or outline.sources.get("*", [])
                sources += [source for source in further if source not in sources]

    def _outline(self, path: str) -> _Outline:
        if path in self._outlines:
            return self._outlines[path]
        text, find = "\n" + self.texts[path], self.paths.find
        found = _Outline(set(), set(), set(), collections.defaultdict(list), [])
        for function, owner, bases in _DEFINITION.findall(text):
            found.functions.add(function)
            found.classes.add(owner)
            found.bases.update(_WORD.findall(bases))
        for module in _IMPORT.findall(text):
            if module.partition(".")[0] not in LIBRARIES:
                found.modules.extend(filter(None, [find(tuple(module.split(".")), path, False)]))
        for dots, module, names in _FROM.findall(text):
            if not dots and module.partition(".")[0] in LIBRARIES:
                continue
            parts = self.paths.named(path, module, len(dots))
            home = find(parts, path, bool(dots))
            for name in _WORD.findall(names):
                if inner := find((*parts, name), path, bool(dots)):
                    found.modules.append(inner)
                if home:
                    found.sources[name].append(home)
        self._outlines[path] = found
        return found
