"""Recurrent layers over packed sequences, under dynamo.

ONNX has no packed form: its recurrent nodes take a padded batch and the lengths. So under dynamo a
packed sequence stays padded, on its way from `pack_padded_sequence` through the layers to
`pad_packed_sequence`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

import exportable
from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import ExportCall
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.sizes import size_tensor
from exportable.ops.operators.indices import trailed

from ._support import dynamo

#: For each of torch's modes: the ONNX operator, and the order in which it wants torch's gates.
_CELLS = {
    "LSTM": ("LSTM", (0, 3, 1, 2)),
    "GRU": ("GRU", (1, 0, 2)),
    "RNN_TANH": ("RNN", (0,)),
    "RNN_RELU": ("RNN", (0,)),
}


class _Padded(rnn.PackedSequence):
    """Stands for a packed sequence: `steps: (length, batch, ...)` and `lengths: (batch,)`."""

    steps: Tensor
    lengths: Tensor

    def __new__(cls, steps: Tensor, lengths: Tensor) -> "_Padded":
        self = tuple.__new__(cls)
        self.steps, self.lengths = steps, lengths
        return self

    def _refuse(self, *_: Any) -> Any:
        raise NotImplementedError(
            "under dynamo, a packed sequence can only go to a recurrent layer or to "
            "pad_packed_sequence: pad it first, and work on the padded batch"
        )

    __iter__ = __getitem__ = _refuse
    data = batch_sizes = sorted_indices = unsorted_indices = property(_refuse)  # type: ignore[assignment]


def _emits(call: ExportCall) -> bool:
    return dynamo() and can_emit()


def _patch(name: str, *targets: Any) -> Any:
    return exportable.patch(
        *targets, name=f"operators.packed_sequence.{name}", model="Operators", when=_emits
    )


@_patch("pack", rnn.pack_padded_sequence)
def pack(input: Tensor, lengths: Any, batch_first: bool, enforce_sorted: bool) -> Any:
    """Dynamo fails on packing, whose result has a size that depends on the lengths."""
    lengths = size_tensor(lengths, input.device)
    return _Padded(input.transpose(0, 1) if batch_first else input, lengths)


@_patch("layer", nn.LSTM.forward, nn.GRU.forward, nn.RNN.forward)
def layer(self: Any, input: Any, hx: Any) -> Any:
    """Dynamo has no translation of a recurrent layer over a packed sequence."""
    if not isinstance(input, _Padded) or self.proj_size or (self.training and self.dropout):
        return NotImplemented
    (operator, gates), ends = _CELLS[self.mode], ["", "_reverse"][: 1 + self.bidirectional]
    attributes: dict[str, Any] = {"hidden_size": self.hidden_size}
    attributes["direction"] = "bidirectional" if self.bidirectional else "forward"
    if operator == "GRU":
        attributes["linear_before_reset"] = 1
    if self.mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * len(ends)

    def stacked(name: str, depth: int) -> Tensor:
        parts = (getattr(self, f"{name}_l{depth}{end}").chunk(len(gates)) for end in ends)
        return torch.stack([torch.cat([part[gate] for gate in gates]) for part in parts])

    x, lengths, finals = input.steps, input.lengths.to(torch.int32), []
    starts = [] if hx is None else hx if operator == "LSTM" else [hx]
    state = (len(ends), x.shape[1], self.hidden_size)
    shapes = [(x.shape[0], *state), *[state] * (1 + (operator == "LSTM"))]
    for depth in range(self.num_layers):
        biases = [stacked(name, depth) for name in ("bias_ih", "bias_hh") if self.bias]
        weights = [stacked(name, depth) for name in ("weight_ih", "weight_hh")]
        inputs = [x, *weights, torch.cat(biases, 1) if biases else None, lengths]
        inputs += [start.narrow(0, depth * len(ends), len(ends)) for start in starts]
        results = torch.onnx.ops.symbolic_multi_out(
            operator, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes
        )
        y, *last = (result.to(x.device) for result in results)
        x = y.transpose(1, 2).flatten(2)
        finals.append(last)
    states = tuple(map(torch.cat, zip(*finals, strict=True)))
    return _Padded(x, input.lengths), states if operator == "LSTM" else states[0]


@_patch("pad", rnn.pad_packed_sequence)
def pad(sequence: Any, batch_first: bool, padding_value: float, total_length: Any) -> Any:
    """Dynamo fails on unpacking, as it does on packing."""
    if not isinstance(sequence, _Padded):
        return NotImplemented
    x, lengths = sequence.steps, sequence.lengths
    count = size_from(lengths.max(), 1) if total_length is None else total_length
    places = torch.arange(count, device=x.device)
    x = x.index_select(0, torch.minimum(places, size_tensor(x.shape[0] - 1, x.device)))
    x = x.masked_fill(trailed(places[:, None] >= lengths, x.ndim - 2), padding_value)
    return x.transpose(0, 1) if batch_first else x, lengths.cpu()
