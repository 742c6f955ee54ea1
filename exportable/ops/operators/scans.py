"""Running products, extremes and sums of exponentials. ONNX has only the running sum."""

from collections.abc import Callable

import torch

from exportable.capture.sizes import ceil_div, is_static, shape_of, size_min
from exportable.ops.operators.indices import take, trailed

#: The longest axis whose size varies. The index table for it would take 34 GB.
_LONGEST = 16**7


def scan(
    x: torch.Tensor, axis: int, reduce: Callable[[torch.Tensor, int], torch.Tensor], neutral: float
) -> torch.Tensor:
    """At each place along `axis`, `reduce` of all values up to it, with no loop in the graph.

    Each round combines a few places that lie a stride apart, and the stride then grows by that
    factor. A round whose stride is past the end costs one copy.
    """
    size = shape_of(x)[axis]
    radix, longest = (4, size) if is_static(size) else (16, _LONGEST)
    places = torch.arange(size, device=x.device)[:, None]
    stride = 1
    while stride < longest:
        count = size_min(radix, ceil_div(size, stride))
        members = places - torch.arange(count, device=x.device) * stride
        inside = members >= 0
        values = take(x, axis, members * inside.long())
        x = reduce(values.masked_fill(trailed(~inside, x.ndim - 1 - axis), neutral), axis + 1)
        stride *= radix
    return x


def running_maximum(x: torch.Tensor, axis: int) -> torch.Tensor:
    """Where the largest value so far is: its last place, and a NaN's once there is one."""
    places = trailed(torch.arange(shape_of(x)[axis], device=x.device), x.ndim - 1 - axis)
    if x.is_floating_point():
        missing = x.isnan()
        best = scan(x.masked_fill(missing, -torch.inf), axis, torch.amax, -torch.inf)
        leads = missing | ((x == best) & (missing.long().cumsum(axis) == 0))
    else:
        leads = x == scan(x, axis, torch.amax, torch.iinfo(x.dtype).min)
    return scan(places * leads.long(), axis, torch.amax, 0)
