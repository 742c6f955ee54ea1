"""Rules that find, and where they can fix, Python that exports wrongly. Never imports torch."""

from exportable.codemod.rule import Rule, SourceFinding
from exportable.codemod.rules import RULES
from exportable.codemod.runner import FileResult, run

__all__ = ["RULES", "FileResult", "Rule", "SourceFinding", "run"]
