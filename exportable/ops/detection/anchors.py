"""Anchor boxes from the sizes of an image and its feature maps."""

from collections.abc import Sequence

import torch

from exportable.capture.sizes import Size, size_tensor


def anchor_strides(
    image_size: Sequence[Size],
    grid_sizes: Sequence[Sequence[Size]],
    device: torch.device | None = None,
) -> torch.Tensor:
    """Image pixels per grid cell, rounded down: int64 `(levels, 2)`, as `(y, x)`.

    `image_size` is the padded batch's `(height, width)`, and `grid_sizes` has the
    `(height, width)` of each feature map.
    """
    grids = size_tensor(tuple(n for size in grid_sizes for n in size), device).reshape(-1, 2)
    return torch.div(size_tensor(tuple(image_size), device), grids, rounding_mode="trunc")


def grid_anchors(
    cell_anchors: Sequence[torch.Tensor],
    grid_sizes: Sequence[Sequence[Size]],
    strides: torch.Tensor | Sequence[Sequence[Size]],
) -> list[torch.Tensor]:
    """For each level, its `(A, 4)` cell anchors moved to every cell: `(height * width * A, 4)`.

    Boxes are `(x1, y1, x2, y2)`, ordered by row, then column, then anchor. `grid_sizes` has each
    level's `(height, width)`, and `strides` its `(y, x)` step, as from `anchor_strides`.
    """
    anchors = []
    for level, (cell, (height, width)) in enumerate(zip(cell_anchors, grid_sizes, strict=True)):
        stride = strides[level]
        ys = (torch.arange(height, device=cell.device) * stride[0]).to(cell.dtype)
        xs = (torch.arange(width, device=cell.device) * stride[1]).to(cell.dtype)
        anchors.append(_over_grid(cell, ys, xs))
    return anchors


def default_boxes(
    shapes: Sequence[torch.Tensor],
    grid_sizes: Sequence[Sequence[Size]],
    image_size: Sequence[Size],
    steps: Sequence[int] | None = None,
) -> torch.Tensor:
    """SSD's boxes `(N, 4)` in pixels, from each level's `(A, 2)` relative widths and heights.

    Cells are `steps[level]` pixels apart, or else spread evenly over the image.
    """
    dtype, device = shapes[0].dtype, shapes[0].device
    extent = size_tensor(tuple(image_size), device).float()
    boxes = []
    for level, (shape, grid) in enumerate(zip(shapes, grid_sizes, strict=True)):
        cells = extent / steps[level] if steps else size_tensor(tuple(grid), device).float()
        ys, xs = (
            ((torch.arange(grid[axis], device=device).float() + 0.5) / cells[axis]).to(dtype)
            for axis in (0, 1)
        )
        boxes.append(_over_grid(torch.cat([shape * -0.5, shape * 0.5], 1), ys, xs))
    return torch.cat(boxes) * torch.stack([extent[1], extent[0]] * 2).to(dtype)


def _over_grid(cell: torch.Tensor, ys: torch.Tensor, xs: torch.Tensor) -> torch.Tensor:
    is_x = torch.tensor([1, 0, 1, 0], dtype=cell.dtype, device=cell.device)
    row = cell + xs[:, None, None] * is_x  # (width, A, 4)
    return (row + ys[:, None, None, None] * (1 - is_x)).reshape(-1, 4)
