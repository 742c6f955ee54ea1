"""ONNX exports of PyTorch models that are right at every shape they claim.

Names are imported on first use, so that `exportable check` never imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exportable import models, ops
    from exportable.capture.export_call import ExportCall, current_export
    from exportable.capture.reporting import report
    from exportable.engine.fingerprint import fingerprint
    from exportable.engine.registry import patch
    from exportable.engine.routing import original
    from exportable.exporting.api import export, verify
    from exportable.exporting.context import patched
    from exportable.exporting.twins import convert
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
    "ExportCall": "capture.export_call",
    "ExportError": "findings",
    "ExportWarning": "findings",
    "Finding": "findings",
    "Report": "verification",
    "convert": "exporting.twins",
    "current_export": "capture.export_call",
    "export": "exporting.api",
    "fingerprint": "engine.fingerprint",
    "original": "engine.routing",
    "patch": "engine.registry",
    "patched": "exporting.context",
    "report": "capture.reporting",
    "verify": "exporting.api",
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
