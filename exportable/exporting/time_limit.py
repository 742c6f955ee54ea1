"""Stop an exporter that takes too long, in whichever thread it runs."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator


class _Interrupt(BaseException):
    """No `Exception`, or the exporter would catch it and try another way."""


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise TimeoutError once `seconds` have passed and the block next runs a line of Python."""
    if seconds is None:
        yield
        return
    thread, send = ctypes.c_ulong(threading.get_ident()), ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(seconds, send, (thread, ctypes.py_object(_Interrupt)))
    timer.daemon = True
    try:
        try:
            timer.start()
            yield
        finally:
            timer.cancel()
            timer.join()  # if it has just fired, the interrupt arrives here
    except _Interrupt:
        raise TimeoutError(f"the export took more than {seconds:g} s") from None
