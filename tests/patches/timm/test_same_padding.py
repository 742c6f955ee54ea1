import pytest
import torch

from support import IMAGE, assert_exports


def test_timm_same_padding(exporter):
    layers = pytest.importorskip("timm.layers")
    model = torch.nn.Sequential(layers.Conv2dSame(3, 4, 3, 2), layers.Conv2dSame(4, 4, 5, 2))
    graph = assert_exports(model, (2, 3, 16, 16), exporter, IMAGE, [(1, 3, 13, 22), (1, 3, 1, 7)])
    assert graph.ops == {"Conv": 2}
