"""A 3-D convolution with fewer multiplications: Winograd's algorithm along the depth.

A tile of `points` input frames is mixed into as many new frames, each of which takes one 2-D
convolution. Mixing their results gives `points - kernel + 1` output frames. With 8 points and a
kernel of 3, that is 8 convolutions for 6 frames, where the direct way takes 18.

The method is from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". Along one
axis only, its rounding error stays near 2e-6 of the output's largest magnitude.
"""

import functools
from collections.abc import Iterator

import numpy as np
import torch

from exportable.capture.plain_nodes import constant
from exportable.capture.sizes import Size, ceil_div, is_static, shape_of
from exportable.ops.conv3d.convolutions import Conv3d, conv2d, in_layout_of, padded_planes

#: Where the polynomials are evaluated, besides infinity. Reciprocal pairs keep rounding small.
POINTS = {4: (0, 1, -1), 6: (0, 1, -1, 0.5, -2), 8: (0, 1, -1, 0.5, -0.5, 2, -2)}
#: A large volume is taken in slabs of about this many values, which bounds the runtime's memory.
_SLAB_VALUES = 2**24
_MOST_SLABS = 4


def conv3d_winograd(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, conv: Conv3d, points: int
) -> torch.Tensor:
    """`conv`, which has one group, and neither stride nor dilation in depth. Any size may vary."""
    _, _, depth, height, width = shape_of(x)
    out_depth = conv.depth.output(depth)
    size = (conv.height.output(height), conv.width.output(width))
    step = points - conv.depth.reach
    _, to_taps, to_frames = _transforms(points, conv.depth.kernel)

    taps = weight.permute(2, 0, 1, 3, 4).reshape(conv.depth.kernel, -1)
    taps = constant(to_taps, x.dtype, x.device) @ taps
    taps = taps.reshape(-1, conv.inputs, conv.height.kernel, conv.width.kernel)
    if bias is not None:  # every output frame takes the second point, 1, with a factor of 1
        bias = (constant(np.eye(points)[:, 1:2], x.dtype, x.device) * bias).reshape(-1)
    unmix = constant(to_frames, x.dtype, x.device)

    slabs = []
    for tiles, frames in (_slabs if is_static(depth) else _whole)(x, conv, points):
        frames = frames.reshape(-1, points * conv.inputs, height, width)
        y = conv2d(frames, taps, bias, points, conv.height, conv.width, size)
        y = unmix @ y.reshape(-1, points, conv.outputs * size[0] * size[1])
        slabs.append(y.reshape(-1, tiles * step, conv.outputs, *size).transpose(1, 2))
    y = torch.cat(slabs, 2) if len(slabs) > 1 else slabs[0]
    if not (is_static(out_depth) and out_depth % step == 0):
        y = y.narrow(2, 0, out_depth)
    return in_layout_of(x, y)


def _slabs(x: torch.Tensor, conv: Conv3d, points: int) -> Iterator[tuple[Size, torch.Tensor]]:
    """For each slab of a fixed depth: its number of tiles, and their mixed frames.

    A frame of the padding is read as the nearest real one, and mixed in with a factor of zero.
    """
    _, _, depth, height, width = shape_of(x)
    step = points - conv.depth.reach
    tiles = ceil_div(conv.depth.output(depth), step)
    values = tiles * points * max(conv.inputs, conv.outputs)
    count = ceil_div(values * height * width, _SLAB_VALUES) if is_static(height, width) else 1
    planes = x.reshape(-1, conv.inputs * depth, height * width)
    for slab in np.array_split(np.arange(tiles), min(count, tiles, _MOST_SLABS)):
        wanted = slab[:, None] * step + np.arange(points) - conv.depth.before
        nearest = wanted.clip(0, depth - 1)
        index = nearest[:, :, None] + np.arange(conv.inputs) * depth
        frames = planes.index_select(1, constant(index.ravel(), torch.int32, x.device))
        frames = frames.reshape(-1, len(slab), points, conv.inputs * height * width)
        mix = _transforms(points, conv.depth.kernel)[0] * (nearest == wanted)[:, None]
        yield len(slab), constant(mix, x.dtype, x.device) @ frames


def _whole(x: torch.Tensor, conv: Conv3d, points: int) -> Iterator[tuple[Size, torch.Tensor]]:
    """As `_slabs`, but one slab of any depth."""
    step = points - conv.depth.reach
    tiles = ceil_div(conv.depth.output(shape_of(x)[2]), step)
    planes, depth = padded_planes(x, conv.depth.before, conv.depth.after + step - 1)
    offsets = torch.arange(points, device=x.device)[:, None]
    offsets = offsets + torch.arange(conv.inputs, device=x.device) * depth
    index = torch.arange(tiles, device=x.device)[:, None] * step + offsets.reshape(-1)
    frames = planes.index_select(1, index.reshape(-1))
    frames = frames.reshape(-1, points, conv.inputs * shape_of(planes)[2])
    yield tiles, constant(_transforms(points, conv.depth.kernel)[0], x.dtype, x.device) @ frames


@functools.cache
def _transforms(points: int, kernel: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices that mix input frames, the kernel's frames, and the convolutions' results."""

    def evaluation(terms: int) -> np.ndarray:
        """From a polynomial's coefficients to its values. That at infinity is the last one."""
        return np.vstack([np.vander(POINTS[points], terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(points)).round(14)
    return interpolation.T, evaluation(kernel), evaluation(points - kernel + 1).T
