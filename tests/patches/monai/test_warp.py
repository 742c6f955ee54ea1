import pytest
import torch

from support import IMAGE, VOLUME, assert_exports


@pytest.mark.filterwarnings("ignore:monai.networks.blocks.Warp")
@pytest.mark.parametrize(
    ("axes", "example", "other"),
    [(IMAGE, (2, 2, 6, 8), (3, 2, 1, 5)), (VOLUME, (2, 3, 4, 6, 8), (1, 3, 7, 3, 5))],
)
def test_monai_warp(exporter, axes, example, other):
    model = pytest.importorskip("monai.networks.blocks").Warp()
    model(torch.randn(example), torch.randn(example))  # fills its cache
    graph = assert_exports(model, [example] * 2, exporter, axes, [[other] * 2])
    assert "monai.warp" in graph.applied.patches and not graph.ops["ScatterND"]
