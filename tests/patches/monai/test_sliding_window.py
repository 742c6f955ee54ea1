import pytest
from torch import nn

from support import IMAGE, VOLUME, assert_exports, randomized

inferers = pytest.importorskip("monai.inferers")


class Tiled(nn.Module):
    def __init__(self, net, *args, **options):
        super().__init__()
        self.net, self.inferer = net, inferers.SlidingWindowInferer(*args, **options)

    def forward(self, x):
        return self.inferer(x, self.net)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 3, padding=1)

    def forward(self, x):
        return {"b": self.conv(x), "a": x.flatten(2).softmax(2).reshape(x.shape)}


def convolutions(graph):
    def count(nodes):
        bodies = (a.g.node for node in nodes for a in node.attribute if a.HasField("g"))
        return sum(node.op_type == "Conv" for node in nodes) + sum(map(count, bodies))

    return count(graph.proto.graph.node)


#: Dynamo takes seconds for each. `pytest -m full_size` runs those.
MOSTLY_TRACER = pytest.mark.parametrize(
    "exporter", ["tracer", pytest.param("dynamo", marks=pytest.mark.full_size)]
)


@MOSTLY_TRACER
def test_a_volume_of_any_size_with_gaussian_blending(exporter):
    net = nn.Sequential(nn.Conv3d(1, 2, 3, padding=1), nn.InstanceNorm3d(2))
    model = Tiled(net, (4, 6, 5), 3, overlap=0.5, mode="gaussian", cval=0.5)
    others = [(1, 1, 1, 3, 2), (2, 1, 4, 6, 5), (1, 1, 3, 13, 6), (3, 1, 9, 7, 12)]
    graph = assert_exports(model, (2, 1, 6, 7, 8), exporter, VOLUME, others)
    assert "monai.sliding_window" in graph.applied.patches
    assert convolutions(graph) == 1


@MOSTLY_TRACER
@pytest.mark.parametrize(
    ("roi", "options"),
    [(4, {"padding_mode": "replicate", "overlap": (0, 0.9)}), ((-1, 5), {})],
)
def test_options_and_several_outputs(exporter, roi, options):
    model = Tiled(TwoHeads(), roi, 2, **options)
    graph = assert_exports(model, (2, 2, 7, 9), exporter, IMAGE, [(1, 2, 3, 2), (3, 2, 12, 11)])
    assert "monai.sliding_window" in graph.applied.patches


def test_a_static_export_holds_the_network_once(exporter):
    graph = assert_exports(Tiled(nn.Conv2d(2, 1, 3, padding=1), 4), (1, 2, 3, 11), exporter)
    assert convolutions(graph) == 1


@pytest.mark.full_size
def test_swin_unetr_from_less_than_a_window_to_27(exporter):
    from monai.networks.nets import SwinUNETR

    net = randomized(SwinUNETR(1, 3, feature_size=12, depths=(2, 1, 1, 1)))
    model, axes = Tiled(net, (64, 64, 64), 4, mode="gaussian"), {2: "d", 3: "h", 4: "w"}
    others = [(1, 1, 40, 50, 60), (1, 1, 160, 160, 160)]
    assert_exports(model, (1, 1, 64, 64, 70), exporter, axes, others, 1e-3, diagnose=False)


def test_an_output_of_another_resolution_is_left_to_monai():
    graph = assert_exports(Tiled(nn.Conv2d(2, 1, 2, 2), 4, overlap=0.5), (1, 2, 4, 8), "tracer")
    assert "monai.sliding_window" not in graph.applied.patches
