"""`patched`: the context around a user's own `torch.onnx.export` call."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import nn

from exportable.arguments.call import unwrapped
from exportable.engine.applied import Applied, Ledger
from exportable.engine.routing import assigned
from exportable.engine.session import Options, Session
from exportable.exporting.fixed_outputs import Detector, candidates_for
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
    fixed_outputs: bool = False,
    nms_candidates: int | None = None,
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
        fixed_outputs: Give a detector's graph padded outputs, a count for each image, and no shape
            that depends on values.
        nms_candidates: With `fixed_outputs`, the boxes that NMS looks at in each image: 2,000.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"patched() takes a torch.nn.Module, not {type(model).__name__}")
    options = Options.checked(target, only, skip, bind, source_fixes, diagnose)
    if candidates := candidates_for(fixed_outputs, nms_candidates):
        Detector(unwrapped(model))  # which refuses a model that has no such form
        options = dataclasses.replace(options, candidates=candidates)
    ledger = Ledger(strict)
    session = Session(unwrapped(model), options, ledger)
    ledger.tell()
    with export_intercepted(), assigned(suspended=False), session.open():
        yield ledger.applied
    ledger.tell()
