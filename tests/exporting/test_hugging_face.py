"""Models of transformers, whose classes can reach the whole library."""

import sys

import pytest
import torch

import exportable
from support import SEQUENCE

transformers = pytest.importorskip("transformers")


def test_a_decoder_exports_with_its_cache_and_wakes_no_other_model(tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
    model, ids = transformers.LlamaModel(config), torch.randint(50, (2, 6))
    before = set(sys.modules)
    report = exportable.export(
        model, ids, tmp_path / "m.onnx", dynamic_axes={"input_ids": SEQUENCE}, strict=True
    )
    assert len(report.outputs) == 3  # the states, and the cache's keys and values
    assert not [name for name in set(sys.modules) - before if "transformers.models" in name]
