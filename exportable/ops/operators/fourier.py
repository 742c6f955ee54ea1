"""Fourier transforms at any length, on pairs of real numbers.

A *pair* tensor has a last axis of 2, as `torch.view_as_real` gives. Axes are counted without it.
"""

import math
from collections.abc import Sequence

import torch

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import onnx_node
from exportable.capture.sizes import Size, example_value, is_static, settle
from exportable.ops.operators.indices import as_scalar, cast, operand, sliced, take, trailed, wide
from exportable.ops.operators.rearranging import Frames, fold, padded

#: The longest transform that is written as a product with a matrix, which has its square in size.
_LONGEST = 4096


def by_matrix(length: Size, is_side: bool = False) -> bool:
    """Whether a transform of `length` is written without DFT, which the target lacks.

    A length that varies is taken to stay moderate only in an engine, whose range has an end, or if
    it `is_side` of an image.
    """
    target, length = current_target(), settle(length)
    is_bounded = is_static(length) or is_side or target.builds_engine
    return not target.has("DFT") and is_bounded and 0 < (example_value(length) or 0) <= _LONGEST


def transform(
    pairs: torch.Tensor,
    axis: int,
    length: Size | None,
    norm: str | None,
    *,
    inverse: bool,
    is_side: bool = False,
) -> torch.Tensor:
    """`torch.fft.fft` or `ifft`. From a last axis of 1, which is a real signal, it is `rfft`."""
    if length is not None:
        pairs = _with_length(pairs, axis, length)
    length, real = pairs.shape[axis], pairs.shape[-1] == 1
    shape = [*pairs.shape[:-1], 2]
    shape[axis] = length // 2 + 1 if real else length
    if by_matrix(length, is_side):
        parts = pairs.movedim(axis, -2).unbind(-1)
        result = multiplied(parts, length, shape[axis], inverse).movedim(-2, axis)
    else:
        # ONNX takes the first axis for a batch. Its scale is that of `norm="backward"`.
        attributes = {"axis": axis + 1, "inverse": int(inverse), "onesided": int(real)}
        result = onnx_node("DFT", [pairs[None]], attributes, shape=(1, *shape))[0]
    if norm in (None, "backward"):
        return result
    scale = as_scalar(length, result.dtype, result.device)
    scale = scale.sqrt() if norm == "ortho" else scale
    return result * scale if inverse else result / scale


def multiplied(
    parts: Sequence[torch.Tensor], length: Size, count: Size, inverse: bool = False
) -> torch.Tensor:
    """`count` frequencies, as pairs, from a real and perhaps an imaginary `(..., length)`."""
    real = parts[0]
    times, frequencies = (torch.arange(n, device=real.device) for n in (length, count))
    # Whole turns are removed in integers, so that every angle is as exact as a small one.
    steps = (times[:, None] * frequencies % operand(length, real)).to(wide(real.dtype))
    n = as_scalar(length, steps.dtype, real.device)
    angles = steps * (2 * math.pi / n)
    waves = (angles.cos() / n, angles.sin() / n) if inverse else (angles.cos(), -angles.sin())
    cosine, sine = (cast(wave, real.dtype) for wave in waves)
    if len(parts) == 1:
        return torch.stack([real @ cosine, real @ sine], -1)
    return torch.stack([real @ cosine - parts[1] @ sine, real @ sine + parts[1] @ cosine], -1)


def inverse_real(
    pairs: torch.Tensor, axis: int, length: Size | None, norm: str | None, is_side: bool = False
) -> torch.Tensor:
    """`torch.fft.irfft`: the real signal whose first `length // 2 + 1` frequencies are `pairs`."""
    if length is None:
        length = 2 * (pairs.shape[axis] - 1)
    else:
        pairs = _with_length(pairs, axis, length // 2 + 1)
    # The upper frequencies are the conjugates of the lower ones, in reverse.
    frequency = torch.arange(length, device=pairs.device)
    mirrored = operand(length, pairs) - frequency
    sign = (mirrored - frequency).sign().to(pairs.dtype)
    signs = torch.stack([torch.ones_like(sign), sign], 1)
    signs = signs.reshape(-1, *[1] * (pairs.ndim - axis - 2), 2)
    whole = take(pairs, axis, torch.minimum(frequency, mirrored)) * signs
    return transform(whole, axis, None, norm, inverse=True, is_side=is_side)[..., 0]


def overlap_add(
    frames: torch.Tensor, window: torch.Tensor, hop: int, start: int, length: Size
) -> torch.Tensor:
    """The end of `torch.istft`: `(batch, n_fft, count)` frames to `(batch, length)` samples."""
    n_fft, count = frames.shape[1:]
    plane, sliding = (1, n_fft + hop * (count - 1)), [Frames(1), Frames(n_fft, hop)]
    weights = trailed(window, 1)
    signal, envelope = (
        fold(x, plane, sliding, (0, 0))[:, 0, 0]
        for x in (frames * weights, (weights * weights).expand(1, n_fft, count))
    )
    return _with_length(sliced(signal / envelope, 1, start, None), 1, length)


def _with_length(x: torch.Tensor, axis: int, length: Size) -> torch.Tensor:
    """`x`, cut or padded with zeros at the end of `axis`."""
    extra = length - x.shape[axis]
    if is_static(extra):
        return padded(x, [(0, extra), *[(0, 0)] * (x.ndim - 1 - axis)])
    # Not F.pad, for which dynamo would assume that `extra` keeps the example's sign.
    shape, amounts = list(x.shape), [0] * (2 * x.ndim)
    shape[axis], amounts[x.ndim + axis] = length, extra
    pads = torch.stack([as_scalar(amount, torch.int64, x.device) for amount in amounts])
    return onnx_node("Pad", [x, pads], shape=shape)
