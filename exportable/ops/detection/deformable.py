"""Deformable convolution from gathers and a matrix product, for opsets without DeformConv."""

import torch
import torch.nn.functional as F

from exportable.capture.sizes import size_tensor


def deform_conv2d(
    x: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    mask: torch.Tensor | None,
    *,
    kernel: tuple[int, int],
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    offset_groups: int,
    groups: int,
) -> torch.Tensor:
    """`torchvision.ops.deform_conv2d`, with the sizes that shape the graph given as plain ints."""
    batch, channels, height, width = x.shape
    rows, columns = offset.shape[2:]
    taps, device = kernel[0] * kernel[1], x.device
    working = torch.promote_types(offset.dtype, torch.float32)
    offset = offset.to(working).reshape(batch, offset_groups, taps, 2, rows, columns)

    def neighbours(axis: int, places: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The two lines of the bordered input around each sample, and their weights."""
        within = [divmod(tap, kernel[1])[axis] * dilation[axis] for tap in range(taps)]
        regular = places * stride[axis] + torch.tensor(within, device=device)[:, None, None]
        position = offset[:, :, :, axis] + (regular - padding[axis]).to(working)
        below = position.floor()
        border = size_tensor(x.shape[2 + axis], device).to(working) + 1
        lines = [torch.minimum((below + step).relu(), border).long() for step in (1, 2)]
        return [(lines[0], 1 - (position - below)), (lines[1], position - below)]

    vertical = neighbours(0, torch.arange(rows, device=device)[:, None])
    horizontal = neighbours(1, torch.arange(columns, device=device))

    # One row of channels for each pixel of each offset group, with a border of zeros.
    shared, area = channels // offset_groups, (height + 2) * (width + 2)
    pixels = F.pad(x, (1, 1, 1, 1)).reshape(-1, shared, area).transpose(1, 2).reshape(-1, shared)
    planes = torch.arange(batch * offset_groups, device=device) * area
    planes = planes.reshape(batch, offset_groups, 1, 1, 1)
    terms = []
    for line, line_weight in vertical:
        if mask is not None:
            line_weight = line_weight * mask.reshape(batch, offset_groups, taps, rows, columns)
        start = planes + line * (width + 2)
        for column, column_weight in horizontal:
            share = (line_weight * column_weight).to(x.dtype).reshape(-1, 1)
            terms.append(pixels.index_select(0, (start + column).reshape(-1)) * share)
    samples = terms[0] + terms[1] + terms[2] + terms[3]

    samples = samples.reshape(batch, offset_groups, taps * rows * columns, shared).transpose(2, 3)
    samples = samples.reshape(batch, groups, channels // groups * taps, rows * columns)
    output = weight.reshape(groups, weight.shape[0] // groups, -1) @ samples
    output = output.reshape(batch, weight.shape[0], rows, columns)
    return output if bias is None else output + bias[:, None, None]
