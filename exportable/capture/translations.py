"""ONNX forms of the steps that dynamo takes on sizes, which no operator patch gets to see."""

from collections.abc import Callable
from typing import Any

import onnx
import torch


def with_translations(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a dynamo export, with these forms added to the caller's own."""
    table: dict[Any, Callable[..., Any]] = {torch.sym_sqrt: _square_root}
    table |= keywords.get("custom_translation_table") or {}
    return keywords | {"custom_translation_table": table}


def _square_root(size):  # type: ignore[no-untyped-def]  # the exporter reads annotations as ONNX types
    from onnxscript import opset18  # slow to import, and not needed by the tracer

    return opset18.Sqrt(opset18.Cast(size, to=onnx.TensorProto.FLOAT))
