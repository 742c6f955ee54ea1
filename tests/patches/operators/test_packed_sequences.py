import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from support import SEQUENCE, Apply, assert_exports, export


def packed(x):
    lengths = (x[..., 0] > 0).sum(1).clamp(min=1)
    return pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, 2, bidirectional=True)
        self.gru = nn.GRU(4, 2, bias=False)
        self.rnn = nn.RNN(2, 2, nonlinearity="relu")

    def forward(self, x):
        y, (hidden, cell) = self.lstm(packed(x))
        y, last = self.gru(y, hidden[:1])
        return pad_packed_sequence(self.rnn(y)[0], padding_value=7.0), cell, last


def test_layers_over_a_packed_sequence():
    graph = assert_exports(Recurrent(), (2, 6, 3), "dynamo", SEQUENCE, [(1, 1, 3), (5, 9, 3)])
    assert (graph.ops["LSTM"], graph.ops["GRU"], graph.ops["RNN"]) == (2, 1, 1)


def test_the_packed_data_is_refused():
    with pytest.raises(Exception, match=r"test_packed_sequences.py:\d+"):
        export(Apply(lambda x: packed(x).data), torch.randn(2, 6, 3), "dynamo", diagnose=False)
