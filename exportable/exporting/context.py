"""`patched`: the context around a user's own `torch.onnx.export` call."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import nn

from exportable.arguments.call import unwrapped
from exportable.engine.applied import Applied, Ledger
from exportable.engine.routing import assigned
from exportable.engine.session import Options, Session
from exportable.exporting.interception import export_intercepted


@contextlib.contextmanager
def patched(
    model: nn.Module,
    *,
    target: str = "onnxruntime",
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] | None = None,
    strict: bool = False,
    bind: Mapping[str, Any] | None = None,
    source_fixes: bool = True,
    diagnose: bool = True,
) -> Iterator[Applied]:
    """Make `model` exportable for the length of a `with` block, in this thread.

    Yields an object that lists the `patches` that ran and the `findings`.

    Args:
        target: Where the graph will run: "onnxruntime", "cpu", "cuda", "openvino" or "tensorrt".
        only: The names of the patches to use. "monai" stands for all that start "monai.".
        skip: The names of patches to leave out.
        strict: Raise `ExportError` in place of each `ExportWarning`.
        bind: For a patch's name, a function to apply it to, whatever that function's code.
        source_fixes: Apply the codemods' safe fixes, in memory, to the code that the model runs.
        diagnose: Run the new graph at other shapes if the trace may have frozen one.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"patched() takes a torch.nn.Module, not {type(model).__name__}")
    options = Options.checked(target, only, skip, bind, source_fixes, diagnose)
    ledger = Ledger(strict)
    session = Session(unwrapped(model), options, ledger)
    ledger.tell()
    with export_intercepted(), assigned(suspended=False), session.open():
        yield ledger.applied
    ledger.tell()
