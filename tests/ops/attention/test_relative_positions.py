import itertools

import numpy as np
import pytest
import torch
from timm.models.vision_transformer_sam import get_decomposed_rel_pos_bias, get_rel_pos
from torchvision.models.video import mvit

from exportable import ops
from exportable.ops.attention.relative_positions import offset_rows
from support import Apply, export

SIZE_PAIRS = list(itertools.product(range(1, 41), repeat=2))


def torchvision_rows(q_size, k_size):
    """The rows that torchvision reads, seen through a table whose values are their row numbers."""
    numbers = torch.arange(2.0 * max(q_size, k_size) - 1)[:, None]
    logits, q = torch.zeros(1, 1, q_size + 1, k_size + 1), torch.ones(1, 1, q_size + 1, 1)
    zero = torch.zeros(1, 1)
    logits = mvit._add_rel_pos(logits, q, (1, q_size, 1), (1, k_size, 1), numbers, zero, zero)
    return logits[0, 0, 1:, 1:].long()


def test_plain_sizes_read_the_same_rows_as_the_libraries():
    table = torch.randn(9, 2)
    for q_size, k_size in SIZE_PAIRS:
        got = ops.relative_position_table(q_size, k_size, table)
        assert torch.equal(got, get_rel_pos(q_size, k_size, table))
        rows = offset_rows(q_size, k_size, table.device, keys_from_end=True)
        assert torch.equal(rows, torchvision_rows(q_size, k_size))


def test_one_graph_reads_the_same_rows_at_every_size(exporter):
    def tables(q, k, table):
        q_size, k_size = q.shape[0], k.shape[0]
        return (
            ops.relative_position_table(q_size, k_size, table),
            ops.relative_position_table(q_size, q_size, table),
            offset_rows(q_size, k_size, q.device, keys_from_end=True),
        )

    table = torch.randn(9, 2)
    graph = export(Apply(tables), [(5,), (3,), table], exporter, [{0: "q"}, {0: "k"}, None])
    for q_size, k_size in SIZE_PAIRS:
        mixed, square, rows = graph(torch.zeros(q_size), torch.zeros(k_size), table)
        np.testing.assert_allclose(mixed, get_rel_pos(q_size, k_size, table), atol=1e-5)
        np.testing.assert_allclose(square, get_rel_pos(q_size, q_size, table), atol=1e-5)
        np.testing.assert_array_equal(rows, torchvision_rows(q_size, k_size))


def test_one_graph_adds_the_bias_at_every_size(exporter):
    table_h, table_w = torch.randn(7, 4), torch.randn(5, 4)

    def logits_with(add):
        def logits(q, k):
            q_size, k_size = q.shape[1:3], k.shape[1:3]
            q, k = q.flatten(1, 2), k.flatten(1, 2)
            return add(q @ k.transpose(1, 2), q, table_h, table_w, q_size, k_size)

        return Apply(logits)

    reference = logits_with(lambda attn, *rest: attn + get_decomposed_rel_pos_bias(*rest))
    axes = [{0: "batch", 1: f"{name}_h", 2: f"{name}_w"} for name in "qk"]
    model = logits_with(ops.add_decomposed_relative_positions)
    graph = export(model, [(2, 4, 3, 4), (2, 5, 6, 4)], exporter, axes)
    for batch, q_h, q_w, k_h, k_w in torch.randint(1, 8, (60, 5)).tolist():
        graph.assert_matches(reference, [(batch, q_h, q_w, 4), (batch, k_h, k_w, 4)])


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"\(length, channels\), got 3 axes"):
        ops.relative_position_table(2, 2, torch.zeros(3, 2, 2))
    attn, q, table = torch.zeros(1, 8, 8), torch.zeros(1, 8, 2), torch.zeros(3, 2)
    with pytest.raises(ValueError, match=r"\(height, width\), got 3 and 3"):
        ops.add_decomposed_relative_positions(attn, q, table, table, (2, 2, 2), (2, 2, 2))
