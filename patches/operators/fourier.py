"""Fourier transforms and complex literals, under dynamo. The tracer has no complex type."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import ExportCall, current_target
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.sizes import fixed, is_static
from exportable.ops.operators import fourier, rearranging
from exportable.ops.operators.indices import per_axis

from ._support import dynamo, either, name_of, named, operator_patch

_LAYOUT = (
    "broadcast_to expand expand_as flatten flip gather index_select narrow repeat"
    " repeat_interleave tile unflatten"
)
_KINDS = ("", "i", "r", "ir", "h", "ih")
#: Each scaling, and the one that is the same for the transform in the other direction.
_NORMS = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _emits(call: ExportCall) -> bool:
    return dynamo() and can_emit()


def _pairs(x: Tensor) -> Tensor:
    return torch.view_as_real(x) if x.is_complex() else torch.stack([x, torch.zeros_like(x)], -1)


@operator_patch(
    "fft",
    *named(" ".join(f"{kind}fft{rank}" for kind in _KINDS for rank in ("", "2", "n")), torch.fft),
    when=_emits,
    complex=True,
)
def fft(
    operator: Any, input: Tensor, s: Any = None, dim: Any = None, norm: Any = None, *, n: Any = None
) -> Any:
    """Dynamo's inverse transforms fail or are wrong at odd lengths and at lengths that vary, and
    its `rfft` declares the wrong size for a length that varies. It can't pad a complex signal.
    """
    name, s = name_of(operator).removeprefix("fft_"), s if n is None else n
    if norm not in _NORMS or not (input.is_complex() or input.is_floating_point()):
        return NotImplemented
    lengths = None if s is None else per_axis(s, 1)
    if dim is None:
        count = {"t": 1, "2": 2}.get(name[-1]) or (len(lengths) if lengths else input.ndim)
        dim = list(range(-count, 0))
    axes = [axis % input.ndim for axis in per_axis(dim, 1)]
    lengths = [None if is_static(k) and k == -1 else k for k in lengths or [None] * len(axes)]
    if len(lengths) != len(axes):
        return NotImplemented
    kind = name.partition("fft")[0]
    if kind in ("r", "ih") and input.is_complex():
        return NotImplemented
    is_usual = (kind == "r" and is_static(lengths, input.shape[axes[-1]])) or (
        kind == "" and s is None
    )
    if is_usual and current_target().has("DFT"):
        return NotImplemented
    # The transforms of Hermitian signals are those of real ones, conjugated and run backwards.
    inverse, norm = kind in ("i", "ir", "h"), _NORMS[norm] if "h" in kind else norm
    steps, is_side = list(zip(axes, lengths, strict=True)), len(axes) > 1
    pairs = input[..., None] if kind in ("r", "ih") else _pairs(input)
    if kind == "h":
        pairs = torch.stack([pairs[..., 0], -pairs[..., 1]], -1)
    last = steps.pop() if kind in ("ir", "h") else None
    for axis, length in reversed(steps):
        pairs = fourier.transform(pairs, axis, length, norm, inverse=inverse, is_side=is_side)
    if last:
        return fourier.inverse_real(pairs, *last, norm, is_side)
    return torch.complex(pairs[..., 0], -pairs[..., 1] if kind == "ih" else pairs[..., 1])


def _lacks_stft(call: ExportCall) -> bool:
    return either(call) and not current_target().has("STFT")


@operator_patch("stft", *named("stft"), when=_lacks_stft)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """The CUDA provider has no STFT, so for a GPU the frames are multiplied by a matrix."""
    if not (is_static(n_fft, hop_length, win_length) and fourier.by_matrix(n_fft)):
        return NotImplemented
    if align_to_window or (window is not None and window.is_complex()) or input.ndim not in (1, 2):
        return NotImplemented
    if center:
        input = F.pad(input.unsqueeze(-2), (n_fft // 2, n_fft // 2), pad_mode)[..., 0, :]
    window = input.new_ones(win_length or n_fft) if window is None else window
    spare = n_fft - fixed(window.shape[0])
    window = rearranging.padded(window, [(spare // 2, spare - spare // 2)])
    frames = rearranging.unfold(input, -1, n_fft, hop_length or n_fft // 4)
    frames = frames * (window * n_fft**-0.5 if normalized else window)
    pairs = fourier.multiplied([frames], n_fft, n_fft if onesided is False else n_fft // 2 + 1)
    pairs = pairs.permute(*range(input.ndim - 1), input.ndim, input.ndim - 1, input.ndim + 1)
    return torch.complex(pairs[..., 0], pairs[..., 1]) if return_complex else pairs


@operator_patch("istft", *named("istft"), when=_emits, complex=True)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    """Dynamo's graph does not load.

    Where the windows leave a gap, torch raises and the graph gives inf or NaN.
    """
    if return_complex or not input.is_complex() or not is_static(n_fft, hop_length, win_length):
        return NotImplemented
    pairs = _pairs(input) if input.ndim == 3 else _pairs(input)[None]
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    window = pairs.new_ones(width) if window is None else window
    before = (n_fft - width) // 2
    window = F.pad(window, (before, n_fft - width - before))
    frames = fourier.inverse_real(pairs, 1, n_fft, "ortho" if normalized else None)
    start = n_fft // 2 if center else 0
    if length is None:
        length = n_fft + hop * (frames.shape[2] - 1) - 2 * start
    signal = fourier.overlap_add(frames, window, hop, start, length)
    return signal if input.ndim == 3 else signal[0]


@operator_patch("complex_literal", *named("mul add sub"), when=dynamo, complex=True)
def complex_literal(operator: Any, input: Any, other: Any) -> Any:
    """Dynamo has no translation of arithmetic with a number such as `1j`, nor of the product of a
    real and a complex tensor.
    """
    kinds = [
        isinstance(x, complex) or (torch.is_tensor(x) and x.is_complex()) for x in (input, other)
    ]
    if not any(kinds) or (all(kinds) and torch.is_tensor(input) and torch.is_tensor(other)):
        return NotImplemented
    (a, b), (c, d) = _parts(input), _parts(other)
    if name_of(operator) == "mul":
        real, imaginary = a * c - b * d, a * d + b * c
    else:
        real, imaginary = (a + c, b + d) if name_of(operator) == "add" else (a - c, b - d)
    return torch.complex(*torch.broadcast_tensors(real, imaginary))


@operator_patch("complex_index", Tensor.__getitem__, when=dynamo, complex=True)
def complex_index(input: Tensor, key: Any) -> Any:
    """Dynamo can slice a complex tensor, but has no translation of other indices."""
    if not input.is_complex() or all(
        isinstance(part, slice) or part is ... for part in (key if type(key) is tuple else [key])
    ):
        return NotImplemented
    real, imaginary = _parts(input)
    return torch.complex(real[key], imaginary[key])


@operator_patch("complex_layout", *named(_LAYOUT), when=dynamo, complex=True)
def complex_layout(operator: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Dynamo has no translation of most ways to move the elements of a complex tensor."""
    if not (isinstance(input, Tensor) and input.is_complex()):
        return NotImplemented
    return torch.complex(*(operator(part, *args, **kwargs) for part in _parts(input)))


@operator_patch("complex_exp", *named("exp"), when=dynamo, complex=True)
def complex_exp(input: Tensor) -> Any:
    """Dynamo has no translation of the exponential of a complex tensor."""
    if not input.is_complex():
        return NotImplemented
    real, imaginary = _parts(input)
    return torch.complex(real.exp() * imaginary.cos(), real.exp() * imaginary.sin())


def _parts(x: Any) -> tuple[Any, Any]:
    if not isinstance(x, Tensor):
        return (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    pairs = _pairs(x if x.is_complex() or x.is_floating_point() else x.float())
    return pairs[..., 0], pairs[..., 1]
