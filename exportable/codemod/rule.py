"""What a rule is, and what it hands back."""

import ast
import dataclasses
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from exportable.codemod.text import Edit
from exportable.findings import Finding, Severity

if TYPE_CHECKING:
    from exportable.codemod.site import Site

Safety = Literal["safe", "unsafe"]


@dataclasses.dataclass(frozen=True)
class SourceFinding(Finding):
    """A finding with its extent in the source, counted from 1, and the kind of fix on offer."""

    column: int = 1
    end_line: int = 1
    end_column: int = 1
    fix: Safety | None = None


@dataclasses.dataclass(frozen=True)
class Problem:
    """What a rule found at `node`. Its `edits` are applied together or not at all."""

    node: ast.expr | ast.stmt
    message: str
    edits: Sequence[Edit] = ()
    safe: bool = True
    #: Whether to apply the edits in memory, if not just when they are safe.
    in_memory: bool | None = None
    #: Too uncertain to report, though the edits do no harm.
    silent: bool = False
    #: Code that the edits leave as it is, but that no trace runs any more, and so needs no fixes.
    bypasses: Edit | None = None

    @property
    def safety(self) -> Safety | None:
        if not self.edits:
            return None
        return "safe" if self.safe else "unsafe"


Check = Callable[["Site", Any], Problem | None]


@dataclasses.dataclass(frozen=True)
class Rule:
    """One kind of fault. `safety` is that of its best fix: a given site may get less."""

    code: str
    name: str
    summary: str
    explanation: str
    before: str
    after: str
    remedy: str
    safety: Safety | None
    on_request: bool
    #: Whether `exportable.patched` applies it.
    in_memory: bool
    #: Whether it looks at all of a file, and not only at what a `forward` can reach.
    whole_file: bool
    severity: Severity
    nodes: tuple[type[ast.AST], ...] = dataclasses.field(repr=False)
    check: Check = dataclasses.field(repr=False)
    #: If there are any, it only sees calls to these: `f` stands for `f()`, `a.b.f()` and `x.f()`.
    calls: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)


def rule(
    code: str,
    name: str,
    *nodes: type[ast.AST],
    before: str,
    after: str,
    remedy: str,
    safety: Safety | None = "safe",
    on_request: bool = False,
    in_memory: bool = True,
    severity: Severity = "warning",
    calls: Iterable[str] = (),
) -> Callable[[Check], Rule]:
    """Make a rule of a function that checks `nodes`. Its docstring is summary and explanation."""

    def define(check: Check) -> Rule:
        summary, _, explanation = (check.__doc__ or name).partition("\n")
        return Rule(
            code=code,
            name=name,
            summary=summary,
            explanation=textwrap.dedent(explanation).strip(),
            before=textwrap.dedent(before).strip(),
            after=textwrap.dedent(after).strip(),
            remedy=remedy,
            safety=safety,
            on_request=on_request,
            in_memory=in_memory and safety is not None and not on_request,
            whole_file=on_request,
            severity=severity,
            nodes=nodes,
            check=check,
            calls=frozenset(calls),
        )

    return define
