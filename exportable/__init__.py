"""ONNX exports of PyTorch models that are right at every shape they claim.

Names are imported on first use, so that `exportable check` never imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exportable import models, ops
    from exportable.api import export, verify
    from exportable.call import ExportCall, current_export
    from exportable.context import patched
    from exportable.engine.applied import report
    from exportable.engine.fingerprint import fingerprint
    from exportable.engine.registry import patch
    from exportable.engine.routing import original
    from exportable.engine.twin import convert
    from exportable.findings import ExportError, ExportWarning, Finding
    from exportable.verification import Report

__version__ = "0.1.0"
__all__ = [
    "ExportCall",
    "ExportError",
    "ExportWarning",
    "Finding",
    "Report",
    "convert",
    "current_export",
    "export",
    "fingerprint",
    "models",
    "ops",
    "original",
    "patch",
    "patched",
    "report",
    "verify",
]

_HOMES = {
    "ExportCall": "call",
    "ExportError": "findings",
    "ExportWarning": "findings",
    "Finding": "findings",
    "Report": "verification",
    "convert": "engine.twin",
    "current_export": "call",
    "export": "api",
    "fingerprint": "engine.fingerprint",
    "original": "engine.routing",
    "patch": "engine.registry",
    "patched": "context",
    "report": "engine.applied",
    "verify": "api",
}


def __getattr__(name: str) -> Any:
    if name in ("models", "ops"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
