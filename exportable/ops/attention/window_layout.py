"""Where each token of a map goes among its windows, as indices for one gather each way.

Padding, the cyclic shift and the partition are each a copy of the map, and each needs sizes that
dynamo must prove consistent. One gather does all three, and its index is a sum of one small table
for each axis.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal

import torch
import torch.nn.functional as F

from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import Size, ceil_div, fixed, is_static, settle, size_min, size_tensor
from exportable.ops.attention.window_tables import (
    at_most,
    choose,
    is_multiple,
    map_sizes,
    outer_sum,
    quotient,
    remainder,
    renamed,
    times,
)

#: What Swin adds to the score of two tokens that only the cyclic shift has made neighbours. It is
#: no stand-in for minus infinity: Swin V2's own scores reach 100.
MASKED = -100.0

#: How a library fits windows to a map:
#: - `pad`: pad, then shift.
#: - `skip`: the same, but with no shift along an axis that has only one window.
#: - `shrink`: as `skip`, and the window is cut down to an axis that is shorter.
#: - `roll`: shift, then pad.
#: - `exact`: shift a map that is a whole number of windows.
Fit = Literal["pad", "skip", "shrink", "roll", "exact"]


@dataclasses.dataclass
class _Axis:
    """One axis. A *position* is a place along it after padding and shifting."""

    size: Size
    nominal: int
    window: Size
    count: Size
    #: Whether a shift wraps round the map itself, not the padded map.
    rolls_first: bool
    may_pad: bool
    shift: Size = 0

    @property
    def padded(self) -> Size:
        return self.count * self.window

    @property
    def shifts(self) -> bool:
        return not (is_static(self.shift) and self.shift == 0)

    @property
    def period(self) -> Size:
        return self.size if self.rolls_first else self.padded

    def source(self, position: Size, stride: Size, padding: Size | None) -> Size:
        """`stride` times the token at `position`, or `padding` if there is none."""
        token = remainder(position + self.shift, self.period) if self.shifts else position
        if padding is None:
            return times(token, stride)
        inside = (position if self.rolls_first else token) < self.size
        return choose(inside, times(token, stride), padding)

    def position(self, token: Size) -> Size:
        if not self.shifts:
            return token
        # Equal to `token - shift`, but never negative.
        return remainder(token + self.shift * (self.period - 1), self.period)


def _product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(times, sizes) if sizes else 1


def _strides(sizes: Sequence[Size], *unit: Size) -> list[Size]:
    return [_product([*sizes[axis + 1 :], *unit]) for axis in range(len(sizes))]


class WindowLayout:
    """The windows of a 1-D to 3-D map whose spatial axes have `sizes`.

    `counts` gives the windows along each axis, if not the fewest that cover it. `private` says that
    no code will branch on the number or size of the windows, which lets dynamo trace them faster.
    """

    def __init__(
        self,
        sizes: Sequence[Size],
        window: Sequence[int],
        fit: Fit = "pad",
        device: torch.device | None = None,
        *,
        counts: Sequence[Size] | None = None,
        private: bool = False,
    ) -> None:
        self.sizes = tuple(sizes)
        self.fit = fit
        self.device = device
        self.axes = []
        for i, (size, nominal) in enumerate(zip(sizes, window, strict=True)):
            count = counts[i] if counts else ceil_div(size, nominal)
            length = size_min(size, nominal) if fit == "shrink" else nominal
            if is_static(size, count):
                may_pad = count * length != size
            else:
                may_pad = fit != "exact" and not is_multiple(size, nominal)
            if private:
                count, length = renamed(count), renamed(length)
            self.axes.append(_Axis(size, nominal, length, count, fit == "roll", may_pad))
        self.pads = any(axis.may_pad for axis in self.axes)
        #: Windows in one map, and tokens in one window.
        self.count: Size = _product([axis.count for axis in self.axes])
        self.tokens: Size = _product([axis.window for axis in self.axes])

    @classmethod
    def of(
        cls, x: torch.Tensor, window: Sequence[int], fit: Fit = "pad", *, private: bool = False
    ) -> "WindowLayout":
        """The layout for `x`, of shape `(batch, *sizes, channels)`."""
        return cls(map_sizes(x.shape[1:-1]), window, fit, x.device, private=private)

    @staticmethod
    def supports(window: Sequence[int], shift: Sequence[int]) -> bool:
        """Whether each shift is less than its window. Libraries' masks differ for other shifts."""
        return all(0 <= step < length for step, length in zip(shift, window, strict=True))

    def shifted(self, shift: Sequence[Size]) -> "WindowLayout":
        """The same windows, over the map rolled back by `shift`."""
        layout = copy.copy(self)
        layout.axes = []
        for axis, step in zip(self.axes, shift, strict=True):
            if self.fit in ("skip", "shrink") and step:
                step = step * size_min(axis.count - 1, 1)
            layout.axes.append(dataclasses.replace(axis, shift=step))
        return layout

    @property
    def shifts(self) -> bool:
        return any(axis.shifts for axis in self.axes)

    def partition(self, x: torch.Tensor, *shape: Size) -> torch.Tensor:
        """`(batch, *sizes, channels)` to `(*shape, channels)`: batch, then windows, then tokens."""
        if not self._is_one_window():
            x = self.gather(x, self.sources().reshape(-1))
        return x.reshape(*shape, fixed(x.shape[-1]))

    def sources(self) -> torch.Tensor:
        """`(*counts, *window)`: the token in each place. Padding is one past the last token."""
        strides, end = _strides(self.sizes), _product(self.sizes)
        index = self._by_slot(
            lambda i, at: self.axes[i].source(at, strides[i], end if self.axes[i].may_pad else None)
        )
        return at_most(index, end) if self.pads else index

    def gather(self, x: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
        """The tokens at 1-D `sources`: `(*batch, *sizes, channels)` to `(*batch, n, channels)`."""
        batch = [settle(size) for size in x.shape[: -1 - len(self.axes)]]
        x = x.reshape(*batch, _product(self.sizes), fixed(x.shape[-1]))
        if self.pads:
            x = F.pad(x, (0, 0, 0, 1))
        return x.index_select(len(batch), sources)

    def merge(self, windows: torch.Tensor, batch: Size, channels: int) -> torch.Tensor:
        """Undo `partition`. `windows` may have any shape that keeps the order of its values."""
        if not self._is_one_window():
            across = _strides([axis.count for axis in self.axes], self.tokens)
            within = _strides([axis.window for axis in self.axes])

            def slot(i: int, token: Size) -> Size:
                axis = self.axes[i]
                at = axis.position(token)
                jump = across[i] - times(axis.window, within[i])
                return times(at, within[i]) + quotient(at, axis.nominal) * jump

            index = outer_sum(slot, [[size] for size in self.sizes], self.device)
            windows = windows.reshape(batch, self.count * self.tokens, channels)
            windows = windows.index_select(1, index.reshape(-1))
        return windows.reshape(batch, *self.sizes, channels)

    def regions(self, *shape: Size) -> torch.Tensor:
        """Each token's label, in `shape`: one bit for each axis along which it has wrapped."""

        def bit(i: int, at: Size) -> Size:
            axis = self.axes[i]
            wrapped = at >= axis.padded - axis.shift
            return times(wrapped.long() if isinstance(at, torch.Tensor) else int(wrapped), 2**i)

        return self._by_slot(bit).reshape(shape)

    def mask(self, dtype: torch.dtype) -> torch.Tensor:
        """`(count, tokens, tokens)`, to be added to the scores."""
        regions = self.regions(self.count, self.tokens)
        return (regions.unsqueeze(1) != regions.unsqueeze(2)).to(dtype) * MASKED

    def attend_with(
        self,
        attention: Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor],
        x: torch.Tensor,
        mask: torch.Tensor | None,
    ) -> torch.Tensor:
        """Run `attention(windows, mask)` on `(batch * count, tokens, channels)` windows of `x`."""
        batch, channels = settle(x.shape[0]), fixed(x.shape[-1])
        windows = self.partition(x, batch * self.count, self.tokens)
        return self.merge(attention(windows, mask), batch, channels)

    def _is_one_window(self) -> bool:
        return is_static(*self.sizes) and self.count == 1 and not (self.shifts or self.pads)

    def _by_slot(self, term: Callable[[int, Size], Size]) -> torch.Tensor:
        """`(*counts, *window)`: the sum over the axes of `term(axis, position)`."""
        return outer_sum(term, [[axis.count, axis.window] for axis in self.axes], self.device)


def merge_patches(x: torch.Tensor, order: Sequence[Sequence[int]]) -> torch.Tensor:
    """Join each 2 x 2 (x 2) block of tokens into one, padding odd sizes with zeros.

    `(batch, *sizes, channels)` to `(batch, *halved, len(order) * channels)`. `order` has the offset
    within the block of each group of channels. Offsets of two numbers leave a third axis alone.
    """
    axes = len(order[0])
    layout = WindowLayout(map_sizes(x.shape[-1 - axes : -1]), [2] * axes, device=x.device)
    places = size_tensor(
        [sum(n << i for i, n in enumerate(reversed(at))) for at in order], x.device
    )
    sources = layout.sources().reshape(layout.count, 2**axes).index_select(1, places)
    batch = [settle(size) for size in x.shape[: -1 - axes]]
    halved = [axis.count for axis in layout.axes]
    blocks = layout.gather(x, sources.reshape(-1))
    return blocks.reshape(*batch, *halved, len(order) * fixed(x.shape[-1]))


def as_multiples(x: torch.Tensor, length: int) -> torch.Tensor:
    """`(batch, channels, *sizes)`, with dynamo told that each size is a multiple of `length`.

    It can then halve and double them without any rounding. At other sizes the graph fails.
    """
    if not can_emit() or not any(isinstance(size, torch.SymInt) for size in x.shape[2:]):
        return x
    shape = [*x.shape[:2], *(size // length * length for size in x.shape[2:])]
    return onnx_node("Reshape", [x, size_tensor(shape, x.device)], shape=shape)


def pad_to_patches(x: torch.Tensor, patch: Sequence[int]) -> torch.Tensor:
    """Pad `(batch, channels, *sizes)` with zeros to a whole number of patches."""
    # Not by a remainder: this way a symbolic size after the embedding is a plain quotient.
    sizes = zip(map_sizes(x.shape[2:]), patch, strict=True)
    pads = [0 if is_multiple(size, n) else ceil_div(size, n) * n - size for size, n in sizes]
    if is_static(*pads) and not any(pads):
        return x
    return F.pad(x, [n for pad in reversed(pads) for n in (0, pad)])
