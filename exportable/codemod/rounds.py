"""Analyse a batch of files as they now stand, and run the rules over each."""

import ast
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from exportable.codemod.analysis.modules import Class, Module, last_name
from exportable.codemod.analysis.names import Names
from exportable.codemod.analysis.paths import Paths
from exportable.codemod.analysis.project import Project
from exportable.codemod.analysis.vocabulary import AUGMENTATIONS, DATA_MODULES, LOSSES
from exportable.codemod.batches import may_hold_models, size
from exportable.codemod.fixer import fix_module
from exportable.codemod.rule import Problem, Rule, SourceFinding
from exportable.codemod.text import Source

MAX_CHARACTERS = 2_000_000
#: A batch of less text than this keeps its trees whole, which is quicker.
_WORTH_SHELVING = 7_000_000
_TOO_DEEP = "it is nested too deeply to analyse"
_LAYERS = re.compile(r"\bnn\.[A-Z]\w*\(|\b(Conv|Linear|Parameter)\w*\(|register_buffer")


@dataclasses.dataclass(frozen=True)
class Checked:
    """What became of one file. `source` is its new text, if it has one."""

    source: str | None = None
    findings: list[SourceFinding] = dataclasses.field(default_factory=list)
    fixed: list[SourceFinding] = dataclasses.field(default_factory=list)
    skipped: str | None = None


class Round:
    """The analysis that starts at the models in `batch`. A file is parsed when first needed.

    `trees` are those of an earlier round, for the files that are as they were.
    """

    def __init__(
        self,
        batch: Sequence[str],
        texts: Mapping[str, str],
        paths: Paths,
        trees: Mapping[str, ast.Module],
    ) -> None:
        self.texts, self.trees = texts, trees
        self.lean = size(batch, texts) > _WORTH_SHELVING
        self.modules: dict[str, Module] = {}
        self.skipped: dict[str, str] = {}
        self.project = Project(Names(paths, self.load))
        for path in batch:
            if may_hold_models(texts[path]) and (module := self.load(path)):
                for owner in list(module.classes):
                    self.project.add_class(owner)
                    if "forward" in owner.methods and self.is_model(owner):
                        self.add_model(owner)
        self.project.settle()

    def add_model(self, owner: Class) -> None:
        self.project.add_entry(owner.methods["forward"])
        if init := owner.methods.get("__init__"):
            with contextlib.suppress(RecursionError):  # the analysis meets it again, and says so
                self.project.names.assigned_by(init)

    def is_model(self, owner: Class) -> bool:
        lineage = self.project.names.lineage(owner)
        names = [last_name(base) for relative in lineage for base in relative.node.bases]
        is_loss = any(map(LOSSES.fullmatch, [owner.node.name, *names]))
        is_module = bool(names) and "Function" not in names
        return is_module and not is_loss and not self.prepares_data(lineage, names)

    def prepares_data(self, lineage: list[Class], bases: list[str]) -> bool:
        """Whether a class has no layers, and its name or its package says that it is for data.

        If a model runs it, it is still reached from that model's `forward`.
        """
        path = Path(lineage[0].scope.module.path)
        packages = itertools.takewhile(lambda p: str(p / "__init__.py") in self.texts, path.parents)
        for_data = any(DATA_MODULES.fullmatch(part.stem) for part in (path, *packages))
        if not for_data and not any(map(AUGMENTATIONS.fullmatch, [lineage[0].node.name, *bases])):
            return False
        constructors = filter(None, (owner.methods.get("__init__") for owner in lineage))
        return not any(_LAYERS.search(init.module.source.of(init.node)) for init in constructors)

    def load(self, path: str) -> Module | None:
        if path not in self.modules and path not in self.skipped:
            text = self.texts[path]
            try:
                if len(text) > MAX_CHARACTERS:
                    raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
                module = Module(path, Source(text), self.trees.get(path), self.lean)
                if may_hold_models(text) and text.count("class ") > len(module.classes):
                    module.open_scopes()
                self.modules[path] = module
            except SyntaxError as error:
                self.skipped[path] = f"it can't be parsed: {error.msg} (line {error.lineno})"
            except (RecursionError, MemoryError):
                self.skipped[path] = _TOO_DEEP
            except ValueError as error:
                self.skipped[path] = str(error)
        return self.modules.get(path)

    def reaches(self, path: str) -> bool:
        return path in self.modules and bool(self.modules[path].reached())

    def check(self, path: str, rules: Sequence[Rule], accept: Callable[[Problem], bool]) -> Checked:
        module = self.load(path)
        if module is None or path in self.project.too_deep:
            return Checked(skipped=self.skipped.get(path, _TOO_DEEP))
        try:
            outcome = fix_module(self.project, module, rules, accept)
        except RecursionError:
            return Checked(skipped=_TOO_DEEP)
        except SyntaxError as error:
            return Checked(skipped=f"it would not compile once fixed: {error.msg}")
        for function in module.reached():
            if function.facts:
                function.facts.drop_indexes()
        text = outcome.module.source.text
        return Checked(None if text == self.texts[path] else text, outcome.remaining, outcome.fixed)

    def close(self) -> dict[str, ast.Module]:
        """Free the analysis, and give the trees that it was made from."""
        trees = {path: module.tree for path, module in self.modules.items()}
        for module in self.modules.values():
            module.release()
        vars(self).clear()
        return trees
