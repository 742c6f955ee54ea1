"""`torch.autocast` on the CPU.

Torch's kernels there read narrow numbers, compute in float32 and round once. So does the graph.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import ExportCall
from exportable.ops.operators.indices import cast

from ._support import either, name_of, named, operator_patch

_PRODUCTS = "addmm baddbmm bmm matmul mm __matmul__"
_LAYERS = "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear"
_ARITHMETIC = ("add", "div", "mul", "sub")


def _autocasts(call: ExportCall) -> bool:
    return torch.is_autocast_enabled("cpu") and either(call)


def _is_real(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_cpu and x.is_floating_point() and x.element_size() < 8


@operator_patch("autocast", *named(_PRODUCTS), *named(_LAYERS, F), when=_autocasts)
def autocast(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """onnxruntime's CPU provider has no bfloat16 kernels, and the exporters round between a
    product and its bias.
    """
    if not args or not _is_real(args[0]):
        return NotImplemented
    narrow = torch.get_autocast_dtype("cpu")

    def rounded(x: Any) -> Any:
        return cast(x, narrow).float() if _is_real(x) else x

    with torch.autocast("cpu", enabled=False):
        result = operator(*map(rounded, args), **{k: rounded(v) for k, v in kwargs.items()})
    return result.to(narrow)


@operator_patch("autocast.arithmetic", *named(" ".join(_ARITHMETIC)), when=_autocasts)
def arithmetic(operator: Any, input: Any, other: Any) -> Any:
    """The tracer fails on bfloat16 with a scalar, and dynamo rounds a factor that torch keeps."""
    narrow = torch.get_autocast_dtype("cpu")
    if not _is_real(input) or torch.result_type(input, other) != narrow:
        return NotImplemented
    if isinstance(other, Tensor):
        is_factor = name_of(operator) in ("div", "mul") and not other.ndim
        other = (other if is_factor else cast(other, narrow)).float()
    return operator(cast(input, narrow).float(), other).to(narrow)
