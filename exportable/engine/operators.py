"""Send torch operators to their patches."""

from collections.abc import Callable
from typing import Any

import torch

from exportable.capture.export_call import current_export
from exportable.engine.functions import ATEN
from exportable.engine.registry import Patch


class OperatorMode(torch.overrides.TorchFunctionMode):
    """Runs an operator's first patch that accepts the call, with that patch masked meanwhile."""

    def __init__(
        self,
        patches: dict[Any, list[Patch]],
        run: Callable[[Patch, tuple[Any, ...], dict[str, Any]], Any],
        masked: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self.patches = patches
        self.run = run
        self.masked = masked
        #: Patches whose target is the whole of ATen come after an operator's own.
        self._for_all = patches.get(ATEN, ())

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        key = func if func in self.patches else getattr(func, "overloadpacket", None)
        for patch in (*self.patches.get(key, ()), *self._for_all):
            if patch.name not in self.masked and patch.wanted(current_export()):
                # A built-in patch serves many spellings, and is told which was called.
                called = (func,) if getattr(patch.replacement, "takes_operator", False) else ()
                with OperatorMode(self.patches, self.run, (*self.masked, patch.name)):
                    result = self.run(patch, (*called, *args), kwargs)
                if result is not NotImplemented:
                    return result
        return func(*args, **kwargs)
