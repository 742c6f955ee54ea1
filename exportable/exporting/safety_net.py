"""If our own patches or fixes spoil an export, find out which, and export without them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from exportable.diagnosis.failure import is_raised_by_us
from exportable.engine.registry import Patch
from exportable.engine.session import Change, Options
from exportable.exporting.outcome import Outcome
from exportable.findings import Finding

#: Exports spent on a search, when the model does not export with none of the suspects either.
_MOST_GUESSES = 6


def rescued(
    first: Outcome, options: Options, attempt: Callable[[Options], Outcome], is_small: bool
) -> Outcome:
    """`first`, or a better outcome with the fewest changes left out that the search found."""
    is_ours = first.error is not None and is_raised_by_us(first.error)
    # Without its own patch, a large model may take all memory. That needs a reason.
    may_risk = is_small or is_ours or (first.error is None and first.is_broken)
    kept = [] if may_risk else [patch for patch in options.patches if patch.is_for_a_model]
    suspects = [change for change in first.changes if change not in kept]
    if not first.is_wrong or not (suspects or is_ours or first.passes_ran):
        return first

    def is_cure(outcome: Outcome) -> bool:
        return not (outcome.is_broken if first.is_broken else outcome.is_wrong)

    def without(changes: Sequence[Change]) -> Outcome | None:
        outcome = attempt(options.without(changes))
        return outcome if is_cure(outcome) else None

    best = attempt(
        dataclasses.replace(options, patches=kept, source_fixes=False, passes=bool(kept))
    )
    guilty = suspects
    if not is_cure(best):
        last = best if is_ours and best.error is not None else first  # ours would hide the cause
        if _where(best) == _where(first):
            return last
        # The model needs some of them, and another may still be in its way.
        guesses = ((group, without(group)) for group in _guesses(suspects))
        guilty, found = next((guess for guess in guesses if guess[1]), ([], None))
        if found is None:
            return last
        best = found
    elif guilty and (found := without(guilty)):
        best = found  # in which the passes, and the patches that these hid, can run
    else:
        guilty, left_out = [], "all patches, fixes and graph passes"
        unpassed = attempt(dataclasses.replace(options, passes=False)) if first.passes_ran else None
        if unpassed and is_cure(unpassed):
            best, left_out = unpassed, "the graph passes"
        message = f"{left_out} were left out: with them, {_harm(first)}"
        best.findings.append(Finding("patch-at-fault", message, severity="note"))
    while smaller := next(((g, o) for g in _parts(guilty) if (o := without(g))), None):
        guilty, best = smaller
    best.findings += [_finding(change, first) for change in guilty]
    best.left_out = guilty
    return best


def _where(outcome: Outcome) -> object:
    fault = outcome.fault
    return fault and (fault.code, fault.location, type(outcome.error))


def _guesses(suspects: list[Change]) -> list[list[Change]]:
    """All the fixes, and then single suspects. The last to run is the likeliest to have raised."""
    fixes: list[Change] = [change for change in suspects if not isinstance(change, Patch)]
    singles = [[change] for change in reversed(suspects)]
    return [*[fixes] * (len(fixes) > 1), *singles][:_MOST_GUESSES]


def _parts(changes: list[Change]) -> Iterator[list[Change]]:
    """Each half, and then all but one, as two may be guilty."""
    middle = len(changes) // 2
    if middle:
        yield from (changes[middle:], changes[:middle])
    if len(changes) > 2:
        yield from ([other for other in changes if other is not change] for change in changes)


def _harm(first: Outcome) -> str:
    if first.error is not None:
        return f"the export raised {type(first.error).__name__}"
    trials = first.verdict.report.trials if first.verdict else []
    wrong = (f"the graph was wrong at {trial.label}" for trial in trials if trial.failed)
    return next(wrong, "the graph did not load")


def _finding(change: Change, first: Outcome) -> Finding:
    harm = _harm(first)
    if isinstance(change, Patch):
        message = f"patch {change.name} is at fault, and was left out: with it, {harm}"
        remedy = f"Pass skip=[{change.name!r}] to save the search, and tell the patch's authors."
        # Nothing is asked of the user about a patch of ours.
        return Finding(
            "patch-at-fault",
            message,
            remedy=remedy,
            severity="note" if change.builtin else "warning",
        )
    name = change.old.__qualname__
    codes = ", ".join(dict.fromkeys(finding.code for finding in change.findings))
    message = f"the fix of {name} ({codes}) is at fault, and was left out: with it, {harm}"
    place = change.findings[0]
    return Finding("fix-at-fault", message, place.file, place.line, severity="note")
