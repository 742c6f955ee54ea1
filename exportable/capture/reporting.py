"""Let a patch, or a helper in `ops`, tell the user about the line that is running."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator

from exportable.capture.sites import callers, is_ours, users_site
from exportable.findings import Finding


class _State(threading.local):
    def __init__(self) -> None:
        self.listener: Callable[[Finding], None] | None = None


_state = _State()


def report(code: str, message: str, remedy: str | None = None) -> None:
    """From inside a patch: warn that the user's line that is running may export wrongly."""
    if _state.listener is not None:
        # The patch may be the user's own, so look past the engine's frame that called it.
        frames = list(callers())[1:]
        frames_outside = itertools.dropwhile(lambda f: not is_ours(f.f_code.co_filename), frames)
        file, line, _ = users_site(frames_outside) or (None, None, None)
        _state.listener(Finding(code, message, file, line, remedy))


@contextlib.contextmanager
def reported_to(listener: Callable[[Finding], None] | None) -> Iterator[None]:
    """Send what this thread reports to `listener`."""
    before = _state.listener
    try:
        _state.listener = listener
        yield
    finally:
        _state.listener = before


def note(code: str, message: str) -> None:
    """Tell the user something about the export as a whole."""
    if _state.listener is not None:
        _state.listener(Finding(code, message, severity="note"))
